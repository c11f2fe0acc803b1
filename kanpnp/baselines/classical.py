"""Denoisers that need no training: total variation (TV) and BM3D."""

from dataclasses import replace
from functools import partial
from types import ModuleType

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from kanpnp.optim.admm import log_schedule, run_admm, solve_pnp, wrap_denoiser
from kanpnp.optim.problem import Problem, Solution, Solver
from kanpnp.optim.wiener import start_from_wiener
from kanpnp.settings import Settings
from kanpnp.utils.colour import from_opponent, make_opponent_factors, to_opponent

CHROMA_WEIGHT = 2.0  # a chrominance gradient costs more than a luminance gradient
TV_STRENGTH = 0.5


def denoise_tv(v: Tensor, sigma: float, steps: int = 12) -> Tensor:
    """Return argmin_x |x - v|^2 / 2 + TV_STRENGTH sigma TV(x), for N x C x H x W images.

    It takes `steps` steps of accelerated projected gradient on the dual. TV is vectorial, so the
    channels share their edges. scikit-image's treats them separately, and demosaics poorly.
    """
    weights = make_opponent_factors(1.0, CHROMA_WEIGHT, v)
    noisy = to_opponent(v)

    def to_primal(dual: Tensor) -> Tensor:
        down, right = F.pad(dual[0], (0, 0, 1, 0)), F.pad(dual[1], (1, 0))
        return noisy + weights * (down.diff(dim=-2) + right.diff(dim=-1))

    dual = extrapolated = noisy.new_zeros(2, *noisy.shape)
    for step in range(steps):
        x = to_primal(extrapolated) * (weights / (8 * weights.max() ** 2))
        gradient = F.pad(x.diff(dim=-2), (0, 0, 0, 1)), F.pad(x.diff(dim=-1), (0, 1))
        ascent = extrapolated + torch.stack(gradient)
        length = ascent.square().sum((0, 2), keepdim=True).sqrt()
        previous, dual = dual, ascent / (length / (TV_STRENGTH * sigma)).clamp(min=1)
        extrapolated = dual.lerp(previous, -step / (step + 3))
    return from_opponent(to_primal(dual))


def denoise_bm3d(v: Tensor, sigma: float) -> Tensor:
    """Denoise N x C x H x W by BM3D (Dabov et al. 2007), from its authors' package."""
    package = _import_bm3d()
    denoise = package.bm3d_rgb if v.shape[1] == 3 else package.bm3d
    profile = package.BM3DProfile()
    profile.nf = 0  # skip the variance tables for correlated noise: 2 s a call, and ours is white
    arrays = (image.permute(1, 2, 0).squeeze(2).cpu().numpy() for image in v)
    denoised = np.stack([np.atleast_3d(denoise(array, sigma, profile)) for array in arrays])
    return torch.from_numpy(denoised).permute(0, 3, 1, 2).to(v)


def _import_bm3d() -> ModuleType:
    try:
        import bm3d
    except ImportError as error:
        raise ImportError(
            'prior "bm3d" needs `pip install bm3d`, whose licence allows non-commercial use only'
        ) from error
    return bm3d


def make_tv_solver(problem: Problem, settings: Settings, generator: torch.Generator) -> Solver:
    """The solver factory of `prior="tv"`."""
    return partial(solve_pnp, denoiser=denoise_tv, settings=settings)


def make_bm3d_solver(
    problem: Problem, settings: Settings, generator: torch.Generator, steps: int = 8
) -> Solver:
    """The solver factory of `prior="bm3d"`. Each step takes seconds, so it has few of them."""
    _import_bm3d()
    settings, sigma = replace(settings, admm_steps=steps), problem.fidelity.sigma
    last = max(0.2 * problem.statistics.std, sigma)
    first = (5 if settings.first_sigma_to_deblur else 2.5) * last
    schedule = log_schedule(first, last, steps, sigma, weight=1.3)

    def solve(tile: Problem) -> Solution:
        denoiser = wrap_denoiser(denoise_bm3d, tile, settings)
        solution = run_admm(start_from_wiener(tile, settings), denoiser, schedule, settings)
        return replace(solution, denoiser=denoise_bm3d)

    return solve
