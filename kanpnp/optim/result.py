"""What `restore` returns."""

from dataclasses import dataclass, field

from torch import Tensor

from kanpnp.denoisers.base import Denoiser
from kanpnp.optim.diagnostics import Diagnosis
from kanpnp.optim.iterates import Step


@dataclass(frozen=True)
class Result:
    """A restored image, and how it was obtained.

    The images of a batch are restored one by one. `image` then holds them all, `parts` has a
    Result for each, and the other fields are those of the first.
    """

    image: Tensor = field(repr=False)  # with the unit, device and dtype of the observation
    prior: Denoiser = field(repr=False)  # the denoiser that was used
    history: list[Step] = field(repr=False)  # of the last run of ADMM
    noise: float  # the standard deviation that was assumed
    diagnosis: Diagnosis  # whether that run converged, and whether a theorem guarantees it
    kernel: Tensor = field(repr=False)  # the one that was used
    parts: tuple["Result", ...] = field(default=(), repr=False)
    stretch: float = 1.0  # the factor by which the kernel was resized; 0 if y showed no blur
    findings: tuple[str, ...] = ()  # sentences on the noise and the kernel
    trust: float = 1.0  # the restoration's weight in `image`; the rest is interpolation
