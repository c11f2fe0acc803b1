"""What a solver takes and returns."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from kanpnp.denoisers.base import Denoiser
from kanpnp.operators.convolution import Convolution
from kanpnp.operators.fidelity import DataFidelity
from kanpnp.optim.iterates import Step
from kanpnp.settings import Settings


@dataclass(frozen=True)
class Statistics:
    """The scale of an image and of its errors. Settings are relative to these, so a dark photo is
    restored as well as a bright one."""

    std: float  # the observation's standard deviation
    amplitude: float  # of the Wiener baseline's image model
    error: float  # that baseline's expected RMS error, which the denoiser has to remove


@dataclass(frozen=True)
class Problem:
    """An inverse problem. For a large photo, it covers one tile or a batch of patches."""

    y: Tensor
    fidelity: DataFidelity  # on the latent image: the field of view, and any margin
    start: Tensor  # the initial estimate of the latent image
    statistics: Statistics
    limits: tuple[float, float]  # of the image's values
    crop_operator: Convolution  # A, or a substitute, for simulations on small periodic crops
    observed_image: Tensor  # y, or an interpolation if y is not an image

    @property
    def channels(self) -> int:
        return self.start.shape[1]


@dataclass(frozen=True)
class Solution:
    """An estimate of the latent image, with the denoiser and the steps that gave it."""

    image: Tensor
    denoiser: Denoiser
    history: list[Step]
    cg_converged: bool  # in the last data step


type Solver = Callable[[Problem], Solution]
# It trains on one problem. Its solver takes that problem, or each tile of the same photo.
type SolverFactory = Callable[[Problem, Settings, torch.Generator], Solver]
