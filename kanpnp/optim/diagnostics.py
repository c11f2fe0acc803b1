"""Whether a run of eq. 17 converged, and whether it must. docs/theory.md has the conditions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from kanpnp.denoisers.base import Denoiser, Prior
from kanpnp.optim.iterates import Step
from kanpnp.optim.problem import Problem, Solution

TOLERANCE = 1e-4
INEXACT_DATA_STEP = "the data step stopped at its step limit, short of the solution"


@dataclass(frozen=True)
class Diagnosis:
    """The last step's residuals (see `Step`), and which sufficient condition holds, if any."""

    steps: int
    primal: float
    dual: float
    fixed_point: float
    converged: bool  # the primal and fixed-point residuals ended within the tolerance
    certified: bool  # a theorem guarantees that more steps would converge
    reason: str

    def get_severity(self) -> tuple[bool, float]:
        """Return a key that sorts the least converged run last."""
        return self.reason == INEXACT_DATA_STEP, self.fixed_point

    def __str__(self) -> str:
        unfinished = "Did not converge in" if self.certified else "Ran the scheduled"
        return (
            f"{'Converged in' if self.converged else unfinished} {self.steps} steps, to a "
            f"fixed-point residual of {self.fixed_point:.1e}. "
            f"{'Certified' if self.certified else 'Not certified'}: {self.reason}."
        )


def diagnose(
    denoiser: Denoiser,
    history: Sequence[Step],
    *,
    tolerance: float = TOLERANCE,
    residual_bound: float | None = None,
    strong_convexity: float = 0.0,
) -> Diagnosis:
    """Test a run for convergence, and for the conditions that guarantee it.

    Args:
        denoiser: H.
        history: the steps that `with_residuals` recorded.
        tolerance: the largest RMS residual that counts as converged.
        residual_bound: a Lipschitz constant of H - I, if you have proved one.
        strong_convexity: the modulus of f, which is twice the least eigenvalue of A^T A.
    """
    if not history:
        raise ValueError("history is empty")
    for name, value in (("residual_bound", residual_bound), ("strong_convexity", strong_convexity)):
        if value is not None and not 0 <= value < math.inf:
            raise ValueError(f"{name} must be finite and not negative, not {value!r}")
    last = history[-1]
    if any((step.sigma, step.mu) != (last.sigma, last.mu) for step in history):
        certified, reason = False, "sigma or mu changes from step to step"
    else:
        certified, reason = _check_conditions(denoiser, last.mu, residual_bound, strong_convexity)
    residuals = (last.primal, last.dual, last.fixed_point)
    return Diagnosis(len(history), *residuals, last.is_within(tolerance), certified, reason)


def diagnose_solution(problem: Problem, solution: Solution) -> Diagnosis:
    """Diagnose a solver's run. An inexact data step voids any certificate."""
    diagnosis = diagnose(solution.denoiser, solution.history, tolerance=choose_tolerance(problem))
    if solution.cg_converged:
        return diagnosis
    return replace(diagnosis, converged=False, certified=False, reason=INEXACT_DATA_STEP)


def choose_tolerance(problem: Problem) -> float:
    """Return the residual that counts as a fixed point. float32 limits it to about 1e-6."""
    return min(max(4e-4 * problem.statistics.std, 2e-6), TOLERANCE)


def _check_conditions(
    denoiser: Denoiser, mu: float, epsilon: float | None, m: float
) -> tuple[bool, str]:
    if isinstance(denoiser, Prior) and denoiser.is_firmly_nonexpansive():
        return True, "the denoiser is firmly nonexpansive and mu is constant"
    if epsilon is None:
        return False, "the denoiser is not known to be firmly nonexpansive"
    if epsilon >= 1:
        return False, "H - I is not a contraction"
    if m <= 0:
        return False, "f is not strongly convex"
    if mu * epsilon >= m * (1 + epsilon - 2 * epsilon**2):
        return False, "mu is too large for the contraction condition"
    return True, "H - I is a contraction, f is strongly convex and mu is small enough"
