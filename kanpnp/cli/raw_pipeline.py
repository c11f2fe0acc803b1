"""RAW development: restoration, white balance, colour matrix, exposure and sRGB encoding."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from kanpnp.io.raw import RawImage
from kanpnp.operators.convolution import BlurMosaic, Convolution
from kanpnp.optim.result import Result
from kanpnp.restoration import restore
from kanpnp.utils.colour import encode_srgb

WHITE_QUANTILE = 0.99  # automatic exposure maps it to 1, as in LibRaw
MAX_GAIN = 8  # of automatic exposure, so that night scenes stay dark


def develop_raw(raw: RawImage, op: Convolution, options: dict[str, Any]) -> Result:
    """Demosaic a RAW image and convert it to sRGB.

    Args:
        raw: the sensor data, which determines the Bayer pattern.
        op: provides the kernel and the boundary condition.
        options: keyword arguments of `restore`.

    Returns:
        The result of `restore`, with a 1 x 3 x H x W sRGB image.
    """
    op = BlurMosaic(op.kernel, raw.pattern, op.boundary)
    # A kernel and an explicit noise level are both defined on linear intensities.
    if op.kernel.numel() > 1 or options.get("noise") is not None:
        result = restore(raw.mosaic, op, **options)
    else:
        result = _restore_with_anscombe(raw.mosaic, op, options)
    # White balance follows restoration, since it makes the noise level differ between channels.
    # Without the clip, highlights in which only green saturates become magenta.
    balanced = result.image.mul_(raw.white_balance.view(3, 1, 1)).clamp_(max=1)
    linear = torch.einsum("ij,njhw->nihw", raw.to_srgb, balanced)
    white_level = max(_estimate_quantile(channel, WHITE_QUANTILE) for channel in linear[0])
    linear.div_(min(max(white_level, 1 / MAX_GAIN), 1)).clamp_(0, 1)
    return replace(result, image=_apply_tone_curve(linear))


def _restore_with_anscombe(mosaic: Tensor, op: Convolution, options: dict[str, Any]) -> Result:
    """Restore the square root of the intensities (Anscombe transform), and square the result.

    The transform stabilises the variance of Poisson noise. It is also close to perceptually
    uniform, whereas linear intensities give errors in the shadows almost no weight.
    """
    # The offset moves noise around the black level away from the singularity of the root at 0.
    minimum, maximum = (_estimate_quantile(mosaic, q) for q in (1e-4, WHITE_QUANTILE))
    offset = 2 * max(-minimum, 0) + 0.005 * max(maximum, 0)
    result = restore((mosaic + offset).div_(1 + offset).clamp_(0, 1).sqrt_(), op, **options)
    # Unbiased inverse: E[s^2] = E[s]^2 + Var[s]. The variance matters in the shadows.
    result.image.square_().add_(result.noise**2).mul_(1 + offset).sub_(offset)
    return result


def _estimate_quantile(values: Tensor, fraction: float) -> float:
    stride = int(values.numel() ** 0.5 / 1000) | 1  # odd, to sample every colour of a mosaic
    return values[..., ::stride, ::stride].quantile(fraction).item()


def _apply_tone_curve(linear: Tensor) -> Tensor:
    for channel in linear[0]:  # in place and per channel, to limit peak memory
        channel.copy_(encode_srgb(channel))
    return linear
