"""An upper bound on a filter bank's operator norm. Power iteration gives only a lower bound."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F


def compute_filter_bank_bound(filters: Tensor, stride: int = 1, fft_size: int = 64) -> float:
    """Bound the operator norm of conv2d(x, filters, stride=stride), valid or periodic.

    The squared gain in any direction is a trigonometric polynomial of degree n in each frequency.
    It exceeds its sampled maximum by at most a factor of 1 / cos(pi n / fft_size) per axis.

    Args:
        filters: filter_count x channels x height x width.
        stride: A divisor of the filters' height and width.
        fft_size: The number of frequency samples per axis, greater than 2 n.

    Returns:
        An upper bound that holds at every image size.
    """
    degree = max(filters.shape[-2:]) // stride - 1
    # A strided convolution is a stride-1 convolution of the polyphase components.
    polyphase = F.pixel_unshuffle(filters.detach().cpu().double(), stride)
    response = torch.fft.rfft2(polyphase, (fft_size, fft_size))
    gram = torch.einsum("fayx,fbyx->yxab", response.conj(), response)
    max_gain = torch.linalg.eigvalsh(gram).max().sqrt().item()
    return max_gain / math.cos(math.pi * degree / fft_size)
