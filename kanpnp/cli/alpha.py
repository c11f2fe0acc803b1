"""Restoration of images with a non-uniform alpha channel."""

from typing import Any

import torch
from torch import Tensor

from kanpnp.io.image_data import ImageData
from kanpnp.operators.convolution import Convolution
from kanpnp.optim.result import Result
from kanpnp.restoration import restore


def restore_with_alpha(
    image_data: ImageData, op: Convolution, options: dict[str, Any]
) -> tuple[Result, Tensor]:
    """Restore colour and alpha with the same prior, kernel and blend weight (`trust`).

    Args:
        image_data: the input, with an alpha channel.
        op: the forward operator.
        options: keyword arguments of `restore`.

    Returns:
        The result, whose image is not premultiplied, and the 1 x 1 x H x W alpha.
    """
    pixels, alpha = image_data.pixels, image_data.alpha
    assert alpha is not None
    # The blur acts on the composite; colours under zero alpha are arbitrary. The background with
    # the higher contrast, black or white, keeps the outline of a black logo in the training data.
    background = float((pixels * alpha).mean() < alpha.mean() / 2)
    composite = (pixels - background).mul_(alpha).add_(background)
    if image_data.bits == 8:  # noise estimation models quantisation only if it detects 8-bit levels
        composite.mul_(255).round_().div_(255)
    result = restore(composite, op, **options)
    is_grey_prior = getattr(result.prior, "channels", None) == 1  # also for grey stored as RGB
    alpha = alpha if is_grey_prior else alpha.expand_as(composite)
    alpha = _restore_alpha(alpha, op, result, options)
    result.image.sub_(background).div_(alpha.clamp(min=1e-3)).add_(background)
    if options.get("clip", True):
        result.image.clamp_(0, 1)
    return result, alpha


def _restore_alpha(
    alpha: Tensor, op: Convolution, colour: Result, options: dict[str, Any]
) -> Tensor:
    """Any difference from the processing of `colour` would cause fringes after unpremultiplying."""
    op = op if torch.equal(colour.kernel, op.kernel) else op.with_kernel(colour.kernel)
    interpolated = op.interpolate(alpha[:, :1])
    if colour.trust == 0:
        return interpolated.clamp_(0, 1)
    # An explicit `noise` also disables the kernel check, so this call keeps the kernel.
    options = dict(
        options, prior=colour.prior, effort="fast", noise=min(colour.noise, 1), clip=True
    )
    restored = restore(alpha, op, **options).image.mean(1, keepdim=True)
    restored.lerp_(interpolated, 1 - colour.trust).clamp_(0, 1)
    # Ringing must not change fully transparent or fully opaque regions.
    restored.masked_fill_(interpolated.abs() < 1e-5, 0)
    return restored.masked_fill_(interpolated.sub_(1).abs_() < 1e-5, 1)
