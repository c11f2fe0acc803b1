"""Measure the error rates of kernel selection: python benchmarks/kernel_error_rates.py

Half of the cases use procedural images that the scorer was not trained on, and half use crops of
the sweep's photos. The noise level that is passed on is wrong by a factor of up to 2.
"""

import argparse
from collections import Counter
from collections.abc import Callable

import numpy as np
import sweep
import torch
from numpy.random import Generator
from torch import Tensor

import kanpnp as kp
from kanpnp.estimation.kernel_selection import select_kernel
from kanpnp.operators.convolution import Convolution
from kanpnp.operators.kernels import rescale_kernel
from kanpnp.simulation.distributions import sample_log_uniform
from kanpnp.simulation.images import render_image
from kanpnp.simulation.kernels import sample_kernel, sample_shake
from kanpnp.utils.devices import prime_allocator
from kanpnp.utils.filters import downsample

SIZE, FIRST_SEED = 192, 100_000
type Scenario = Callable[[Generator, Tensor], tuple[Tensor, Convolution]]


def simulate_blur(
    rng: Generator, x: Tensor, alter: Callable[[Tensor], Tensor], is_shake: bool = False
) -> tuple[Tensor, Convolution]:
    """Return x after a random blur, and the operator with the kernel `alter(true kernel)`."""
    kernel = (sample_shake if is_shake else sample_kernel)(rng, rng.uniform(7, 19))
    return kp.Blur(kernel).A(x)[..., 12:-12, 12:-12], kp.Blur(alter(kernel))


SCENARIOS: dict[str, Scenario] = {
    "right kernel": lambda rng, x: simulate_blur(rng, x, lambda k: k),
    "1.5 times too wide": lambda rng, x: simulate_blur(rng, x, lambda k: rescale_kernel(k, 1.5)),
    "rotated shake": lambda rng, x: simulate_blur(rng, x, lambda k: k.flip(0, 1), is_shake=True),
    "no blur": lambda rng, x: (x, kp.Blur(sample_kernel(rng, rng.uniform(7, 19)))),
    "bicubic": lambda rng, x: (downsample(x, 2), kp.SuperResolution(2)),
    "nearest neighbour": lambda rng, x: (x[..., 1::2, 1::2], kp.SuperResolution(2)),
}


def sample_image(rng: Generator, is_photo: bool) -> Tensor:
    """Return a SIZE x SIZE crop of a photo, or a procedural image."""
    if not is_photo:
        return render_image(rng, SIZE)
    photo = sweep.load_sample(str(rng.choice(sweep.IMAGE_NAMES)))
    top, left = (rng.integers(length - SIZE) for length in photo.shape[2:])
    return photo[..., top : top + SIZE, left : left + SIZE]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=400, help="per scenario")
    prime_allocator()
    counts: dict[tuple[str, bool], Counter[str]] = {}
    for seed in range(FIRST_SEED, FIRST_SEED + parser.parse_args().cases):
        torch.manual_seed(seed)
        rng, is_photo = np.random.default_rng(seed), seed % 2 == 0
        x = sample_image(rng, is_photo)
        for name, simulate in SCENARIOS.items():
            clean, op = simulate(rng, x)
            add_noise = [*sweep.NOISE_MODELS.values()][rng.integers(len(sweep.NOISE_MODELS))]
            y = add_noise(clean) if op.scale == 1 else sweep.quantise_8bit(clean)
            sigma = (y - clean).std().item() * sample_log_uniform(rng, 0.5, 2)
            hypothesis = select_kernel(y, op, sigma, white_level=1)
            outcome = "kept" if hypothesis.trust == 1 else "blended"
            outcome = "replaced" if hypothesis.replaces_kernel else outcome
            counts.setdefault((name, is_photo), Counter())[outcome] += 1
    for (name, is_photo), counter in sorted(counts.items()):
        rates = (f"{k} {counter[k] / counter.total():.1%}" for k in ("kept", "blended", "replaced"))
        print(f"{name}, {'photos' if is_photo else 'procedural'}:", ", ".join(rates))


if __name__ == "__main__":
    main()
