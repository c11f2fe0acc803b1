"""The opponent transform (an orthonormal 3-point DCT along the channels), and the sRGB curve."""

import torch
from torch import Tensor

GAMMA, TOE = 2.4, 0.055  # of the sRGB tone curve


def to_opponent(x: Tensor) -> Tensor:
    """Convert N x 3 x ... from RGB to (luminance, red-blue, magenta-green). Grey is unchanged."""
    if x.shape[1] == 1:
        return x
    red, green, blue = x.unbind(1)
    both = red + blue
    return torch.stack(
        [(both + green) / 3**0.5, (red - blue) / 2**0.5, (both - 2 * green) / 6**0.5], 1
    )


def from_opponent(x: Tensor) -> Tensor:
    """Invert `to_opponent`."""
    if x.shape[1] == 1:
        return x
    grey, red_blue, magenta = x[:, 0] / 3**0.5, x[:, 1] / 2**0.5, x[:, 2] / 6**0.5
    return torch.stack(
        [grey + magenta + red_blue, grey - 2 * magenta, grey + magenta - red_blue], 1
    )


def encode_srgb(linear: Tensor) -> Tensor:
    """Apply the sRGB tone curve to linear light in [0, 1]."""
    return torch.where(linear < 0.0031308, 12.92 * linear, (1 + TOE) * linear ** (1 / GAMMA) - TOE)


def decode_srgb(image: Tensor) -> Tensor:
    """Invert `encode_srgb`."""
    return torch.where(image < 0.04045, image / 12.92, ((image + TOE) / (1 + TOE)) ** GAMMA)


def make_opponent_factors(luminance: float, chrominance: float, like: Tensor) -> Tensor:
    """Return one factor for each opponent channel of `like`, shaped to broadcast against it."""
    factors = like.new_full((like.shape[1], *[1] * (like.ndim - 2)), chrominance)
    factors[0] = luminance
    return factors
