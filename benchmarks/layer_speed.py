"""Time a KAN with the paper's widths against pykan: python benchmarks/layer_speed.py"""

import argparse
import statistics
import time
from collections.abc import Callable
from itertools import pairwise, product

import kan as pykan
import torch
from torch import nn

import kanpnp as kp
from kanpnp.denoisers.fast_ops import MIN_CHUNK_ROWS

WIDTHS = [27, 128, 32, 16, 3]
BATCH_SIZE, CHUNK_SIZE = 8192, MIN_CHUNK_ROWS
REPEAT_COUNT = 5


def make_training_step(network: nn.Module, x: torch.Tensor) -> Callable[[], None]:
    """Return a function that runs one Adam step of `network` on the batch `x`."""
    optimiser = torch.optim.Adam(network.parameters(), lr=1e-3)

    def run_step() -> None:
        optimiser.zero_grad()
        network(x).square().mean().backward()
        optimiser.step()

    return run_step


def make_matmul_step(network: kp.KAN, device: torch.device) -> Callable[[], None]:
    """Return a function that runs only a training step's matrix products: a lower time bound."""
    operands = [
        (torch.randn(outputs, size, device=device), torch.randn(CHUNK_SIZE, size, device=device))
        for inputs, outputs in pairwise(WIDTHS)
        for size in [inputs * (len(network.basis) + 1)]
    ]

    def run_step() -> None:
        chunk_indices = range(BATCH_SIZE // CHUNK_SIZE)
        for _, (layer_index, (weights, features)) in product(chunk_indices, enumerate(operands)):
            outputs = features @ weights.T
            torch.mm(outputs.T, features)
            if layer_index > 0:  # the network's input requires no gradient
                torch.mm(outputs, weights)

    return run_step


def measure_milliseconds(step: Callable[[], None], device: torch.device) -> float:
    """Return the wall time of one call of `step` on `device`, after a warm-up call."""
    step()
    torch.get_device_module(device).synchronize()
    start_time = time.perf_counter()
    step()
    torch.get_device_module(device).synchronize()
    return 1000 * (time.perf_counter() - start_time)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    device = parser.parse_args().device
    x = (2 * torch.rand(BATCH_SIZE, WIDTHS[0]) - 1).to(device)
    reference = pykan.KAN(list(WIDTHS), grid=5, k=3, auto_save=False, device=device).speed()
    compiled = kp.KAN(WIDTHS).to(device)
    compiled.layers.compile(dynamic=False)  # requires a C++ compiler
    steps = {
        "pykan after .speed()": make_training_step(reference, x),
        "kanpnp": make_training_step(kp.KAN(WIDTHS).to(device), x),
        "kanpnp, compiled": make_training_step(compiled, x),
        "matrix products only": make_matmul_step(compiled, device),
    }
    # Interleave the implementations, so that background load affects them equally.
    timings = [
        [measure_milliseconds(step, device) for step in steps.values()] for _ in range(REPEAT_COUNT)
    ]
    medians = [statistics.median(times) for times in zip(*timings, strict=True)]
    print(f"One Adam step, widths {WIDTHS}, batch {BATCH_SIZE}, {device}, median of {REPEAT_COUNT}")
    for name, median in zip(steps, medians, strict=True):
        print(f"{name:22}{median:8.1f} ms {medians[0] / median:6.1f}x", end="")
        print(f"{medians[-1] / median:6.0%} in matrix products")


if __name__ == "__main__":
    main()
