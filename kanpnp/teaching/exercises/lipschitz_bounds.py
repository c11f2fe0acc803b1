"""Checks for notebook 04."""

from functools import partial, reduce
from itertools import pairwise

import torch
from torch import Tensor
from torch.linalg import matrix_norm
from torch.nn import functional as F

from kanpnp.teaching.exercises import Answer, exercise, expect, is_close


@exercise
def worst_pair(answer: Answer) -> None:
    for shape in [(4, 4), (3, 5), (6, 2)]:
        matrix = torch.randn(shape)
        pair = answer(matrix.clone())
        expect(
            len(pair) == 2 and all(torch.as_tensor(v).shape == shape[1:] for v in pair),
            f"Return two vectors, each with {shape[1]} entries for a matrix of shape {shape}.",
        )
        difference = (torch.as_tensor(pair[0]) - torch.as_tensor(pair[1])).to(matrix)
        expect(difference.any(), "The two points must differ.")
        ratio, spectral_norm = (
            (matrix @ difference).norm() / difference.norm(),
            matrix_norm(matrix, 2),
        )
        expect(
            is_close(ratio, spectral_norm),
            f"Your pair is stretched by {ratio:.3f}, but {spectral_norm:.3f} is possible. Only a - "
            "b matters. In W = U S V^T, which factor holds directions in the input space, and are "
            "they its rows or its columns?",
        )


@exercise
def limit_slope(answer: Answer) -> None:
    boundary_hint = "Outside the grid the spline falls to zero, and that counts too"
    cases = [
        ([0, 1, -2, 1, 0, 0], 5, "Differences can be negative, and the knots are 2 / grid apart."),
        ([0, 1, 2, 3, 0], 4, "A steep fall counts as much as a steep rise."),
        ([0, -3, -2, -1, 0, 0, 0], 6, "A steep fall counts as much as a steep rise."),
        ([0, 3, 2, 1, 0], 4, "A steep rise counts as much as a steep fall."),
        ([4, 3, 2, 1, 0], 4, f"{boundary_hint}, before the first coefficient."),
        ([0, -1, -2, -3, -4], 4, f"{boundary_hint}, after the last coefficient."),
        ([3, 3, 3, 3, 3], 4, f"{boundary_hint}."),
        ([3, 1, 0, -1, -3], 4, "The two ends are not neighbours. Each is next to a zero."),
        ([0, 2, -3, 1, 0, 0], 3, "The spacing comes from `grid`, not from the length of c."),
        ([0, 1, 4, 1, 0, 0, 0, 0, 0], 7, "The spacing comes from `grid`, at any degree."),
    ]
    for coefficients, grid, hint in cases:
        c = torch.tensor(coefficients) / 1.0
        for limit in (1.0, 1.75):
            scaled = torch.as_tensor(answer(c.clone(), grid, limit)).to(c)
            factor = scaled.norm() / c.norm()
            expect(is_close(scaled, factor * c), "Return a positive multiple of c.")
            slope_bound = factor * _compute_slope_bound(c, grid)
            expect(
                is_close(slope_bound, limit, 1e-3),
                f"For c = {coefficients}, grid {grid} and a limit of {limit}, the bound on your "
                f"spline's slope is {slope_bound:.2f}. {hint}",
            )
    c = torch.tensor([0.0, 1, -2, 1, 0, 0])
    for feasible, limit in [(c / 100, 1.0), (c, 8.0), (0 * c, 1.0)]:
        expect(
            is_close(answer(feasible.clone(), 5, limit), feasible),
            "Leave a gentle spline as it is.",
        )


@exercise
def interval_bound(answer: Answer) -> None:
    fan_out, difference = torch.ones(2, 1), torch.tensor([[1.0, -1.0]])
    cases = [
        (
            _sample_intervals([4, 3]),
            "With one layer, D is the matrix of half-widths. Add the two spectral norms.",
        ),
        (
            [(fan_out, fan_out), (difference, difference)],
            "Here one node is subtracted from its copy. Keep the signs in the product of the "
            "midpoints, and only there. The first layer goes on the right.",
        ),
        (_sample_intervals([3, 3, 3]), "Check D, and that the first layer goes on the right."),
        (
            _sample_intervals([2, 5, 4, 3, 2]),
            "Two layers work. Every layer must enter each product.",
        ),
    ]
    for limits, hint in cases:
        centres = [(low + high) / 2 for low, high in limits]
        magnitudes = [torch.maximum(-low, high) for low, high in limits]
        radius = _multiply_matrices(magnitudes) - _multiply_matrices(
            [centre.abs() for centre in centres]
        )
        expected = matrix_norm(_multiply_matrices(centres), 2) + matrix_norm(radius, 2)
        actual = answer([(low.clone(), high.clone()) for low, high in limits])
        expect(
            is_close(actual, expected, 1e-3),
            f"You found {float(actual):.3f}, not {expected:.3f}. {hint}",
        )


@exercise
def jacobian_norm(answer: Answer) -> None:
    for outputs in (30, 12):
        # The top two singular values are close, so power iteration converges slowly.
        left, _, right = torch.linalg.svd(torch.randn(outputs, 30), full_matrices=False)
        values = torch.cat([torch.tensor([2.0]), torch.linspace(1.7, 0.5, outputs - 1)])
        x = torch.randn(30) / 2
        jacobian = left * values @ right
        function, expected = partial(_apply_tanh_layer, jacobian * x.cosh().square()), values[0]
        actual = answer(function, x.clone())
        expect(torch.as_tensor(actual).isfinite(), "It overflowed. Rescale the vector each round.")
        expect(
            not is_close(actual, expected**2, 0.01),
            "That is the norm of J^T J, which is the square.",
        )
        expect(
            is_close(actual, expected, 0.003),
            f"You found {float(actual):.3f}, and the norm at x is {expected:.3f}. Apply J and then "
            "its transpose in each of the 50 rounds: J alone leads to an eigenvalue, not a "
            "singular value.",
        )


def _apply_tanh_layer(matrix: Tensor, x: Tensor) -> Tensor:
    return matrix @ x.tanh()


def _compute_slope_bound(c: Tensor, grid: int) -> Tensor:
    return F.pad(c, (1, 1)).diff().abs().max() * grid / 2


def _sample_intervals(widths: list[int]) -> list[tuple[Tensor, Tensor]]:
    lows = [torch.randn(outputs, inputs) for inputs, outputs in pairwise(widths)]
    return [(low, low + torch.rand_like(low)) for low in lows]


def _multiply_matrices(matrices: list[Tensor]) -> Tensor:
    return reduce(torch.matmul, reversed(matrices))
