"""Solutions for notebook 09."""

from collections.abc import Callable
from itertools import pairwise, product
from statistics import mean, median, pstdev, stdev

import numpy as np
import torch
from scipy import stats
from torch import Tensor, nn
from torch.nn import functional as F

Denoiser = Callable[[Tensor], Tensor]


def blind_spot(denoiser: Denoiser, noisy: Tensor, spacing: int) -> Tensor:
    """A pixel's four neighbours are on other lattices, so its output is independent of it."""
    neighbours = sum(noisy.roll(shift, axis) for shift in (1, -1) for axis in (-2, -1)) / 4
    result = torch.empty_like(noisy)
    for top, left in product(range(spacing), repeat=2):
        mask = torch.zeros_like(noisy, dtype=torch.bool)
        mask[..., top::spacing, left::spacing] = True
        result[mask] = denoiser(torch.where(mask, neighbours, noisy))[mask]
    return result


def equal_mlp(widths: list[int], grid: int, degree: int) -> nn.Sequential:
    """Each edge has grid + degree coefficients and a SiLU weight. Take the widest MLP that fits."""
    budget = sum(inputs * outputs for inputs, outputs in pairwise(widths)) * (grid + degree + 1)

    def list_shapes(hidden: int) -> list[tuple[int, int]]:
        return list(pairwise([widths[0], *[hidden] * (len(widths) - 2), widths[-1]]))

    hidden = 1
    while sum((inputs + 1) * outputs for inputs, outputs in list_shapes(hidden + 1)) <= budget:
        hidden += 1
    layers = [part for shape in list_shapes(hidden) for part in (nn.Linear(*shape), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def paired_gap(a: list[float], b: list[float]) -> tuple[float, float]:
    """A photo's difficulty cancels in the difference of its two scores."""
    gaps = [first - second for first, second in zip(a, b, strict=True)]
    return mean(gaps), stdev(gaps) / len(gaps) ** 0.5


def _subtract_pairwise(a: list[float], b: list[float]) -> list[float]:
    return [first - second for first, second in zip(a, b, strict=True)]


def _make_blind_spot_answer(fill: Denoiser, copy: Denoiser = torch.clone) -> Callable[..., Tensor]:
    def denoise_masked(denoiser: Denoiser, noisy: Tensor, spacing: int) -> Tensor:
        result, filled = torch.zeros_like(noisy), fill(noisy)
        for top, left in product(range(spacing), repeat=2):
            lattice, image = np.s_[..., top::spacing, left::spacing], copy(noisy)
            image[lattice] = filled[lattice]
            result[lattice] = denoiser(image)[lattice]
        return result

    return denoise_masked


def _average_neighbours(image: Tensor, mode: str = "circular") -> Tensor:
    padded = F.pad(image, [1] * 4, mode=mode)
    rows, columns = padded[..., 1:-1], padded[..., 1:-1, :]
    return (rows[..., 2:, :] + rows[..., :-2, :] + columns[..., 2:] + columns[..., :-2]) / 4


def _make_mlp_answer(width_offset: int, bias: bool = True) -> Callable[..., nn.Sequential]:
    """The MLP has nested blocks that share one ReLU, and the correct width plus `width_offset`."""

    def build_mlp(widths: list[int], grid: int, degree: int) -> nn.Sequential:
        hidden = len(next(equal_mlp(widths, grid, degree).parameters())) + width_offset
        relu, sizes = nn.ReLU(inplace=True), [widths[0], *[hidden] * (len(widths) - 2)]
        blocks = (nn.Sequential(nn.Linear(*shape, bias=bias), relu) for shape in pairwise(sizes))
        return nn.Sequential(*blocks, nn.Linear(hidden, widths[-1]))

    return build_mlp


# Wrong answers: (exercise, answer, a substring of the expected hint).
MISTAKES = [
    (blind_spot, lambda denoiser, noisy, spacing: denoiser(noisy), "its own value"),
    (
        blind_spot,
        lambda denoiser, noisy, spacing: denoiser(_average_neighbours(noisy)),
        "one lattice at a time",
    ),
    (blind_spot, lambda denoiser, noisy, spacing: blind_spot(denoiser, noisy, 2), "spacing 3"),
    (blind_spot, _make_blind_spot_answer(torch.zeros_like), "four neighbours"),
    (
        blind_spot,
        _make_blind_spot_answer(lambda image: _average_neighbours(image, "reflect")),
        "wrapping",
    ),
    (
        blind_spot,
        _make_blind_spot_answer(lambda image: F.avg_pool2d(image, 3, 1, 1)),
        "its own value",
    ),
    (blind_spot, _make_blind_spot_answer(_average_neighbours, copy=lambda image: image), "copy"),
    (equal_mlp, lambda widths, grid, degree: equal_mlp(widths, grid - 1, degree), "SiLU"),
    (equal_mlp, lambda *sizes: equal_mlp(*sizes).append(nn.ReLU()), "none at the end"),
    (equal_mlp, lambda *sizes: equal_mlp(*sizes)[::2], "ReLU between"),
    (equal_mlp, lambda widths, *rest: equal_mlp(widths[::-1], *rest), "inputs and outputs"),
    (equal_mlp, lambda *sizes: 178, "Return the network"),
    (equal_mlp, _make_mlp_answer(1), "Count the biases"),
    (equal_mlp, _make_mlp_answer(-1), "room"),
    (equal_mlp, _make_mlp_answer(0, bias=False), "weights and biases"),
    (paired_gap, lambda a, b: (abs(mean(a) - mean(b)), paired_gap(a, b)[1]), "mean of A less"),
    (
        paired_gap,
        lambda a, b: (median(_subtract_pairwise(a, b)), paired_gap(a, b)[1]),
        "mean of A less",
    ),
    (paired_gap, lambda a, b: mean(a) - mean(b), "two numbers"),
    (
        paired_gap,
        lambda a, b: (mean(a) - mean(b), ((stdev(a) ** 2 + stdev(b) ** 2) / len(a)) ** 0.5),
        "far too large",
    ),
    (
        paired_gap,
        lambda a, b: (mean(a) - mean(b), stdev(_subtract_pairwise(a, b))),
        "one photo's gap",
    ),
    (
        paired_gap,
        lambda a, b: (mean(a) - mean(b), pstdev(_subtract_pairwise(a, b)) / len(a) ** 0.5),
        "n - 1",
    ),
    (paired_gap, lambda a, b: paired_gap(b, a), "mean of A less"),
]

# Other correct answers: (exercise, answer).
ALTERNATIVES = [
    (blind_spot, _make_blind_spot_answer(_average_neighbours)),
    (blind_spot, lambda denoiser, noisy, n: blind_spot(denoiser, noisy.double(), n).numpy()),
    (equal_mlp, _make_mlp_answer(0)),
    (equal_mlp, lambda *sizes: equal_mlp(*sizes).double().requires_grad_(False)),
    (paired_gap, lambda a, b: np.array([np.mean(a) - np.mean(b), stats.sem(np.subtract(a, b))])),
    (paired_gap, lambda a, b: [*torch.tensor(paired_gap(a, b))]),
]
