"""The paper's method, read literally. Its budget is fixed: 100 Adam steps and 5 of ADMM.

The paper does not say what the network is given. Here it is a patch. Notebook 09 also tries the
other reading, pixel coordinates, which does worse.
"""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kanpnp.denoisers.base import Denoiser, LocalDenoiser
from kanpnp.denoisers.fast_ops import apply_per_pixel
from kanpnp.denoisers.kan import KAN
from kanpnp.optim.admm import log_schedule, run_admm
from kanpnp.optim.problem import Problem, Solution, Solver
from kanpnp.optim.wiener import start_from_wiener
from kanpnp.settings import Settings
from kanpnp.training.sampling import sample_crops
from kanpnp.training.train import compute_error
from kanpnp.utils.progress import track_progress

PAPER_STEPS, PAPER_NOISE = 100, 0.1


class PatchDenoiser(LocalDenoiser):
    """A KAN with hidden widths 128, 32, 16 and grid 5 maps each 3 x 3 patch to its centre pixel.
    It is trained at one noise level and ignores sigma."""

    margin = 1

    def __init__(self, channels: int = 3, generator: torch.Generator | None = None) -> None:
        super().__init__(channels)
        widths = [9 * channels, 128, 32, 16, channels]
        self.network: nn.Module = KAN(widths, grid=5, generator=generator)

    def denoise_valid(self, v: Tensor, sigma: Tensor) -> Tensor:
        patches = F.unfold(v, 3).unflatten(2, (v.shape[-2] - 2, v.shape[-1] - 2))
        return apply_per_pixel(self.network, patches)


def make_paper_solver(problem: Problem, settings: Settings, generator: torch.Generator) -> Solver:
    """The solver factory of `prior="paper"`."""
    denoiser = PatchDenoiser(problem.channels, generator)
    return train_as_in_paper(problem, denoiser, settings, generator)


def train_as_in_paper(
    problem: Problem, denoiser: PatchDenoiser, settings: Settings, generator: torch.Generator
) -> Solver:
    """Train `denoiser` to remove noise of 0.1 from the observed image, at a rate of 1e-3."""
    image = problem.observed_image  # "directly on the observed image itself", says the paper
    crops, sigma = sample_crops([image], 64, generator, size=10), image.new_tensor(PAPER_NOISE)

    def compute_loss() -> Tensor:
        clean, noise = next(crops)
        return compute_error(denoiser, clean + sigma * noise, sigma, clean).square().mean()

    run_adam(denoiser.to(image), compute_loss, rates=[1e-3] * PAPER_STEPS)
    return partial(solve_as_in_paper, denoiser=denoiser, settings=settings)


def run_adam(
    network: nn.Module, compute_loss: Callable[[], Tensor], rates: Sequence[float]
) -> None:
    """Take one Adam step at each learning rate, as the paper does for every network."""
    optimiser = torch.optim.Adam(network.parameters())
    for rate in track_progress(rates, "training"):
        optimiser.param_groups[0]["lr"] = rate
        optimiser.zero_grad()
        compute_loss().backward()
        optimiser.step()


def solve_as_in_paper(problem: Problem, denoiser: Denoiser, settings: Settings) -> Solution:
    """Run five steps, with the default weight of the Delta-Prox toolbox, which the paper used."""
    schedule = log_schedule(35 / 255, 30 / 255, 5, problem.fidelity.sigma, weight=0.23)
    return run_admm(start_from_wiener(problem, settings), denoiser, schedule, settings)
