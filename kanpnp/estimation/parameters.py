"""What is estimated from a whole observation, once, and then holds for each of its tiles."""

import math
from dataclasses import dataclass

from torch import Tensor

from kanpnp.operators.base import LinearOperator
from kanpnp.operators.convolution import Convolution
from kanpnp.operators.noise_model import NoiseModel
from kanpnp.operators.stabilisation import Stabiliser
from kanpnp.optim.problem import Statistics


@dataclass(frozen=True)
class Parameters:
    y: Tensor  # without hot pixels
    op: LinearOperator  # with its kernel estimated or corrected
    kernel: Tensor
    noise: NoiseModel
    statistics: Statistics
    limits: tuple[float, float]  # of the image's values
    crop_operator: Convolution  # see `Problem`
    findings: tuple[str, ...]  # see `Result`, also for the next two
    stretch: float = 1.0
    trust: float = 1.0
    white_level: float = math.inf  # at which the sensor may have saturated
    checks_residual: bool = False  # whether to revert to interpolation where A x contradicts y
    allows_float64: bool = False  # in the data step, where the FFT solves that exactly
    stabiliser: Stabiliser | None = None  # if the problem is solved after a VST
    initial_image: Tensor | None = None  # for an operator that cannot interpolate
