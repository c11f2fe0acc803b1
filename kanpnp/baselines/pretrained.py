"""Denoisers trained on thousands of other images. They are references, not peers."""

import pickle
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from kanpnp.baselines.networks import FFDNet
from kanpnp.denoisers.base import Prior
from kanpnp.optim.admm import solve_pnp
from kanpnp.optim.problem import Problem, Solver
from kanpnp.settings import Settings

LOAD_ERRORS = (pickle.UnpicklingError, EOFError, KeyError, RuntimeError, TypeError)


class Pretrained(Prior):
    """A pretrained network, with frozen weights."""

    def __init__(self, network: torch.nn.Module, channels: int) -> None:
        super().__init__(channels)
        self.network = network.requires_grad_(False)

    def denoise(self, x: Tensor, sigma: Tensor) -> Tensor:
        return self.network(x, sigma.expand(len(x), 1, 1, 1))


def load_ffdnet(path: str | Path) -> FFDNet:
    """Load FFDNet from a weights file in KAIR's layout, such as ffdnet_color.pth."""
    try:
        weights = torch.load(path, map_location="cpu", weights_only=True)
        maps, inputs = weights["model.0.weight"].shape[:2]
        with torch.device("meta"):  # no random weights: they would disturb the global generator
            network = FFDNet((inputs - 1) // 4, len(weights) // 2 - 1, maps)
        network.load_state_dict(weights, assign=True)
    except LOAD_ERRORS as error:
        raise ValueError(f"{path} does not hold FFDNet weights") from error
    return network.eval()


def load_drunet(channels: int, path: str | Path | None = None) -> torch.nn.Module:
    """Load DRUNet (Zhang et al. 2021) through deepinv, which downloads it if `path` is None."""
    try:
        from deepinv.models import DRUNet
    except ImportError as error:
        raise ImportError('prior "drunet" needs `pip install deepinv`') from error
    try:
        with torch.random.fork_rng(devices=[]):
            return DRUNet(channels, channels, pretrained=str(path or "download")).eval()
    except LOAD_ERRORS as error:
        raise ValueError(f"{path} does not hold DRUNet weights for {channels} channels") from error


def make_ffdnet_solver(
    problem: Problem, settings: Settings, generator: torch.Generator, weights: str | None = None
) -> Solver:
    """The solver factory of `prior="ffdnet:FILE"`."""
    if weights is None:
        raise ValueError('prior "ffdnet" needs a weights file: write it as "ffdnet:FILE"')
    network = load_ffdnet(weights)
    denoiser = Pretrained(network, network.channels).to(problem.start)
    return partial(solve_pnp, denoiser=denoiser, settings=settings)


def make_drunet_solver(
    problem: Problem, settings: Settings, generator: torch.Generator, weights: str | None = None
) -> Solver:
    """The solver factory of `prior="drunet"`."""
    network = load_drunet(problem.channels, weights)
    denoiser = Pretrained(network, problem.channels).to(problem.start)
    return partial(solve_pnp, denoiser=denoiser, settings=settings)
