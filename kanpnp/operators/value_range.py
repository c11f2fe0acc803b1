"""The range of an image's values: the unit that normalises it, and its lower and upper limits."""

import math

from torch import Tensor
from torch.nn import functional as F

from kanpnp.operators.base import LinearOperator

MAX_NEGATIVE_NOISE = 0.1  # as a fraction of the maximum; data that goes lower is signed


def check_unit_range(y: Tensor, minimum: float, maximum: float) -> None:
    """Require N x C x H x W values in [0, 1]. Noise may exceed that, but not a block's mean."""
    means = F.adaptive_avg_pool2d(y, (max(1, y.shape[2] // 8), max(1, y.shape[3] // 8)))
    if (means - 0.5).abs().max() > 0.75 or minimum < -2 or maximum > 3:
        raise ValueError(
            f"y has range [{minimum:g}, {maximum:g}], but clip=True requires [0, 1]; divide 8-bit "
            "data by 255, or pass clip=False for unbounded data such as photon counts"
        )


def choose_unit(peak: float) -> float:
    """Return the power of two that scales `peak` into (0.5, 1]. Division by it is exact."""
    return 2.0 ** math.ceil(math.log2(peak)) if peak > 0 else 1.0


def choose_limits(estimate: Tensor, clip: bool, overshoot: float = 0.0) -> tuple[float, float]:
    """Return the lower and the upper limit of an image whose range is not known.

    Args:
        estimate: a noisy or linear estimate of the image.
        clip: whether a white level of 1 is possible.
        overshoot: how far the estimate may exceed the limits, as a fraction of the range.
    """
    minimum, maximum = (extreme.item() for extreme in estimate.aminmax())
    if minimum >= -overshoot * maximum:
        return 0.0, 1.0 if clip and maximum < 1 + overshoot else math.inf
    return minimum if minimum >= -MAX_NEGATIVE_NOISE * maximum else -math.inf, math.inf


def estimate_image_rms(op: LinearOperator, y: Tensor) -> float:
    """Return the RMS of the multiple of A^T y that fits y best."""
    back_projection = op.A_adjoint(y / (y.abs().max() + 1e-30))
    projection = op.A(back_projection).double()
    factor = (projection * y).sum() / (projection.square().sum() + 1e-30)
    return (factor * back_projection.square().mean().sqrt()).item()
