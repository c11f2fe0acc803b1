"""The Wiener (LMMSE) baseline, by ADMM with a linear denoiser. It initialises every solver."""

from dataclasses import replace
from functools import partial

import torch

from kanpnp.denoisers.wiener import make_wiener_denoiser
from kanpnp.optim.admm import log_schedule, run_admm
from kanpnp.optim.problem import Problem, Solution, Solver
from kanpnp.settings import Settings

WIENER_STEPS = 16


def build_wiener_schedule(amplitude: float, noise: float, steps: int) -> list[tuple[float, float]]:
    """Return (sigma, mu) pairs. Every sigma has the same fixed point; these reach it soonest."""
    return log_schedule(0.8 * amplitude, 0.25 * amplitude, steps, noise)


def solve_wiener(problem: Problem, settings: Settings, steps: int = WIENER_STEPS) -> Solution:
    """Approach the Wiener estimate by `steps` steps of ADMM from `problem.start`."""
    amplitude = problem.statistics.amplitude
    schedule = build_wiener_schedule(amplitude, problem.fidelity.sigma, steps)
    return run_admm(problem, make_wiener_denoiser(amplitude), schedule, settings)


def start_from_wiener(problem: Problem, settings: Settings, steps: int = WIENER_STEPS) -> Problem:
    """Return `problem`, with the result of `solve_wiener` as its start."""
    return replace(problem, start=solve_wiener(problem, settings, steps).image)


def make_wiener_solver(problem: Problem, settings: Settings, generator: torch.Generator) -> Solver:
    """The solver factory of `prior="none"`, which trains nothing."""
    return partial(solve_wiener, settings=settings)
