"""A variance-stabilising transform (VST): Anscombe's, generalised to any noise level function."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from kanpnp.operators.noise_model import NoiseModel, interpolate_table

KNOT_COUNT = 129
FAR_VALUE = 1e3  # the transform is linear from [0, 1] out to this


class Stabiliser:
    """f(y) = c * integral of gain(b)^(-1/2) db from 0 to y, with c such that f(1) = 1.

    To first order, f(y) has the same noise variance at every brightness: that of `self.noise`.
    """

    def __init__(self, noise: NoiseModel) -> None:
        inner = np.linspace(0, 1, KNOT_COUNT) ** 2
        self.inputs = torch.from_numpy(np.r_[-FAR_VALUE, inner, FAR_VALUE])
        slopes = noise.evaluate_gain((self.inputs[1:] + self.inputs[:-1]) / 2).rsqrt()
        integral = torch.cat([slopes.new_zeros(1), (slopes * self.inputs.diff()).cumsum(0)])
        integral = integral - integral[1]
        self.outputs = integral / integral[-2]
        self.noise = replace(noise, psd=noise.psd / integral[-2] ** 2, gain=None)

    def apply(self, y: Tensor) -> Tensor:
        """Return f(y)."""
        return _interpolate_precisely(self.inputs, self.outputs, y)

    def invert(self, x: Tensor) -> Tensor:
        """Return f^-1(x)."""
        return _interpolate_precisely(self.outputs, self.inputs, x)


def _interpolate_precisely(knots: Tensor, values: Tensor, x: Tensor) -> Tensor:
    """The outer intervals are too long for float32."""
    return interpolate_table(tuple(knots.tolist()), values, x.double()).to(x)
