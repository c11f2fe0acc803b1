"""Faster equivalents of standard tensor operations. None of them changes the method."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

CPU_CHUNK_FLOATS = 2**20  # more would not fit in the cache
GPU_CHUNK_FLOATS = 2**26  # enough to occupy a GPU, in 256 MB
MIN_CHUNK_ROWS = 2048  # with fewer, the matrix products slow down


def apply_linear(x: Tensor, weights: Tensor) -> Tensor:
    """Return F.linear(x, weights). Some CPUs take half the time with a 1 x 1 convolution.

    Its gradient is no faster. The dilation only makes torch call oneDNN, even on one thread.
    """
    if not x.is_cpu or len(x) < MIN_CHUNK_ROWS or torch.is_grad_enabled():
        return F.linear(x, weights)
    row = x[None, None].permute(0, 3, 1, 2)
    return F.conv2d(row, weights[..., None, None], dilation=2)[0, :, 0].T


def apply_in_chunks(function: Callable[[Tensor], Tensor], x: Tensor, row_floats: int) -> Tensor:
    """Return function(x), a few rows at a time. Each row needs `row_floats` of working memory."""
    floats = CPU_CHUNK_FLOATS if x.is_cpu else GPU_CHUNK_FLOATS
    rows = max(MIN_CHUNK_ROWS, floats // row_floats)
    return function(x) if len(x) <= rows else torch.cat([*map(function, x.split(rows))])


def apply_per_pixel(network: Callable[[Tensor], Tensor], features: Tensor) -> Tensor:
    """Apply a batch x features network to the C channels at each position of N x C x ..."""
    pixels = features.movedim(1, -1)
    return network(pixels.flatten(0, -2)).unflatten(0, pixels.shape[:-1]).movedim(-1, 1)


def apply_filters(x: Tensor, filters: Tensor, stride: int) -> Tensor:
    """Return F.conv2d(x, filters, stride=stride), with the channels last in memory."""
    return F.conv2d(x.contiguous(memory_format=torch.channels_last), filters, stride=stride)


def apply_filters_adjoint(c: Tensor, filters: Tensor, stride: int, margin: int) -> Tensor:
    """Return F.conv_transpose2d(c, filters, stride=stride, padding=margin).

    This polyphase form takes half the time. `margin` must be a multiple of `stride`.
    """
    phases = F.conv_transpose2d(c, F.pixel_unshuffle(filters, stride), padding=margin // stride)
    return F.pixel_shuffle(phases, stride)
