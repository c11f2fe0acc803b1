"""Image quality metrics. Images are clipped to [0, 1], and a batch is averaged."""

import statistics

import torch
from torch import Tensor

from kanpnp.utils.validation import check_integer, check_shape

LUMA = (65.481 / 255, 128.553 / 255, 24.966 / 255)  # BT.601 studio range, as MATLAB's rgb2ycbcr


def psnr(image: Tensor, truth: Tensor, *, luma: bool = False, border: int = 0) -> float:
    """Return the peak signal-to-noise ratio in dB.

    Args:
        image: N x C x H x W, in [0, 1].
        truth: the ground truth, of the same shape.
        luma: compare BT.601 luma, and not all channels.
        border: the number of pixels to exclude on each side.

    >>> round(psnr(torch.full((1, 1, 4, 4), 0.1), torch.zeros(1, 1, 4, 4)))
    20
    """
    image, truth = _prepare_pair(image, truth, luma, border)
    return -10 * (image - truth).square().mean((1, 2, 3)).log10().mean().item()


def ssim(image: Tensor, truth: Tensor, *, luma: bool = False, border: int = 0) -> float:
    """Return the structural similarity, with a 7 x 7 window. The arguments are those of `psnr`."""
    from skimage.metrics import structural_similarity  # slow to import

    pairs = zip(*_prepare_pair(image, truth, luma, border), strict=True)
    return statistics.fmean(
        structural_similarity(a.numpy(), b.numpy(), data_range=1, channel_axis=0) for a, b in pairs
    )


def _prepare_pair(image: Tensor, truth: Tensor, luma: bool, border: int) -> list[Tensor]:
    check_shape("image", image)
    check_shape("truth", truth)
    if image.shape != truth.shape:
        raise ValueError(f"image is {tuple(image.shape)}, but truth is {tuple(truth.shape)}")
    height, width = image.shape[-2:]
    check_integer("border", border, 0, (min(height, width) - 1) // 2)
    window = (..., slice(border, height - border), slice(border, width - border))
    pair = [x[window].detach().cpu().double().clamp(0, 1) for x in (image, truth)]
    if luma and image.shape[1] == 3:
        weights = torch.tensor(LUMA, dtype=torch.float64, device="cpu").view(3, 1, 1)
        pair = [(x * weights).sum(1, keepdim=True) + 16 / 255 for x in pair]
    return pair
