"""Self-supervised training of a denoiser on the observation."""
