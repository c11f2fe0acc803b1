"""Denoisers: the KAN and its bases, the Wiener filter, and wrappers that refine any denoiser."""
