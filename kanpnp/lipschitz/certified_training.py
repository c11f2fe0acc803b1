"""Train a `RidgeDenoiser` for the fixed point of eq. 17."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from kanpnp.lipschitz.certified_denoiser import (
    RidgeDenoiser,
    apply_ridge_denoiser,
    choose_constant_step,
)
from kanpnp.operators.fidelity import build_fidelity
from kanpnp.operators.noise_model import NoiseModel
from kanpnp.optim.admm import admm
from kanpnp.optim.iterates import Iterate
from kanpnp.optim.problem import Problem, Solver
from kanpnp.optim.wiener import solve_wiener
from kanpnp.settings import Settings
from kanpnp.training.cuda_graphs import capture_cuda_graph
from kanpnp.training.sampling import sample_crops
from kanpnp.training.train import compute_rate_factor, make_training_images
from kanpnp.utils.progress import track_progress

BATCH_SIZE = 2
SIMULATION_COUNT = 24  # kept at once, and updated round-robin
UPDATES_PER_SIMULATION = 6  # before new crops replace it
UNROLLED_STEPS = 4  # of ADMM, per update


def make_certified_solver(
    problem: Problem, settings: Settings, generator: torch.Generator
) -> Solver:
    """The solver factory of `prior="certified"`, for which eq. 17 provably converges."""
    denoiser = RidgeDenoiser(problem.channels).to(problem.start)
    estimate = solve_wiener(problem, settings).image
    images = make_training_images(problem, estimate, settings.first_shrinks)
    fit_through_admm(denoiser, problem, images, settings, generator)
    return partial(denoiser.solve, settings=settings)


def fit_through_admm(
    denoiser: RidgeDenoiser,
    problem: Problem,
    images: Sequence[Tensor],
    settings: Settings,
    generator: torch.Generator,
) -> None:
    """Simulate measurements of crops of `images`, and minimise the error of their restoration.

    This is truncated backpropagation: each simulation keeps its z and u between updates, so it
    stays near its fixed point while the weights change.
    """
    op, noise, steps = problem.crop_operator, problem.fidelity.sigma, settings.certified_steps
    sigma, mu = choose_constant_step(problem)
    size = op.period * math.ceil(settings.crop_size / op.period)
    crops = sample_crops(images, BATCH_SIZE, generator, size)
    y_like = problem.start.new_zeros(op.get_output_shape((1, problem.channels, size, size)))
    fidelity = build_fidelity(op, y_like, NoiseModel.from_sigma(noise))

    def advance(y: Tensor, z: Tensor, u: Tensor, count: int, *parameters: Tensor) -> Iterate:
        filters, mixture, unit, weight = parameters
        schedule: Any = [(sigma, mu * weight)] * count  # mu stays a tensor, to be learned
        denoise = partial(apply_ridge_denoiser, filters, mixture, unit)
        *_, last = admm(y, fidelity, denoise, schedule, z, u)
        return last

    @torch.no_grad()
    def start_simulations(count: int) -> list[list[Tensor]]:
        """Return the clean crops, y, z and u of `count` new simulations."""
        clean = torch.cat([next(crops)[0] for _ in range(count)])
        y = fidelity.op.A(clean)
        y += noise * torch.randn(y.shape, generator=generator).to(y)
        z, parameters = op.interpolate(y).to(clean), denoiser.compute_parameters()
        _, z, u = advance(y, z, torch.zeros_like(z), 2 * UNROLLED_STEPS, *parameters)
        batches = (tensor.split(BATCH_SIZE) for tensor in (clean, y, z, u))
        return [[*state] for state in zip(*batches, strict=True)]

    def compute_gradients(
        clean: Tensor, y: Tensor, z: Tensor, u: Tensor, *parameters: Tensor
    ) -> list[Tensor]:
        """Return z and u after the unrolled steps, and the error's gradient in each parameter."""
        parameters = tuple(parameter.detach().requires_grad_() for parameter in parameters)
        _, z, u = advance(y, z, u, UNROLLED_STEPS, *parameters)
        error = (z - clean)[..., 2:-2, 2:-2].norm() / (size * problem.statistics.std)
        return [z.detach(), u.detach(), *torch.autograd.grad(error, parameters)]

    groups = [
        {"params": [weights], "peak": 0.01 if weights is denoiser.filters else 0.05}
        for weights in denoiser.parameters()
    ]
    optimiser = torch.optim.Adam(groups, betas=(0.9, 0.99))
    simulations: dict[int, list[Tensor]] = {}
    with capture_cuda_graph(compute_gradients, y_like.device) as update:
        for step in track_progress(range(steps), "training"):
            epoch, index = divmod(step, SIMULATION_COUNT)
            if index == 0:  # replacements are staggered, so that all ages are present
                expired = [
                    n
                    for n in range(SIMULATION_COUNT)
                    if epoch == 0 or (epoch + n) % UPDATES_PER_SIMULATION == 0
                ]
                simulations.update(zip(expired, start_simulations(len(expired)), strict=True))
            parameters = denoiser.compute_parameters()  # its QR factorisation cannot be captured
            z, u, *gradients = update(*simulations[index], *(p.detach() for p in parameters))
            simulations[index][2:] = z.clone(), u.clone()
            optimiser.zero_grad()
            torch.autograd.backward(parameters, gradients)
            factor = compute_rate_factor(step, steps, settings.warmup_fraction)
            for group in optimiser.param_groups:
                group["lr"] = group["peak"] * factor
            optimiser.step()
