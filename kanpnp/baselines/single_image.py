"""Other networks trained on the one observation.

"inr" and the Noise2Self priors have the paper's sizes and steps, and compare with `prior="paper"`.
"mlp" and the other bases change one part of the default, and compare with `prior="kan"`.
"""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kanpnp.baselines.networks import FFDNet, Sine, UNet, build_mlp, seed_initialisation
from kanpnp.baselines.paper import (
    PAPER_NOISE,
    PAPER_STEPS,
    PatchDenoiser,
    run_adam,
    solve_as_in_paper,
    train_as_in_paper,
)
from kanpnp.denoisers.base import Prior
from kanpnp.optim.admm import solve_pnp
from kanpnp.optim.problem import Problem, Solver
from kanpnp.settings import Settings
from kanpnp.training.sampling import sample_crops
from kanpnp.training.train import (
    build_kan_denoiser,
    compute_rate_factor,
    make_kan_solver,
    train_denoiser,
)

SPACING = 2  # between the masked pixels
CROP_SIZE = 32


def make_inr_solver(problem: Problem, settings: Settings, generator: torch.Generator) -> Solver:
    """Two hidden layers of 64 sines. The input is the 3 x 3 patch that the paper's KAN gets:
    a network of pixel coordinates would ignore the image that it is asked to denoise."""
    denoiser = PatchDenoiser(problem.channels, generator)
    with seed_initialisation(generator):
        denoiser.network = build_mlp([9 * problem.channels, 64, 64, problem.channels], Sine)
    return train_as_in_paper(problem, denoiser, settings, generator)


def make_n2s_unet_solver(
    problem: Problem, settings: Settings, generator: torch.Generator
) -> Solver:
    """A U-Net, trained by Noise2Self."""
    with seed_initialisation(generator):
        network = UNet(problem.channels, problem.channels, maps=32, levels=4)
    return train_noise2self(problem, network, 0.01, settings, generator)


def make_n2s_ffdnet_solver(
    problem: Problem, settings: Settings, generator: torch.Generator
) -> Solver:
    """With no skip connections it learns nothing in 100 steps at the paper's rate of 0.01. So its
    inner layers start close to the identity, and the rate is a tenth of that."""
    with seed_initialisation(generator), torch.no_grad():
        network = FFDNet(problem.channels, hidden=8, maps=64)
        first, *inner, _ = (layer for layer in network.model if isinstance(layer, nn.Conv2d))
        nn.init.kaiming_normal_(first.weight)
        for layer in inner:
            jitter = 0.1 * nn.init.kaiming_normal_(layer.weight)
            nn.init.dirac_(layer.weight).add_(jitter)
    return train_noise2self(problem, network, 0.001, settings, generator)


def train_noise2self(
    problem: Problem,
    network: nn.Module,
    rate: float,
    settings: Settings,
    generator: torch.Generator,
) -> Solver:
    """Batson and Royer 2019: learn to predict masked pixels of a noisy image from the rest."""
    denoiser = Residual(network, problem.channels).to(problem.start)
    crops = sample_crops([problem.observed_image], 8, generator, CROP_SIZE)

    def compute_loss() -> Tensor:
        clean, noise = next(crops)
        noisy = clean + PAPER_NOISE * noise
        top, left = torch.randint(SPACING, (2,), generator=generator).tolist()
        masked, _ = mask_pixels(noisy, top, left)
        error = denoiser(masked, PAPER_NOISE) - noisy
        return error[..., top::SPACING, left::SPACING].square().mean()

    rates = [rate * compute_rate_factor(step, PAPER_STEPS) for step in range(PAPER_STEPS)]
    run_adam(denoiser, compute_loss, rates)
    return partial(solve_as_in_paper, denoiser=denoiser, settings=settings)


def mask_pixels(x: Tensor, top: int, left: int) -> tuple[Tensor, Tensor]:
    """Replace a lattice of pixels by the mean of their neighbours. Return its mask too."""
    mask = torch.zeros(x.shape[-2:], dtype=torch.bool, device=x.device)
    mask[top::SPACING, left::SPACING] = True
    visible = (~mask).to(x)[None]
    neighbours = F.avg_pool2d(x * visible, 3, 1, 1) / F.avg_pool2d(visible, 3, 1, 1)
    return torch.where(mask, neighbours, x), mask


class Residual(Prior):
    """The 3 x 3 mean of x plus a network's correction, for the one noise level of its training.

    100 steps are too few for a deep network to learn the identity, so it predicts only a
    residual. Adding that to x itself would pass the noise of every pixel that is not masked.
    """

    def __init__(self, network: nn.Module, channels: int) -> None:
        super().__init__(channels)
        self.network = network
        *_, last = (layer for layer in network.modules() if isinstance(layer, nn.Conv2d))
        for weights in last.parameters():
            nn.init.zeros_(weights)

    def denoise(self, x: Tensor, sigma: Tensor) -> Tensor:
        mean = F.avg_pool2d(x, 3, 1, 1, count_include_pad=False)
        return mean + self.network(x - 0.5, PAPER_NOISE)


def make_mlp_solver(problem: Problem, settings: Settings, generator: torch.Generator) -> Solver:
    """The default method, with an MLP of as many weights in place of the KAN."""
    denoiser = build_kan_denoiser(
        problem.channels, replace(settings, degree=1, basis="bspline"), generator
    )
    width, weight_count = (
        len(denoiser.filters),
        sum(w.numel() for w in denoiser.network.parameters()),
    )
    hidden = 4 * round((weight_count - width) / (2 * width + 1) / 4)  # in four tied blocks
    with seed_initialisation(generator):
        network = build_mlp([width, hidden, width], nn.ReLU)
    denoiser.set_network(network, network[-1])
    train_denoiser(denoiser, problem, settings, generator)
    return partial(solve_pnp, denoiser=denoiser, settings=settings)


def make_basis_solver(
    problem: Problem, settings: Settings, generator: torch.Generator, basis: str
) -> Solver:
    """The default method, with another of the KAN's bases."""
    return make_kan_solver(problem, replace(settings, basis=basis), generator)
