"""The deep image prior (Ulyanov et al. 2018) as a denoiser.

A convolutional network that turns fixed noise into an image fits structure sooner than noise.
To denoise v, we move its output a few steps towards v and average the two. The weights are kept
between ADMM steps.
"""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from kanpnp.baselines.networks import UNet, seed_initialisation
from kanpnp.denoisers.base import Denoiser, Prior
from kanpnp.optim.admm import solve_pnp
from kanpnp.optim.problem import Problem, Solution, Solver
from kanpnp.settings import Settings
from kanpnp.utils.filters import resize
from kanpnp.utils.torch_state import enable_autograd, use_default_device

INPUT_CHANNELS, FEATURE_MAPS = 8, 16
CORRELATION_LENGTH = 4  # of the input noise, in pixels
LEARNING_RATE = 0.003
FIRST_FIT_STEPS = 100  # the error of an unfitted first output would accumulate in u
LATER_FIT_STEPS = 2


def make_dip_solver(
    problem: Problem, settings: Settings, generator: torch.Generator, steps: int = 100
) -> Solver:
    """The solver factory of `prior="dip"`, with `steps` steps of ADMM."""
    prior = DeepImagePrior(problem.channels, steps, generator.initial_seed())
    return partial(prior.solve, settings=settings)


class DeepImagePrior(Prior):
    """It trains during ADMM, so each image or tile gets a network of its own."""

    def __init__(self, channels: int, steps: int, seed: int) -> None:
        super().__init__(channels)
        self.steps, self.seed = steps, seed

    def denoise(self, x: Tensor, sigma: Tensor) -> Tensor:
        return self._make_denoiser(x)(x.detach(), 0.0)

    def solve(self, problem: Problem, settings: Settings) -> Solution:
        # The network represents the image in one position, which rules out cycle spinning.
        settings = replace(settings, admm_steps=self.steps, views=False)
        return replace(
            solve_pnp(problem, self._make_denoiser(problem.start), settings), denoiser=self
        )

    def _make_denoiser(self, like: Tensor) -> Denoiser:
        generator, size = torch.Generator().manual_seed(self.seed), like.shape[-2:]
        with use_default_device("cpu"), seed_initialisation(generator):
            network = UNet(INPUT_CHANNELS, like.shape[1], FEATURE_MAPS, normalise=True).to(like)
            # Smooth noise: white noise would leak into the detail that y cannot correct.
            coarse = [length // CORRELATION_LENGTH + 2 for length in size]
            code = resize(
                torch.randn(len(like), INPUT_CHANNELS, *coarse, generator=generator).to(like), size
            )
        optimiser = torch.optim.Adam(network.parameters(), LEARNING_RATE)

        @enable_autograd()
        def denoise(v: Tensor, sigma: float) -> Tensor:
            for _ in range(LATER_FIT_STEPS if optimiser.state else FIRST_FIT_STEPS):
                optimiser.zero_grad()
                (network(code) - v).square().mean().backward()
                optimiser.step()
            # The network lags behind v. If H ignored v, u would accumulate that lag and diverge.
            return v.lerp(network(code).detach(), 0.5)

        return denoise
