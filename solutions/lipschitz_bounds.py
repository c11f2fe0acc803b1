"""Solutions for notebook 04."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.linalg import matrix_norm
from torch.nn import functional as F

Limits = list[tuple[Tensor, Tensor]]


def worst_pair(W: Tensor) -> tuple[Tensor, Tensor]:
    """Any two points that differ by the top right singular vector, the first row of V^T."""
    direction = torch.linalg.svd(W).Vh[0]
    return direction, torch.zeros_like(direction)


def limit_slope(c: Tensor, grid: int, limit: float) -> Tensor:
    """The bound is proportional to c. Zero padding covers the decay outside the grid."""
    bound = F.pad(c, (1, 1)).diff().abs().max() * grid / 2
    return c if bound <= limit else c * limit / bound


def interval_bound(limits: Limits) -> float:
    """Carry three products through the layers: of C, of |C|, and of |C| plus the half-widths."""
    signed = unsigned = magnitude = torch.eye(limits[0][0].shape[1])
    for low, high in limits:
        centre, radius = (low + high) / 2, (high - low) / 2
        signed = centre @ signed
        unsigned = centre.abs() @ unsigned
        magnitude = (centre.abs() + radius) @ magnitude
    return (matrix_norm(signed, 2) + matrix_norm(magnitude - unsigned, 2)).item()


def jacobian_norm(function: Callable[[Tensor], Tensor], x: Tensor) -> float:
    """Power iteration on J^T J. For a unit vector v, the length of J v rises to the norm."""
    transpose = torch.func.vjp(function, x)[1]
    v = torch.randn_like(x)
    for _ in range(50):
        w = torch.func.jvp(function, (x,), (v / v.norm(),))[1]
        (v,) = transpose(w)
    return w.norm().item()


def _make_slope_limiter(
    bound: Callable[[Tensor, int], Tensor],
) -> Callable[[Tensor, int, float], Tensor]:
    return lambda c, grid, limit: c * (limit / bound(c, grid)).clamp(max=1)


def _compute_differences(c: Tensor, before: int = 1, after: int = 1) -> Tensor:
    return F.pad(c, (before, after)).diff()


def _limit_slope_with_lists(c: Tensor, grid: int, limit: float) -> list[float]:
    coefficients = [0.0, *c.tolist(), 0.0]
    bound = max(abs(coefficients[j + 1] - coefficients[j]) for j in range(len(c) + 1)) * grid / 2
    return [coefficient * limit / max(bound, limit) for coefficient in coefficients[1:-1]]


def _bound_by_recursion(limits: Limits) -> float:
    """Update D itself at each layer, with no subtraction."""
    (low, high), *rest = ((low.numpy(), high.numpy()) for low, high in limits)
    signed, product_radius = (low + high) / 2, (high - low) / 2
    unsigned = abs(signed)
    for low, high in rest:
        centre, radius = (low + high) / 2, (high - low) / 2
        product_radius = abs(centre) @ product_radius + radius @ (unsigned + product_radius)
        signed, unsigned = centre @ signed, abs(centre) @ unsigned
    return float(np.linalg.norm(signed, 2) + np.linalg.norm(product_radius, 2))


def _compute_spectral_radius(function: Callable[[Tensor], Tensor], x: Tensor) -> float:
    return torch.linalg.eigvals(torch.func.jacrev(function)(x)).abs().max().item()


def _iterate_in_output_space(
    function: Callable[[Tensor], Tensor], x: Tensor, iteration_count: int = 50
) -> Tensor:
    """Power iteration on J J^T, by torch's older interface."""
    w = torch.randn_like(function(x))
    for _ in range(iteration_count):
        v = torch.autograd.functional.vjp(function, x, w / w.norm())[1]
        w = torch.autograd.functional.jvp(function, x, v)[1]
    return w.norm().sqrt()


# Wrong answers: (exercise, answer, a substring of the expected hint).
MISTAKES = [
    (worst_pair, lambda W: (torch.linalg.svd(W).U[:, 0], torch.zeros(4)), "input space"),
    (worst_pair, lambda W: (torch.linalg.svd(W).Vh[:, 0], torch.zeros(4)), "rows or its columns"),
    (worst_pair, lambda W: torch.linalg.svd(W).Vh[:2], "Only a - b"),
    (worst_pair, lambda W: (worst_pair(W)[0],) * 2, "must differ"),
    (worst_pair, lambda W: worst_pair(W)[0], "two vectors"),
    (limit_slope, _make_slope_limiter(lambda c, G: c.diff().abs().max() * G / 2), "falls to zero"),
    (
        limit_slope,
        _make_slope_limiter(lambda c, G: _compute_differences(c, before=0).abs().max() * G / 2),
        "the first",
    ),
    (
        limit_slope,
        _make_slope_limiter(lambda c, G: _compute_differences(c, after=0).abs().max() * G / 2),
        "the last",
    ),
    (
        limit_slope,
        _make_slope_limiter(lambda c, G: (c - c.roll(1)).abs().max() * G / 2),
        "falls to zero",
    ),
    (
        limit_slope,
        _make_slope_limiter(lambda c, G: _compute_differences(c).max() * G / 2),
        "steep fall",
    ),
    (
        limit_slope,
        _make_slope_limiter(lambda c, G: -_compute_differences(c).min() * G / 2),
        "steep rise",
    ),
    (
        limit_slope,
        _make_slope_limiter(lambda c, G: _compute_differences(c).abs().max() * G),
        "2 / grid",
    ),
    (limit_slope, _make_slope_limiter(lambda c, G: c.abs().max() * G), "2 / grid"),
    (limit_slope, lambda c, G, max_slope: limit_slope(c, len(c) - 1, max_slope), "length of c"),
    (limit_slope, lambda c, G, max_slope: limit_slope(c, len(c) - 3, max_slope), "2 / grid"),
    (limit_slope, lambda c, G, max_slope: limit_slope(c, 5, max_slope), "grid 4"),
    (limit_slope, lambda c, G, max_slope: limit_slope(c, G, 1.0), "limit of 1.75"),
    (limit_slope, lambda c, G, max_slope: limit_slope(1000 * c, G, max_slope), "gentle"),
    (limit_slope, lambda c, G, max_slope: -limit_slope(c, G, max_slope), "positive multiple"),
    (limit_slope, lambda c, G, max_slope: c.clamp(-max_slope, max_slope), "multiple"),
    (
        interval_bound,
        lambda intervals: interval_bound([(2 * a - b, 2 * b - a) for a, b in intervals]),
        "half-w",
    ),
    (
        interval_bound,
        lambda intervals: interval_bound([((a + b) / 2,) * 2 for a, b in intervals]),
        "half-w",
    ),
    (interval_bound, lambda intervals: interval_bound(intervals[::-1]), "on the right"),
    (
        interval_bound,
        lambda intervals: np.prod([interval_bound([one]) for one in intervals]),
        "Keep the signs",
    ),
    (interval_bound, lambda intervals: interval_bound(intervals[:2]), "Every layer"),
    (jacobian_norm, lambda function, x: jacobian_norm(function, x) ** 2, "square"),
    (jacobian_norm, _compute_spectral_radius, "eigenvalue"),
    (jacobian_norm, lambda function, x: jacobian_norm(function, 0 * x), "at x"),
    (
        jacobian_norm,
        lambda function, x: _iterate_in_output_space(function, x, iteration_count=3),
        "50 rounds",
    ),
    (jacobian_norm, lambda function, x: torch.func.jacrev(function)(x).norm(), "You found"),
]

# Other correct answers: (exercise, answer).
ALTERNATIVES = [
    (worst_pair, lambda W: [3 + 0 * W[0], 3 - 5 * worst_pair(W)[0]]),
    (worst_pair, lambda W: torch.stack(worst_pair(W.double()))),
    (worst_pair, lambda W: (np.linalg.eigh((W.T @ W).numpy())[1][:, -1], [0] * W.shape[1])),
    (limit_slope, _limit_slope_with_lists),
    (limit_slope, lambda c, G, max_slope: limit_slope(c.double(), G, max_slope).numpy()),
    (
        limit_slope,
        lambda c, G, max_slope: c.mul_(
            min(1, max_slope / (_compute_differences(c).abs().max() * G / 2 + 1e-9))
        ),
    ),
    (interval_bound, _bound_by_recursion),
    (
        interval_bound,
        lambda intervals: torch.tensor(interval_bound([(a.T, b.T) for a, b in intervals[::-1]])),
    ),
    (jacobian_norm, _iterate_in_output_space),
    (jacobian_norm, lambda function, x: np.float32(jacobian_norm(function, x.requires_grad_()))),
]
