"""The Wiener denoiser, for a Gaussian image model with the spectrum of a typical photo.

The model's power at frequency f is amplitude^2 / f^3 in luminance, and less in chrominance. With
this denoiser, a fixed point of eq. 17 is the Wiener (LMMSE) estimate under that model.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.fft import irfft2, rfft2

from kanpnp.denoisers.base import Denoiser
from kanpnp.utils.colour import from_opponent, make_opponent_factors, to_opponent
from kanpnp.utils.filters import compute_frequency_grid
from kanpnp.utils.padding import pad_symmetric

CHROMA_AMPLITUDE = 0.25  # as a fraction of the amplitude in luminance
MARGIN = 8  # pixels of padding, which keep the FFT from mixing opposite borders


def make_wiener_denoiser(amplitude: float) -> Denoiser:
    """Return a denoiser that multiplies each frequency by power / (power + sigma^2)."""

    def denoise(v: Tensor, sigma: float) -> Tensor:
        padded = to_opponent(pad_symmetric(v, *[MARGIN] * 4))
        size = padded.shape[-2:]
        gain = 1 / (1 + (sigma / _make_amplitudes(amplitude, v)) ** 2 * compute_precision(size, v))
        filtered = irfft2(rfft2(padded) * gain, size)[..., MARGIN:-MARGIN, MARGIN:-MARGIN]
        return from_opponent(filtered)

    return denoise


def sample_model_image(amplitude: float, white_noise: Tensor) -> Tensor:
    """Filter N x C x H x W white noise of variance 1 into a zero-mean sample of the model."""
    size = white_noise.shape[-2:]
    gain = compute_precision(size, white_noise).rsqrt().nan_to_num(posinf=0)
    gain = gain * _make_amplitudes(amplitude, white_noise)
    return from_opponent(irfft2(rfft2(white_noise) * gain, size))


def compute_precision(size: Sequence[int], like: Tensor) -> Tensor:
    """Return f^3 on the grid of rfft2 at `size`, where f is the response of finite differences."""
    frequencies = compute_frequency_grid(size, like.device)
    return (2 * torch.hypot(*(torch.sin(math.pi * f.to(like)) for f in frequencies))) ** 3


def _make_amplitudes(amplitude: float, image: Tensor) -> Tensor:
    return make_opponent_factors(amplitude, CHROMA_AMPLITUDE * amplitude, image)
