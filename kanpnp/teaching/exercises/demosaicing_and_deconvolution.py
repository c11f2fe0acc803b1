"""Checks for notebook 07."""

from itertools import product

import torch
from torch import Tensor

import kanpnp as kp
from kanpnp.operators.convolution import PATTERNS
from kanpnp.teaching.exercises import Answer, exercise, expect, is_close


@exercise
def read_rggb(answer: Answer) -> None:
    x = torch.rand(1, 3, 6, 8)
    x_copy = x.clone()
    mosaic = answer(x_copy)
    expect(
        not is_close(mosaic, kp.BlurMosaic(pattern="BGGR").A(x)),
        "Red and blue are swapped. Red is channel 0, and owns the top left pixel.",
    )
    expected = kp.BlurMosaic(pattern="RGGB").A(x)
    for row, column in product(range(2), repeat=2):
        sites = (..., slice(row, None, 2), slice(column, None, 2))
        expect(
            is_close(mosaic[sites], expected[sites]),
            f"The pixels [{row}::2, {column}::2] are wrong. Each should hold the value of one "
            "channel of x at that same pixel.",
        )
    expect(is_close(x_copy, x), "You changed x. A slice shares its memory, so clone it first.")


@exercise
def through_green(answer: Answer) -> None:
    op, truth = kp.BlurMosaic(), kp.sample_image()[..., 64:192, 64:192]
    y = op.A(truth)

    def demosaic_bilinear(mosaic: Tensor) -> Tensor:
        expect(mosaic.shape == y.shape, "`demosaic` takes one channel: 1 x 1 x H x W.")
        return torch.where(op.masks(y) == 1, mosaic, op.interpolate(mosaic))

    image = answer(y.clone(), demosaic_bilinear)
    expect(
        not is_close(image, demosaic_bilinear(y)),
        "That is plain bilinear. At a red pixel you know red, and have an estimate of green: "
        "interpolate their difference.",
    )
    expect(
        is_close(op.A(image), y, 1e-3),
        "The measured samples have changed. If you subtracted green, add it back at the end.",
    )
    gain = kp.psnr(image, truth) - kp.psnr(demosaic_bilinear(y), truth)
    expect(
        gain > 2,
        f"That gains {gain:.1f} dB over bilinear, and more than 2 is possible. Take the "
        "differences from green, which is channel 1, for both red and blue.",
    )


@exercise
def preconditioned_cg(answer: Answer) -> None:
    b, scales = torch.rand(2, 1, 1, 3, 4, dtype=torch.float64) + 0.2
    factor = torch.randn(12, 12, dtype=torch.float64)
    matrix = factor @ factor.T + torch.eye(12)

    def apply_matrix(w: Tensor) -> Tensor:
        return (matrix @ w.flatten()).view_as(b)

    def solve_in_krylov_subspace(steps: int, scales: Tensor) -> Tensor:
        """CG's iterate minimises the quadratic over span(C b, C G C b, ...)."""
        directions = [scales * b]
        while len(directions) < steps:
            directions.append(scales * apply_matrix(directions[-1]))
        basis = torch.linalg.qr(torch.stack(directions).flatten(1).T).Q
        return (
            basis @ torch.linalg.solve(basis.T @ matrix @ basis, basis.T @ b.flatten())
        ).view_as(b)

    hints = {
        1: "The first step is wrong. It goes along p = C(b), by r.C(r) / p.G(p).",
        2: "The first step is right, and the second direction is not. It is C(r) plus the last "
        "direction times the new r.C(r) over the old one.",
        5: "Two steps are right, and five are not. Is everything updated inside the loop?",
    }
    for steps, hint in hints.items():
        actual = answer(apply_matrix, b.clone(), scales.mul, steps)
        expect(
            not is_close(actual, solve_in_krylov_subspace(steps, torch.ones_like(b))),
            "That is plain CG. Use C.",
        )
        expect(is_close(actual, solve_in_krylov_subspace(steps, scales)), hint)


@exercise
def pattern_after_crop(answer: Answer) -> None:
    x = torch.rand(1, 3, 8, 8)
    for top, left, pattern in product(range(4), range(4), PATTERNS):
        actual = answer(pattern, top, left)
        case = f"For ({pattern!r}, {top}, {left}) you return {actual!r}."
        expect(actual in PATTERNS, f"{case} It should be one of {', '.join(PATTERNS)}.")
        expect(
            is_close(
                kp.BlurMosaic(pattern=actual).A(x[..., top:, left:]),
                kp.BlurMosaic(pattern=pattern).A(x)[..., top:, left:],
            ),
            f"{case} The tile repeats every two pixels, so only odd or even matters."
            if max(top, left) > 1
            else f"{case} Draw the tile. Which way does dropping a row move it, and a column?",
        )
