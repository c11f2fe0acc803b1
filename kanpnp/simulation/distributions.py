"""Random numbers and random fields."""

import math
from collections.abc import Sequence

import torch
from numpy.random import Generator
from torch import Tensor
from torch.fft import irfft2, rfft2

from kanpnp.utils.filters import compute_frequency_grid


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    """Return a number whose logarithm is uniform between those of `low` and `high`."""
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def sample_normal(rng: Generator, shape: Sequence[int]) -> Tensor:
    """Return white Gaussian noise of variance 1."""
    return torch.from_numpy(rng.standard_normal(tuple(shape), dtype="float32"))


def sample_field(rng: Generator, size: int, slope: float, anisotropy: float = 1.0) -> Tensor:
    """Return a periodic `size` x `size` Gaussian field of variance 1, with amplitude 1 / f^slope.

    Its features are `anisotropy` times longer in one random direction.
    """
    rows, columns = (f.float() for f in compute_frequency_grid((size, size)))
    angle = rng.uniform(0, math.pi)
    along = rows * math.cos(angle) + columns * math.sin(angle)
    across = columns * math.cos(angle) - rows * math.sin(angle)
    frequency = torch.hypot(anisotropy * along, across) + sample_log_uniform(rng, 1, 12) / size
    field = irfft2(rfft2(sample_normal(rng, (size, size))) * frequency**-slope, (size, size))
    return (field - field.mean()) / field.std()
