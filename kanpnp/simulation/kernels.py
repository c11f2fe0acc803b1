"""Random blur kernels in float64: square, of odd size, centred, and with a sum of 1."""

import math

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from kanpnp.simulation.distributions import sample_log_uniform
from kanpnp.utils.filters import blur_gaussian

TRAJECTORY_LENGTH = 256  # samples of the exposure


def sample_kernel(rng: Generator, diameter: float) -> Tensor:
    """Return a kernel of any kind that is about `diameter` pixels across."""
    samplers = sample_shake, sample_linear_motion, sample_defocus, sample_gaussian
    return samplers[rng.choice(4, p=(0.42, 0.18, 0.12, 0.28))](rng, diameter)


def sample_shake(rng: Generator, diameter: float) -> Tensor:
    """Return camera shake: a drift, plus a tremor of harmonics with random complex amplitudes."""
    harmonics, time = np.arange(-6, 7), np.linspace(0, 1, TRAJECTORY_LENGTH)
    amplitudes = rng.normal(size=(13, 2)) @ [1, 1j] / (1 + abs(harmonics)) ** rng.uniform(0.3, 1.5)
    path = (np.exp(1j * np.pi * time[:, None] * harmonics) @ amplitudes).cumsum()
    path *= diameter / max(np.ptp(path.real), np.ptp(path.imag))
    kernel = _render_trajectory(path)
    return blur_gaussian(kernel[None, None], rng.uniform(0.2, 0.7))[0, 0]


def sample_linear_motion(rng: Generator, diameter: float) -> Tensor:
    """Return motion at a constant velocity. Half of these kernels lie along an axis."""
    angle = rng.choice([0, math.pi / 2, *rng.uniform(0, math.pi, 2)])
    positions = np.linspace(-0.5, 0.5, TRAJECTORY_LENGTH) * diameter
    if rng.random() < 0.5:  # a box filter, with no bilinear smoothing at its ends
        positions = np.linspace(-0.5, 0.5, round(diameter)) * (round(diameter) - 1)
    return _render_trajectory(positions * np.exp(1j * angle))


def sample_defocus(rng: Generator, diameter: float) -> Tensor:
    """Return a disc whose rim has a random softness."""
    offsets = _make_offsets(diameter / 2 + 1)
    distance = torch.hypot(offsets[:, None], offsets)
    kernel = (0.5 + (diameter / 2.6 - distance) / rng.uniform(1, 2)).clamp(0, 1)
    return kernel / kernel.sum()


def sample_gaussian(rng: Generator, diameter: float) -> Tensor:
    """Return a Gaussian with a sigma of `diameter` / 6. Some are elliptical, or have a halo."""
    offsets, angle = _make_offsets(0.7 * diameter), rng.uniform(0, math.pi)
    along = offsets[:, None] * math.cos(angle) + offsets * math.sin(angle)
    across = offsets * math.cos(angle) - offsets[:, None] * math.sin(angle)
    aspect = sample_log_uniform(rng, 1, 1.6) if rng.random() < 0.25 else 1
    exponent = ((along / aspect) ** 2 + (across * aspect) ** 2) / (2 * (diameter / 6) ** 2)
    kernel = (1 + exponent / 2) ** -3 if rng.random() < 0.2 else (-exponent).exp()
    return kernel / kernel.sum()


def _make_offsets(radius: float) -> Tensor:
    return torch.arange(-math.ceil(radius), math.ceil(radius) + 1, dtype=torch.float64)


def _render_trajectory(path: np.ndarray) -> Tensor:
    """Distribute each point x + iy of `path` bilinearly over its four neighbouring pixels."""
    points = torch.from_numpy(np.stack([path.imag, path.real]))
    points -= points.mean(1, keepdim=True)
    offsets = _make_offsets(points.abs().max().item() + 2)
    rows, columns = (1 - (points[:, None] - offsets[:, None]).abs()).relu()
    return rows @ columns.T / len(path)
