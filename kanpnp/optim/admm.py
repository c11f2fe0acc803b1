"""Plug-and-play ADMM (the alternating direction method of multipliers), eq. 17 of the paper.

To minimise |A x - y|^2 + R(x), ADMM alternates the proximal operators (proxes) of the two terms.
The prox of a regulariser R is a denoiser, so plug-and-play puts any denoiser in its place.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from kanpnp.denoisers.base import Denoiser, apply_denoiser
from kanpnp.denoisers.cycle_spinning import apply_cycle_spinning
from kanpnp.denoisers.nl_ridge import BlockMatching, apply_nl_ridge
from kanpnp.operators.base import HasAdjoint, HasProx
from kanpnp.operators.fidelity import get_prox
from kanpnp.optim.iterates import Iterate, Schedule, Variables, with_residuals
from kanpnp.optim.problem import Problem, Solution
from kanpnp.settings import Settings
from kanpnp.utils.progress import track_progress
from kanpnp.utils.validation import check_positive


def admm(
    y: Tensor,
    op: HasProx | HasAdjoint,
    denoiser: Denoiser,
    schedule: Schedule,
    start: Tensor,
    dual: Tensor | None = None,
) -> Iterator[Iterate]:
    """Yield the images (x, z, u) after each step of

        x = H_sigma(z - u)                                  the denoiser
        z = argmin_z |A z - y|^2 + mu/2 |z - (x + u)|^2     the data step
        u = u + x - z                                       the dual update

    Args:
        y: the measurements.
        op: has `prox_l2(v, y, gamma)` = argmin_z gamma/2 |A z - y|^2 + 1/2 |z - v|^2, which is the
            data step at gamma = 2/mu. `restore` passes a `DataFidelity`, which weights that norm.
            Or it has only `A` and `A_adjoint`, and conjugate gradients (CG) solve the step.
        denoiser: H, called as denoiser(image, sigma).
        schedule: (sigma, mu) for each step.
        start, dual: the initial z and u. u is zero by default.
    """
    prox_l2 = get_prox(op, start, y)
    z, u = start, torch.zeros_like(start) if dual is None else dual
    for sigma, mu in schedule:
        if not isinstance(mu, Tensor):  # reading a learned mu would block a GPU
            check_positive("mu", mu)
        x = apply_denoiser(denoiser, z - u, sigma)
        z = prox_l2(x + u, y, 2 / mu)
        u = u + x - z
        yield Iterate(x, z, u, (sigma, mu))


def log_schedule(
    first: float, last: float, steps: int, noise: float, weight: float = 1.0
) -> list[tuple[float, float]]:
    """Return `steps` pairs (sigma, mu), with sigma decaying geometrically from `first` to `last`.

    mu = 2 weight (noise / sigma)^2 makes the data step the posterior mean of an image known to
    within sigma, if the measurements' standard deviation is `noise`.
    A larger `weight` smooths more.

    >>> [(round(sigma, 2), round(mu, 2)) for sigma, mu in log_schedule(0.2, 0.05, 3, noise=0.1)]
    [(0.2, 0.5), (0.1, 2.0), (0.05, 8.0)]
    """
    check_positive("first", first)
    check_positive("last", last)
    noise = noise or 1e-4 * last  # mu = 0 would leave the null-space component undefined
    sigmas = np.geomspace(first, last, steps).tolist()
    return [(sigma, 2 * weight * (noise / sigma) ** 2) for sigma in sigmas]


def solve_pnp(problem: Problem, denoiser: Denoiser, settings: Settings) -> Solution:
    """Restore `problem` with any denoiser, by the default schedule and wrappers."""
    schedule = build_schedule(problem, settings, getattr(denoiser, "accepts_any_sigma", False))
    wrapped = wrap_denoiser(denoiser, problem, settings)
    # The wrappers give each iterate other errors, so those at the last sigma are averaged.
    constant_steps = int(settings.constant_fraction * len(schedule))
    average_count = max(1, constant_steps) if settings.average else 1
    return replace(run_admm(problem, wrapped, schedule, settings, average_count), denoiser=denoiser)


def build_schedule(
    problem: Problem, settings: Settings, accepts_any_sigma: bool = False
) -> list[tuple[float, float]]:
    """Return (sigma, mu) for each of 20 steps. sigma decays, and is constant for the last third.

    A large sigma fills in what A does not measure, and a small one keeps detail. It goes from
    `first` = 3.9 to `last` = 0.88 times the Wiener estimate's error, so a harder problem gets a
    stronger denoiser.
    """
    first, last = settings.strength.first, settings.strength.last
    constant_steps = int(settings.constant_fraction * settings.admm_steps)
    decay_steps = settings.admm_steps - constant_steps
    # To fill the latent image's margin sooner, deblurring starts as high as 25 (this setting is 0
    # for other tasks), provided that sigma then decays by a ratio of at most 1.35 per step.
    if accepts_any_sigma and settings.first_sigma_to_deblur > first:
        required_steps = math.log(settings.first_sigma_to_deblur / last, settings.max_sigma_decay)
        first = max(first, last * settings.max_sigma_decay ** min(decay_steps - 1, required_steps))
    error, noise_std = problem.statistics.error, problem.fidelity.sigma
    decay = log_schedule(
        first * error, last * error, decay_steps, noise_std, settings.strength.weight
    )
    return decay + decay[-1:] * constant_steps


def wrap_denoiser(denoiser: Denoiser, problem: Problem, settings: Settings) -> Denoiser:
    """Add three refinements that need no training. They count calls, so use the result once."""
    # 1. Cycle spinning: v - T^-1 (T v - H(T v, sigma)), where T is another shift and flip at each
    # step. T also downsamples, to widen H's receptive field, if A keeps 1 pixel in 3 or fewer.
    if settings.views:
        factors = np.geomspace(settings.view_downsampling, 1, settings.view_scales).tolist()
        denoiser = apply_cycle_spinning(denoiser, factors)
    # 2. In the last 12 steps, blend in NL-Ridge, which replaces each patch of v by a combination
    # of similar patches. A ridge regression on H's output gives the coefficients.
    first_call = settings.admm_steps - settings.regression_steps
    matching = BlockMatching(settings.group_size, settings.group_stride, settings.search_size)
    refined = apply_nl_ridge(
        denoiser, first_call, settings.regression_weight, settings.patch_sizes, matching
    )
    # 3. Clamp to the image's range, which is usually [0, 1].
    return (lambda v, sigma: refined(v, sigma).clamp(*problem.limits)) if settings.clip else refined


@torch.no_grad()
def run_admm(
    problem: Problem,
    denoiser: Denoiser,
    schedule: Sequence[tuple[float, float]],
    settings: Settings,
    average_count: int = 1,
) -> Solution:
    """Run `admm` from `problem.start`, and return the mean of the last `average_count` outputs."""
    atol = settings.cg_atol * problem.statistics.std
    fidelity = problem.fidelity.with_tolerance(atol, settings.cg_rtol, settings.cg_steps)
    steps = track_progress(schedule, "restoring")
    iterates = admm(problem.y, fidelity, denoiser, steps, problem.start)
    total, history = torch.zeros_like(problem.start), []
    for iterate, step in with_residuals(iterates, schedule, problem.start):
        history.append(step)
        if len(history) > len(schedule) - average_count:
            total += select_output(problem, iterate, settings)
    return Solution(total / average_count, denoiser, history, fidelity.converged)


def select_output(problem: Problem, iterate: Variables, settings: Settings) -> Tensor:
    """Return z, which fits y, if y is nearly free of noise. Otherwise return the denoised x."""
    is_noise_free = problem.fidelity.sigma < settings.noise_free_ratio * problem.statistics.std
    return iterate.z if is_noise_free else iterate.x
