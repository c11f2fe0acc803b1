"""Cycle spinning: transform the denoiser's input differently at each step, so its errors cancel."""

from collections.abc import Sequence
from itertools import count

from torch import Tensor

from kanpnp.denoisers.base import Denoiser
from kanpnp.utils.filters import downsample, resize
from kanpnp.utils.padding import pad_symmetric

SHIFTS = ((0, 0), (1, 1), (0, 1), (1, 0))  # every phase of a stride of 2


def get_transform(index: int) -> tuple[tuple[int, int], list[int]]:
    """Return a shift, and the axes to flip. The first eight transforms are all different."""
    return SHIFTS[(index + index // 8) % 4], [-2] * ((index + index // 4) % 2)


def apply_cycle_spinning(denoiser: Denoiser, factors: Sequence[float] = (1,)) -> Denoiser:
    """Return a denoiser that uses the next shift, flip and downsampling factor at each call.

    Downsampling widens the receptive field, which matters when the samples are far apart.
    """
    call_indices = count()

    def denoise(v: Tensor, sigma: float) -> Tensor:
        index = next(call_indices)
        (top, left), flipped_axes = get_transform(index)
        small = downsample(v, factors[index % len(factors)])
        transformed = pad_symmetric(small, top, top, left, left).flip(flipped_axes)
        noise = (transformed - denoiser(transformed, sigma)).flip(flipped_axes)
        height, width = small.shape[-2:]
        return v - resize(noise[..., top : top + height, left : left + width], v.shape[-2:])

    return denoise
