"""Parameter estimation: the noise, the blur and the statistics of an observation."""
