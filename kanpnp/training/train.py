"""Self-supervised training of the denoiser, on the one observation.

There is no clean image. But downsampling an estimate removes most of its noise and blur, and keeps
the statistics of its edges and textures. So downsampled copies serve as the clean training images.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from kanpnp.denoisers.base import Denoiser, LocalDenoiser
from kanpnp.denoisers.equivariance import symmetrise_weights
from kanpnp.denoisers.kan_denoiser import ARCHITECTURE_FIELDS, KANDenoiser
from kanpnp.optim.admm import solve_pnp
from kanpnp.optim.problem import Problem, Solver
from kanpnp.settings import Settings
from kanpnp.training.cuda_graphs import capture_cuda_graph
from kanpnp.training.sampling import Batch, collect_admm_samples, sample_crops, shuffle_batches
from kanpnp.utils.filters import downsample
from kanpnp.utils.progress import track_progress


def make_kan_solver(problem: Problem, settings: Settings, generator: torch.Generator) -> Solver:
    """Train a new KAN denoiser on `problem`, and return plug-and-play ADMM with it."""
    denoiser = build_kan_denoiser(problem.channels, settings, generator)
    train_denoiser(denoiser, problem, settings, generator)
    return partial(solve_pnp, denoiser=denoiser, settings=settings)


def build_kan_denoiser(
    channels: int, settings: Settings, generator: torch.Generator
) -> KANDenoiser:
    """Return an untrained denoiser, with the architecture that `settings` gives."""
    architecture = {name: getattr(settings, name) for name in ARCHITECTURE_FIELDS}
    return KANDenoiser(channels, **architecture, generator=generator)


def train_denoiser(
    denoiser: LocalDenoiser, problem: Problem, settings: Settings, generator: torch.Generator
) -> None:
    """Train for 150 steps on the Wiener estimate, and then for 550 on a restoration by `denoiser`.

    `settings.rounds` holds those step counts. The "shrinks" are downsampling factors, 1.25 to 3.
    """
    denoiser.to(problem.start)
    first_steps, *later_steps = settings.rounds
    images = make_training_images(problem, problem.start, settings.first_shrinks)
    fit_denoiser(
        denoiser, generate_batches(problem, images, settings, generator), first_steps, settings
    )

    short_run = replace(settings, admm_steps=settings.early_admm_steps, regression_steps=0)
    for steps in later_steps:
        estimate = solve_pnp(problem, denoiser, short_run).image
        images = make_training_images(problem, estimate, settings.later_shrinks)
        batches = generate_batches(problem, images, settings, generator, denoiser)
        fit_denoiser(denoiser, batches, steps, settings)


def make_training_images(
    problem: Problem, estimate: Tensor, factors: Sequence[float]
) -> list[Tensor]:
    """Crop the margin off the latent image `estimate`, and downsample it by each of `factors`."""
    return [downsample(problem.fidelity.op.crop(estimate), factor) for factor in factors]


def generate_batches(
    problem: Problem,
    images: Sequence[Tensor],
    settings: Settings,
    generator: torch.Generator,
    denoiser: Denoiser | None = None,
) -> Iterator[Batch]:
    """Yield batches of (input v, sigma, target), without end.

    Of every 80 crops, each gets Gaussian noise of another sigma, from `strength.least` = 0.59 to
    `strength.first` = 3.9 times the Wiener estimate's error. The target is the crop itself.

    In ADMM, the error in v is not Gaussian: it is mostly the detail that A loses. So with
    `settings.rehearse` (for demosaicing and 2x upscaling), 8 more crops are measured through A and
    restored by 10 steps of ADMM with the current `denoiser`. Each step gives one more pair per
    crop: v is z - u, and the target is the crop, less the error that the data step will correct.
    """
    count, strength = max(settings.noisy_crops, settings.batch), settings.strength
    levels = np.geomspace(strength.least, strength.first, count) * problem.statistics.error
    sigma = problem.start.new_tensor(levels).view(-1, *[1] * (problem.start.ndim - 1))
    crops = sample_crops(images, count + settings.simulated_crops, generator, settings.crop_size)
    for clean, unit_noise in crops:
        pairs = [Batch(clean[:count] + sigma * unit_noise[:count], sigma, clean[:count])]
        if denoiser is not None and settings.rehearse:
            pairs += collect_admm_samples(
                problem, denoiser, clean[count:], unit_noise[count:], settings
            )
        yield from shuffle_batches(pairs, settings.batch, generator)


def fit_denoiser(
    denoiser: LocalDenoiser, batches: Iterator[Batch], steps: int, settings: Settings
) -> None:
    """Minimise the denoising loss by `steps` steps of the optimiser, on 4 crops of 32 x 32 each.

    It is Muon: momentum SGD that sets the singular values of each matrix's update to about 1.
    """
    first_batch = next(batches)
    max_sigma = first_batch.sigma.max()
    factors = (compute_rate_factor(step, steps, settings.warmup_fraction) for step in range(steps))
    rates = max_sigma.new_tensor([settings.rate * factor for factor in factors])
    optimiser = settings.optimiser(denoiser.parameters())
    optimiser.momentum = settings.momentum

    def compute_loss(v: Tensor, sigma: Tensor, target: Tensor) -> Tensor:
        # The squared error grows about like sigma (not sigma^2), so this weights levels alike.
        return (compute_error(denoiser, v, sigma, target).square() / (sigma * max_sigma)).mean()

    def update_weights(v: Tensor, sigma: Tensor, target: Tensor, rate: Tensor) -> None:
        gradients = torch.autograd.grad(compute_loss(v, sigma, target), optimiser.weights)
        # Tied weights: averaging the gradient over four rotations preserves rotation equivariance.
        optimiser.step(map(symmetrise_weights, gradients) if settings.tied else gradients, rate)

    initial_loss = compute_loss(*first_batch).item()
    # On a GPU, `update` replays a recording of `update_weights`. On a CPU, it is that function.
    with capture_cuda_graph(update_weights, max_sigma.device) as update:
        for step in track_progress(range(steps), "training"):
            update(*next(batches), rates[step])
    if not compute_loss(*first_batch) < 2 * initial_loss + 1:
        raise FloatingPointError("training diverged; try another seed, or a lower Settings.rate")


def compute_error(denoiser: LocalDenoiser, v: Tensor, sigma: Tensor, target: Tensor) -> Tensor:
    """Return H(v, sigma) - target, without the margin of the crops."""
    m = denoiser.margin
    return denoiser.denoise_valid(v, sigma) - target[..., m:-m, m:-m]


def compute_rate_factor(step: int, steps: int, warmup_fraction: float = 0.1) -> float:
    """Return the learning rate over its peak: a linear warm-up to 1, then a linear decay to 0."""
    progress = (step + 0.5) / steps
    return min(progress / warmup_fraction, (1 - progress) / (1 - warmup_fraction))
