"""Forward operators, the noise model, and the data fidelity that combines them."""
