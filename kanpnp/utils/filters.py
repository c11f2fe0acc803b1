"""Fixed linear maps on images: DCT filter banks, rotations and resizing."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.fft import fftfreq, rfftfreq
from torch.nn import functional as F

from kanpnp.utils.colour import to_opponent


def compute_frequency_grid(
    size: Sequence[int], device: torch.device | str = "cpu"
) -> tuple[Tensor, Tensor]:
    """Return the vertical and horizontal frequencies of rfft2 at `size`, in cycles per pixel."""
    rows = fftfreq(size[0], dtype=torch.float64, device=device)
    return rows[:, None], rfftfreq(size[1], dtype=torch.float64, device=device)


def make_dct_filters(channels: int, size: int, count: int) -> Tensor:
    """Return at most `count` orthonormal zero-mean filters, the lowest frequencies first.

    The shape is count x channels x size x size.
    """
    filters = _make_separable_filters(channels, make_dct_matrix(size), torch.arange(float(size)))
    return filters[channels:][:count]


def make_c4_filters(channels: int, size: int, count: int) -> Tensor:
    """Return filters like `make_dct_filters`, in four blocks that are rotations by 90 degrees.

    The sum of an even cosine and the next odd one is orthogonal to its own reflection, so the four
    rotations of a product of two such sums are orthonormal. `size` must be even.
    """
    sums = make_dct_matrix(size).view(size // 2, 2, size).sum(1) / math.sqrt(2)
    block = _make_separable_filters(channels, sums, torch.arange(0.5, size, 2))[: count // 4]
    return torch.cat([block.rot90(rotation, (2, 3)) for rotation in range(4)])


def make_dct_matrix(size: int) -> Tensor:
    """Return the orthonormal DCT-II matrix, with one frequency per row."""
    n = torch.arange(float(size))
    return F.normalize(torch.cos(math.pi * n[:, None] * (n + 0.5) / size))


def _make_separable_filters(channels: int, basis: Tensor, frequencies: Tensor) -> Tensor:
    """Multiply each opponent axis by each pair of rows of `basis`, and sort by frequency."""
    axes = to_opponent(torch.eye(channels)[..., None, None]).flatten(1).T
    filters = torch.einsum("ac,iy,jx->aijcyx", axes, basis, basis).flatten(0, 2)
    # Chrominance is smoother than luminance, so its frequencies are weighted up.
    weights = torch.tensor([1, 2.2, 2.2])[:channels, None, None]
    frequency = weights * torch.hypot(frequencies[:, None], frequencies)
    return filters[frequency.flatten().argsort(stable=True)]


def apply_dihedral_transform(x: Tensor, index: int) -> Tensor:
    """Apply one of the 8 rotations and reflections to the last two axes of x."""
    return (x.mT if index >= 4 else x).rot90(index, (-2, -1))


def resize(x: Tensor, size: Sequence[float]) -> Tensor:
    """Resize N x C x H x W to `size`, rounded, by antialiased bicubic interpolation."""
    rounded = tuple(max(1, round(length)) for length in size)
    if rounded == x.shape[-2:]:
        return x
    return F.interpolate(x, rounded, mode="bicubic", antialias=True)


def downsample(x: Tensor, factor: float) -> Tensor:
    """Resize N x C x H x W to about H / factor x W / factor."""
    return resize(x, [length / factor for length in x.shape[2:]])


def blur_gaussian(x: Tensor, sigma: float) -> Tensor:
    """Blur N x C x H x W by a Gaussian of `sigma` pixels, normalised again at the borders.

    It multiplies by dense matrices, which is fastest for small images only.
    """
    for _ in range(2):
        positions = torch.arange(x.shape[-1]).to(x)
        distances = (positions[:, None] - positions).abs() / sigma
        weights = torch.exp(-0.5 * distances.clamp(max=5) ** 2) * (distances < 5)
        x = (x @ (weights / weights.sum(0))).mT
    return x.contiguous()
