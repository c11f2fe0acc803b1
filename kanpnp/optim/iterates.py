"""The iterates of ADMM, and their residuals."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

import torch
from torch import Tensor

type Schedule = Iterable[tuple[float, float]]  # (sigma, mu) for each step


class Variables(NamedTuple):
    x: Tensor  # the denoiser's output
    z: Tensor  # the data step's output
    u: Tensor  # the scaled dual variable: the running sum of x - z


class Iterate(Variables):
    """Unpacks as (x, z, u). `setting` is the (sigma, mu) of its step, if that is known."""

    setting: tuple[float, float] | None

    def __new__(
        cls, x: Tensor, z: Tensor, u: Tensor, setting: tuple[float, float] | None = None
    ) -> Self:
        iterate = super().__new__(cls, x, z, u)
        iterate.setting = setting
        return iterate


class Step(NamedTuple):
    """The parameters of one step, and its residuals: RMS over pixels, and 0 at a fixed point."""

    sigma: float
    mu: float
    primal: float  # x - z
    dual: float  # the change in z; the textbook dual residual is mu times this
    fixed_point: float  # the change in the denoiser's input, z - u

    def is_within(self, tolerance: float) -> bool:
        """Return whether the primal and the fixed-point residuals are at most `tolerance`."""
        return self.primal <= tolerance and self.fixed_point <= tolerance


def with_residuals(
    iterates: Iterable[Variables], schedule: Schedule, start: Tensor
) -> Iterator[tuple[Iterate, Step]]:
    """Pair each (x, z, u) with its `Step`.

    Args:
        iterates: from `admm`, or from a loop of your own.
        schedule: read only for iterates that lack their sigma and mu. Those of `admm` have them, so
            both functions may be given the same generator.
        start: z before the first step.
    """
    previous, settings = start, iter(schedule)
    for iterate in iterates:
        setting = getattr(iterate, "setting", None) or next(settings, None)
        if setting is None:
            raise ValueError("the schedule is shorter than the iterates")
        x, z, u = iterate
        # u changes by x - z, so z - u changes by the difference of the other two residuals.
        primal, dual = x - z, z - previous
        residuals = torch.stack([*map(compute_rms, (primal, dual, dual - primal))]).tolist()
        yield Iterate(x, z, u, setting), Step(*setting, *residuals)
        previous = z


def compute_rms(x: Tensor) -> Tensor:
    """Return the root mean square of all elements of x."""
    return torch.linalg.vector_norm(x) / x.numel() ** 0.5
