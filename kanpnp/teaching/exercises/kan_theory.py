"""Checks for notebook 03."""

import copy

import torch
from torch import Tensor
from torch.nn import functional as F

from kanpnp.denoisers.kan import KAN
from kanpnp.denoisers.splines import BSplines
from kanpnp.lipschitz.networks import get_layers
from kanpnp.teaching.exercises import Answer, exercise, expect, is_close


@exercise
def maximum_terms(answer: Answer) -> None:
    terms = list(answer())
    expect(
        terms and all(not callable(term) and len(term) == 3 for term in terms),
        "Return a list of triples, [(outer, inner1, inner2), ...], even for a single term.",
    )
    x1, x2 = 2 * torch.rand(2, 200) - 1
    total = sum(outer(first(x1.clone()) + second(x2.clone())) for outer, first, second in terms)
    expected = torch.maximum(x1, x2)
    expect(not is_close(total, torch.minimum(x1, x2)), "That is the smaller number. Check a sign.")
    expect(not is_close(total, 2 * expected), "That is twice the maximum.")
    expect(
        is_close(total, expected),
        "The terms do not add up to the maximum. Start from the point halfway between the two "
        "numbers: how far above it is the larger one?",
    )


@exercise
def line_coefficients(answer: Answer) -> None:
    x = torch.linspace(-1, 1, 101)
    for grid, degree in [(4, 1), (7, 1), (5, 3), (2, 2), (3, 4)]:
        line = _evaluate_spline(answer(grid, degree), BSplines(grid, degree), x)
        expect(
            degree > 1 or is_close(line, x),
            "It fails at degree 1. There each bump is a triangle, and at its peak all the others "
            "are zero. What must the spline equal at that point?",
        )
        expect(
            is_close(line, x),
            f"Degree 1 works, but degree {degree} does not. Where are the bumps centred now? "
            "Some of the centres lie outside [-1, 1].",
        )


@exercise
def regrid(answer: Answer) -> None:
    uniform_points = torch.linspace(-1, 1, 201)
    cases = [
        (
            (5, 10, uniform_points),
            "The curve has changed. A spline does not pass through its coefficients, so "
            "interpolating them is not enough. It is linear in them: which new coefficients give "
            "the old curve's values?",
        ),
        ((8, 3, uniform_points), "A coarser grid cannot match the curve, but it can come closer."),
        (
            (7, 4, uniform_points**3),
            "Fit the curve at the points x, which need not be evenly spaced.",
        ),
        (
            (9, 6, torch.linspace(0, 1, 101)),
            "Here some bumps see no input, so the matrix has no inverse. Use its pseudo-inverse.",
        ),
    ]
    for (old, new, x), hint in cases:
        c, basis = torch.randn(old + 3), BSplines(new, 3)
        curve, basis_values = c @ BSplines(old, 3)(x), basis(x)
        projection = curve @ torch.linalg.pinv(basis_values) @ basis_values
        expect(
            is_close(
                _evaluate_spline(answer(c.clone(), new, x.clone()), basis, x), projection, 5e-3
            ),
            hint,
        )


@exercise
def keep_nodes(answer: Answer) -> None:
    for inputs, hidden, keep, grid, degree in [(3, 8, 3, 5, 3), (2, 12, 6, 3, 2), (4, 9, 1, 4, 1)]:
        kan, x = KAN([inputs, hidden, 1], grid, degree), 2 * torch.rand(300, inputs) - 1
        first, last = get_layers(kan.requires_grad_(False))
        for weights in kan.parameters():
            weights.normal_()
        nodes = first(x)
        edges = (last.basis(nodes) * last.coefficients).sum(1) + last.base * F.silu(nodes)
        ranked = edges[:, edges.abs().mean(0).argsort(descending=True)]

        kan_copy = copy.deepcopy(kan).requires_grad_()
        pruned = answer(kan_copy, x.clone(), keep)
        expect(isinstance(pruned, KAN), "Return a kp.KAN.")
        expect(
            pruned.layers[0].base.shape == (keep, inputs),
            f"Build a new network, with widths {[inputs, keep, 1]}: zeros save no time.",
        )
        expect(is_close(kan_copy(x), kan(x)), "You changed the network that you were given.")
        actual = pruned(x)[:, 0]
        expect(not is_close(actual, ranked[:, -keep:].sum(1), 1e-3), "You kept the smallest nodes.")
        expect(
            any(is_close(pruned.layers[0](x)[:, 0], node, 1e-3) for node in nodes.T),
            "Your hidden nodes are not the old ones. Copy both `base` and `coefficients`.",
        )
        expect(
            is_close(actual, ranked[:, :keep].sum(1), 1e-3),
            "The output is not the sum of the largest edges. An edge's size is the mean of its "
            "absolute value, SiLU included, at the values that its hidden node takes. Each kept "
            "node needs its own outgoing edge too.",
        )


def _evaluate_spline(coefficients: object, basis: BSplines, x: Tensor) -> Tensor:
    c = torch.as_tensor(coefficients).to(x)
    expect(
        c.shape == (len(basis),),
        f"Grid {basis.grid} at degree {basis.degree} has {len(basis)} bumps, but your "
        f"coefficients have shape {tuple(c.shape)}.",
    )
    return c @ basis(x)
