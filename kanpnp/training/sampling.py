"""Training data: random crops, and pairs that are collected from simulated runs of ADMM."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from kanpnp.denoisers.base import Denoiser
from kanpnp.denoisers.cycle_spinning import get_transform
from kanpnp.operators.fidelity import build_fidelity
from kanpnp.optim.admm import admm, build_schedule, select_output, wrap_denoiser
from kanpnp.optim.problem import Problem
from kanpnp.optim.wiener import start_from_wiener
from kanpnp.settings import Settings
from kanpnp.utils.filters import apply_dihedral_transform
from kanpnp.utils.padding import pad_symmetric

BUFFER_SIZE = 384  # crops that are extracted at once, so that a GPU seldom waits for the host


class Batch(NamedTuple):
    """H(v, sigma) should equal `target`. sigma is N x 1 x 1 x 1."""

    v: Tensor
    sigma: Tensor
    target: Tensor


def sample_crops(
    images: Sequence[Tensor], batch_size: int, generator: torch.Generator, size: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield without end `batch_size` x C x `size` x `size` crops, and white noise of that shape.

    The crops come equally from each of `images`, in all 8 orientations.
    """
    windows = []
    for image in images:
        bottom, right = (max(0, size - length) for length in image.shape[-2:])
        padded = pad_symmetric(image, 0, bottom, 0, right)
        windows.append(padded.unfold(2, size, 1).unfold(3, size, 1).movedim(1, 3))
    sources = list(product(windows, range(8)))
    count = math.ceil(max(BUFFER_SIZE, batch_size) / len(sources))
    while True:
        draws = [
            torch.randint(length, [count], generator=generator)
            for window, _ in sources
            for length in window.shape[:3]
        ]
        indices = torch.stack(draws).to(images[0].device).split(3)  # in one transfer
        buffer = [
            apply_dihedral_transform(window[tuple(index)], orientation)
            for (window, orientation), index in zip(sources, indices, strict=True)
        ]
        crops = torch.cat(buffer)[torch.randperm(len(buffer) * count, generator=generator)]
        noise = torch.randn(crops.shape, generator=generator).to(crops)
        for end in range(batch_size, len(crops) + 1, batch_size):
            yield crops[end - batch_size : end], noise[end - batch_size : end]


def shuffle_batches(
    batches: Sequence[Batch], batch_size: int, generator: torch.Generator
) -> Iterator[Batch]:
    """Regroup the pairs at random into batches of `batch_size`, and drop the remainder."""
    v, sigma, target = map(torch.cat, zip(*batches, strict=True))
    order = torch.randperm(len(v), generator=generator)[: len(v) - len(v) % batch_size].to(v.device)
    return map(Batch, *(tensor[order].split(batch_size) for tensor in (v, sigma, target)))


@torch.no_grad()
def collect_admm_samples(
    problem: Problem, denoiser: Denoiser, clean: Tensor, white_noise: Tensor, settings: Settings
) -> list[Batch]:
    """Simulate y = A(`clean`) + noise, run ADMM, and return one batch for each step.

    The input is z - u from the previous step. The target corrects the denoiser's output x by the
    error of the step's output (x or z), so it omits what the data step corrects anyway:

        target = x - (output - clean).

    `clean` and `white_noise` are N x C x H x W.
    """
    op, noise = problem.crop_operator, problem.fidelity.noise
    y = op.A(clean)
    y += noise.correlate(white_noise[*map(slice, y.shape)])
    fidelity = build_fidelity(op, y, noise)
    simulation = replace(problem, y=y, fidelity=fidelity, start=op.interpolate(y))
    simulation = start_from_wiener(simulation, settings, settings.initial_steps)

    settings = replace(settings, admm_steps=settings.simulated_steps, regression_steps=0)
    schedule, v, batches = build_schedule(simulation, settings), simulation.start, []
    iterates = admm(y, fidelity, wrap_denoiser(denoiser, simulation, settings), schedule, v)
    for index, ((sigma, _), iterate) in enumerate(zip(schedule, iterates, strict=True)):
        pair = torch.stack([v, iterate.x + clean - select_output(simulation, iterate, settings)])
        shift, flipped_axes = get_transform(index)  # as cycle spinning moves the sampling grid
        v, target = pair.roll(shift, (-2, -1)).flip(flipped_axes)
        batches.append(Batch(v, v.new_full((len(v), 1, 1, 1), sigma), target))
        v = iterate.z - iterate.u
    return batches
