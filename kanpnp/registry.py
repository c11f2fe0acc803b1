"""The solver factory for each value of `prior=`."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from kanpnp.baselines import classical, deep_image_prior, paper, pretrained, single_image
from kanpnp.denoisers.base import Denoiser, Prior, apply_denoiser
from kanpnp.io.priors import load_prior
from kanpnp.lipschitz.certified_training import make_certified_solver
from kanpnp.optim.admm import solve_pnp
from kanpnp.optim.problem import Problem, Solution, Solver, SolverFactory
from kanpnp.optim.wiener import make_wiener_solver
from kanpnp.settings import Settings
from kanpnp.training.train import make_kan_solver
from kanpnp.utils.devices import choose_device
from kanpnp.utils.torch_state import use_caller_state
from kanpnp.utils.validation import check_choice

PRIOR_REGISTRY: dict[str, Callable[..., Solver]] = {
    "kan": make_kan_solver,
    "paper": paper.make_paper_solver,
    "certified": make_certified_solver,
    "none": make_wiener_solver,
    "tv": classical.make_tv_solver,
    "bm3d": classical.make_bm3d_solver,
    "dip": deep_image_prior.make_dip_solver,
    "inr": single_image.make_inr_solver,
    "n2s-unet": single_image.make_n2s_unet_solver,
    "n2s-ffdnet": single_image.make_n2s_ffdnet_solver,
    "mlp": single_image.make_mlp_solver,
    "kan-fourier": partial(single_image.make_basis_solver, basis="fourier"),
    "kan-symbolic": partial(single_image.make_basis_solver, basis="symbolic"),
    "ffdnet": pretrained.make_ffdnet_solver,
    "drunet": pretrained.make_drunet_solver,
}


class PriorChoice(NamedTuple):
    make_solver: SolverFactory
    device: torch.device
    accepts_grey: bool = True


def choose_prior(
    prior: str | Denoiser, device: str | torch.device | None, y: object
) -> PriorChoice:
    """Resolve `restore`'s `prior` and `device`: a name, a file, a `Prior` or a user's denoiser."""
    if isinstance(prior, Prior):
        return PriorChoice(partial(_make_trained_solver, prior=prior), choose_device(device))
    if callable(prior):  # it cannot be moved, and may accept only y's channel count
        like = next(prior.parameters(), y) if isinstance(prior, nn.Module) else y
        device = choose_device(device or getattr(like, "device", None))
        return PriorChoice(partial(_make_user_solver, denoiser=prior), device, accepts_grey=False)
    if str(prior).endswith(".npz"):
        return choose_prior(load_prior(prior), device, y)
    return PriorChoice(_parse_prior_name(str(prior)), choose_device(device))


def _parse_prior_name(prior: str) -> SolverFactory:
    """Accept a key of the registry, "bm3d:STEPS", "dip:STEPS", "ffdnet:FILE" or "drunet:FILE"."""
    name, _, option = prior.partition(":")
    check_choice("prior", name, PRIOR_REGISTRY)
    if option and name in ("ffdnet", "drunet"):
        return partial(PRIOR_REGISTRY[name], weights=option)
    if option.isdecimal() and int(option) > 0 and name in ("bm3d", "dip"):
        return partial(PRIOR_REGISTRY[name], steps=int(option))
    if name != prior:
        raise ValueError(f"prior {name} does not take the option {option!r}")
    return PRIOR_REGISTRY[name]


def _make_trained_solver(
    problem: Problem, settings: Settings, _: torch.Generator, prior: Prior
) -> Solver:
    if any(weights.device != problem.start.device for weights in prior.parameters()):
        prior = copy.deepcopy(prior).to(problem.start.device)  # the caller's module is not moved
    # The certified prior and the deep image prior have solvers of their own.
    return partial(getattr(prior, "solve", partial(solve_pnp, denoiser=prior)), settings=settings)


def _make_user_solver(
    problem: Problem, settings: Settings, _: torch.Generator, denoiser: Denoiser
) -> Solver:
    def denoise(v: Tensor, sigma: float) -> Tensor:
        with use_caller_state():
            return apply_denoiser(denoiser, v, sigma)

    def solve(tile: Problem) -> Solution:
        return replace(solve_pnp(tile, denoise, settings), denoiser=denoiser)

    return solve
