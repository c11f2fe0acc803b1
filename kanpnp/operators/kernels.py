"""Blur kernels (PSFs): 2-D tensors whose centre is at `size // 2`."""

import math
from os import PathLike

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from kanpnp.utils.validation import check_integer, check_positive

type KernelLike = Tensor | ArrayLike
MAX_GAUSSIAN_SIZE = 2001  # pixels


def as_kernel(kernel: KernelLike) -> Tensor:
    """Validate a kernel, and return a copy as an H x W float64 tensor on the CPU."""
    if isinstance(kernel, str | PathLike):
        raise TypeError(f"kernel must be an array; read {kernel!r} with load_kernel")
    array = kernel.detach().cpu() if isinstance(kernel, Tensor) else np.array(kernel, np.float64)
    weights = torch.as_tensor(array, device="cpu").to(torch.float64, copy=True)
    if weights.ndim < 2 or weights.shape[:-2].numel() != 1:
        raise ValueError(f"kernel must be height x width, not {tuple(weights.shape)}")
    if not weights.isfinite().all():
        raise ValueError("kernel contains NaN or infinity")
    if not weights.any():
        raise ValueError("kernel is all zero")
    return weights.reshape(weights.shape[-2:])


def gaussian_kernel(sigma: float, size: int | None = None) -> Tensor:
    """Return a `size` x `size` Gaussian that sums to one, with `sigma` in pixels.

    The default size extends 4 sigma from the centre.
    """
    check_positive("the Gaussian's sigma", sigma)
    size = 2 * math.ceil(min(4 * sigma, MAX_GAUSSIAN_SIZE)) + 1 if size is None else size
    check_integer("the Gaussian's size", size, 1, MAX_GAUSSIAN_SIZE)
    offsets = torch.arange(size, dtype=torch.float64) - size // 2
    return _make_separable(torch.exp(-0.5 * (offsets / sigma) ** 2))


def make_bicubic_kernel(scale: int) -> Tensor:
    """Return Keys' cubic kernel (a = -1/2), widened by `scale`.

    It is off centre by (scale - 1) / 2, which puts each sample in the middle of its block.
    """
    radius = 5 * scale // 2 - 1
    offsets = torch.arange(-radius, radius + 1, dtype=torch.float64, device="cpu")
    d = ((offsets + (scale - 1) / 2) / scale).abs()
    inner, outer = (1.5 * d - 2.5) * d**2 + 1, -0.5 * (d - 1) * (d - 2) ** 2
    return _make_separable(torch.where(d < 1, inner, outer * (d < 2)))


def _make_separable(profile: Tensor) -> Tensor:
    return torch.outer(profile, profile) / profile.sum() ** 2


def _make_offsets(kernel: Tensor) -> Tensor:
    return torch.arange(len(kernel)).to(kernel) - len(kernel) // 2


def compute_centroid(kernel: Tensor) -> tuple[float, float]:
    """Return the (vertical, horizontal) shift that the kernel applies to an image, in pixels."""
    down, right = (
        float(profile @ _make_offsets(profile) / profile.sum())
        for profile in (kernel.sum(1), kernel.sum(0))
    )
    return down, right


def compute_support_radius(kernel: Tensor) -> float:
    """Return the Chebyshev radius of the weights above 2% of the peak, in pixels."""
    rows, columns = _make_offsets(kernel)[:, None], _make_offsets(kernel.T)
    distance = torch.maximum(rows.abs(), columns.abs())
    return distance[kernel.abs() >= 0.02 * kernel.abs().max()].max().item()


def measure_width(kernel: Tensor) -> float:
    """Return the RMS distance of the weights from their centroid, per axis: a Gaussian's sigma."""
    profiles = kernel.abs().sum(0), kernel.abs().sum(1)
    variances = [torch.arange(len(p)).to(p).cov(correction=0, aweights=p) for p in profiles]
    return math.sqrt(sum(variances) / 2)


def rescale_kernel(kernel: Tensor, factor: float) -> Tensor:
    """Return the kernel resized by `factor` about its centroid."""
    for shift in compute_centroid(kernel):
        old = _make_offsets(kernel)
        radius = math.ceil(factor * (len(kernel) // 2 + 0.5) + abs(shift * (1 - factor)))
        new = torch.arange(-radius, radius + 1).to(kernel)
        # Each old pixel is distributed over the new ones in proportion to their overlap.
        distance = (new[:, None] - shift - factor * (old - shift)).abs()
        overlap = ((1 + factor) / 2 - distance).clamp(0, min(1, factor))
        kernel = (overlap @ kernel).T / factor
    return kernel
