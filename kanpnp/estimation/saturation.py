"""Detect saturated pixels and outliers. They violate the linear model, and cause ringing."""

import math
from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional as F

from kanpnp.estimation.noise import is_eight_bit
from kanpnp.operators.convolution import Convolution
from kanpnp.operators.kernels import compute_support_radius

SATURATION_THRESHOLD = 0.99  # of the white level: JPEG compression perturbs saturated regions
HOT_PIXEL_CONTRAST = 4  # times the range of 8 samples, which is 11 sigma of Gaussian noise
MIN_PSF_SPILL = 1 / 16  # the relative weight of an adjacent pixel, in a PSF of sigma 0.42 pixels
GRADIENT_BOUND_FACTOR = 1.5  # tolerates a kernel that is slightly too wide


def estimate_white_level(y: Tensor, clip: bool) -> float:
    """Return the value at which y may be saturated: 1 if `clip` is true, and otherwise infinity.

    But 10-bit to 14-bit data in a 16-bit file saturates below 0.26, and unbounded data anywhere.
    Its white level is its maximum, if a 4 x 4 region's worth of samples have that value.
    """
    peak = y.max().double()
    has_unused_bits = y.element_size() >= 4 and peak < 0.26 and not is_eight_bit(peak)
    if peak > 0 and (has_unused_bits or not clip) and (y == peak).sum() >= 16:
        return peak.item()
    return 1.0 if clip else math.inf


def remove_hot_pixels(y: Tensor, lag: int) -> tuple[Tensor, int]:
    """Return y with each hot pixel set to the mean of its neighbours, and their count.

    A lens spreads every point over the adjacent samples, `lag` pixels away. So image content lies
    within the range of min(y, brightest neighbour). A hot pixel is above that range, stands far out
    of noisy surroundings, and does not raise its neighbours above the next ones, as a star does.
    """
    if min(y.shape[2:]) <= 2 * lag:
        return y, 0
    padded, (height, width) = F.pad(y, [2 * lag] * 4, "reflect"), y.shape[2:]
    corners = [(1, 2), (3, 2), (2, 1), (2, 3), (0, 2), (4, 2), (2, 0), (2, 4)]  # nearest first
    shifted = [padded[..., lag * r :, lag * c :][..., :height, :width] for r, c in corners]
    bottom, top = reduce(torch.maximum, shifted[:4]).clamp_(max=y).aminmax()
    indices = (y > top).nonzero(as_tuple=True)
    near, far = torch.stack([image[indices] for image in shifted]).split(4)
    excess, spread = (
        y[indices] - near.mean(0),
        near.maximum(far).amax(0) - near.minimum(far).amin(0),
    )
    is_hot = (spread > 0) & (excess > HOT_PIXEL_CONTRAST * spread) & (excess > (top - bottom) / 2)
    is_hot &= y[indices] - top > 2 * spread  # or else it is the extreme of the noise
    is_hot &= near.mean(0) - far.mean(0) < MIN_PSF_SPILL * excess
    indices = tuple(index[is_hot] for index in indices)
    return y.index_put(indices, near.mean(0)[is_hot]) if is_hot.any() else y, int(is_hot.sum())


def is_dark_field(y: Tensor) -> bool:
    """Return whether y has sparse bright sources on a dark background, as in astronomy."""
    median = y.median()
    return bool(y.min() < median and median.abs() < y.max() / 10)


def find_outliers(y: Tensor, op: Convolution, sigma: float) -> Tensor | None:
    """Return a mask of the footprints in which |y(i + 1) - y(i)| > |k(i + 1) - k(i)|_1 / 2.

    No image in [0, 1] has such a gradient after blur by k. It comes from a light far above the
    white level, or from an overlay such as a date stamp. y and `sigma` are in white levels.
    """
    lag = op.lag
    if not op.has_open_boundary or min(y.shape[-2:]) <= lag:
        return None
    kernel, violations = F.pad(op.kernel, [op.period] * 4), y.new_zeros(len(y), 1, *y.shape[-2:])
    for axis in (-2, -1):
        bound = (kernel - kernel.roll(op.period, axis)).abs().sum().item() / 2
        length = y.shape[axis] - lag
        gradients = (y.narrow(axis, lag, length) - y.narrow(axis, 0, length)).abs().amax(1, True)
        threshold = GRADIENT_BOUND_FACTOR * bound + 8 * sigma
        violations.narrow(axis, 0, length).add_(gradients > threshold)
    return (average_over_footprint(violations, op) > 0).to(y) if violations.any() else None


def find_saturated_pixels(y: Tensor, op: Convolution) -> Tensor | None:
    """Return a mask of the samples that may be saturated, and would ring. y's white level is 1."""
    lag, mask = op.lag, (y > SATURATION_THRESHOLD).to(y)
    if (
        not op.has_open_boundary
        or min(y.shape[-2:]) <= lag
        or not (mask.any() and op.is_ill_conditioned)
    ):
        return None
    # A 2 x 2 morphological opening per colour removes isolated samples that noise has saturated.
    eroded = -F.max_pool2d(-mask, 2, stride=1, dilation=lag)
    mask = F.max_pool2d(F.pad(eroded, [lag] * 4), 2, stride=1, dilation=lag)
    return mask if mask.any() else None


def is_above_white_level(predicted: Tensor, saturated: Tensor) -> bool:
    """Return whether A x averages over 1% above a white level of 1, on the rim of `saturated`."""
    inner_boundary = saturated * F.max_pool2d(1 - saturated, 5, stride=1, padding=2)
    return bool(((predicted - 1.01) * inner_boundary).sum() > 0)


def average_over_footprint(values: Tensor, op: Convolution) -> Tensor:
    """Return `values`, N x C x H x W, after a box filter that covers the support of `op.kernel`."""
    radius = math.ceil(compute_support_radius(op.kernel) / op.scale) + 2
    for radius_y, radius_x in [(radius, 0), (0, radius)]:
        window_size = (2 * radius_y + 1, 2 * radius_x + 1)
        values = F.avg_pool2d(values, window_size, 1, (radius_y, radius_x), count_include_pad=False)
    return values
