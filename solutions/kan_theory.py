"""Solutions for notebook 03."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from kanpnp.denoisers.kan import KAN
from kanpnp.denoisers.splines import BSplines
from kanpnp.lipschitz.networks import get_layers


def maximum_terms() -> list[tuple[Callable[[Tensor], Tensor], ...]]:
    """The midpoint plus half the gap: (x1 + x2) / 2 + |x1 - x2| / 2."""
    return [
        (lambda t: t / 2, lambda t: t, lambda t: t),
        (lambda t: t.abs() / 2, lambda t: t, lambda t: -t),
    ]


def line_coefficients(grid: int, degree: int) -> Tensor:
    """Each coefficient is the centre of its B-spline: 2 / grid apart, and symmetric about 0."""
    count = grid + degree
    return (torch.arange(count) - (count - 1) / 2) * 2 / grid


def regrid(c: Tensor, grid: int, x: Tensor) -> Tensor:
    """The pseudo-inverse solves least squares, and gives 0 to a B-spline that is zero on x."""
    curve = c @ BSplines(len(c) - 3, 3)(x)
    return curve @ torch.linalg.pinv(BSplines(grid, 3)(x))


def keep_nodes(kan: KAN, x: Tensor, keep: int) -> KAN:
    """A hidden node is an output of the first layer, and an input of the second."""
    return _select_nodes(kan, _evaluate_outgoing_edges(kan, x).abs().mean(0).topk(keep).indices)


def _evaluate_outgoing_edges(kan: KAN, x: Tensor) -> Tensor:
    """Return the value of each hidden node's outgoing edge, as samples x nodes."""
    first, last = get_layers(kan)
    hidden = first(x)
    return (kan.basis(hidden) * last.coefficients).sum(1) + last.base * F.silu(hidden)


def _select_nodes(kan: KAN, nodes: Tensor) -> KAN:
    pruned = KAN([kan.widths[0], len(nodes), 1], kan.basis.grid, kan.basis.degree)
    first, last = (layer.state_dict() for layer in kan.layers)
    pruned.layers[0].load_state_dict({name: w[nodes] for name, w in first.items()})
    pruned.layers[1].load_state_dict({name: w[..., nodes] for name, w in last.items()})
    return pruned


def _make_pruner(score: Callable[[KAN, Tensor], Tensor]) -> Callable[[KAN, Tensor, int], KAN]:
    return lambda kan, x, keep: _select_nodes(kan, score(kan, x).topk(keep).indices)


def _interpolate_coefficients(c: Tensor, grid: int, x: Tensor) -> Tensor:
    return F.interpolate(c[None, None], grid + 3, mode="linear", align_corners=True)[0, 0]


def _solve_normal_equations(c: Tensor, grid: int, x: Tensor, ridge: float = 0.0) -> Tensor:
    basis_values, curve = BSplines(grid, 3)(x.double()), c @ BSplines(len(c) - 3, 3)(x)
    gram = basis_values @ basis_values.T + ridge * torch.eye(grid + 3)
    return torch.linalg.solve_ex(gram, basis_values @ curve.double()).result


def _regrid_by_numpy(c: Tensor, grid: int, x: Tensor) -> list[float]:
    curve = c @ BSplines(len(c) - 3, 3)(x)
    return np.linalg.lstsq(BSplines(grid, 3)(x).T.numpy(), curve.numpy())[0].tolist()


def _fit_line_by_least_squares(grid: int, degree: int) -> Tensor:
    x = torch.linspace(-1, 1, 200, dtype=torch.float64)
    return x @ torch.linalg.pinv(BSplines(grid, degree)(x))


# Wrong answers: (exercise, answer, a substring of the expected hint).
MISTAKES = [
    (maximum_terms, lambda: maximum_terms()[0], "list of triples"),
    (maximum_terms, lambda: maximum_terms()[1:], "halfway"),
    (maximum_terms, lambda: [(torch.clone,) * 3, (torch.abs, torch.clone, torch.neg)], "twice"),
    (
        maximum_terms,
        lambda: [maximum_terms()[0], (lambda t: -abs(t) / 2, torch.clone, torch.neg)],
        "smaller",
    ),
    (maximum_terms, lambda: [(F.relu, torch.clone, torch.neg)], "halfway"),
    (line_coefficients, lambda grid, degree: torch.linspace(-1, 1, grid + degree), "centred"),
    (line_coefficients, lambda grid, degree: torch.linspace(-1, 1, grid), "bumps, but"),
    (line_coefficients, lambda grid, degree: torch.arange(grid + degree), "triangle"),
    (regrid, _interpolate_coefficients, "does not pass through"),
    (regrid, lambda c, grid, x: c.repeat_interleave(2), "13 bumps"),
    (regrid, lambda c, grid, x: regrid(c, grid, torch.linspace(-1, 1, grid + 3)), "come closer"),
    (regrid, lambda c, grid, x: regrid(c, grid, torch.linspace(-1, 1, 201)), "evenly spaced"),
    (regrid, _solve_normal_equations, "pseudo-inverse"),
    (keep_nodes, lambda kan, x, keep: kan, "zeros save no time"),
    (keep_nodes, lambda kan, x, keep: KAN([x.shape[1], keep, 1]), "not the old ones"),
    (
        keep_nodes,
        _make_pruner(lambda kan, x: -_evaluate_outgoing_edges(kan, x).abs().mean(0)),
        "smallest",
    ),
    (
        keep_nodes,
        _make_pruner(lambda kan, x: _evaluate_outgoing_edges(kan, x).mean(0)),
        "absolute value",
    ),
    (
        keep_nodes,
        _make_pruner(lambda kan, x: _evaluate_outgoing_edges(kan, x).std(0)),
        "absolute value",
    ),
    (keep_nodes, _make_pruner(lambda kan, x: kan.layers[0](x).abs().mean(0)), "largest edges"),
]

# Other correct answers: (exercise, answer).
ALTERNATIVES = [
    (
        maximum_terms,
        lambda: [(F.relu, torch.clone, torch.neg), (torch.clone, lambda t: 0, torch.clone)],
    ),
    (maximum_terms, lambda: iter([list(term) for term in maximum_terms()])),
    (maximum_terms, lambda: [*maximum_terms(), (torch.zeros_like, torch.sin, torch.cos)]),
    (line_coefficients, lambda grid, degree: line_coefficients(grid, degree).tolist()),
    (line_coefficients, lambda grid, degree: line_coefficients(grid, degree).double().numpy()),
    (line_coefficients, _fit_line_by_least_squares),
    (regrid, _regrid_by_numpy),
    (regrid, lambda c, grid, x: _solve_normal_equations(c, grid, x, ridge=1e-8)),
    (regrid, lambda c, grid, x: regrid(c, grid, x) + 7 * (BSplines(grid, 3)(x).sum(1) == 0)),
    (
        keep_nodes,
        lambda kan, x, n: _select_nodes(
            kan, _evaluate_outgoing_edges(kan, x).abs().sum(0).argsort()[-n:]
        ),
    ),
    (keep_nodes, lambda kan, x, keep: keep_nodes(kan, x, keep).requires_grad_(False)),
]
