"""Solutions for notebook 07."""

from collections.abc import Callable

import torch
from scipy.sparse.linalg import LinearOperator, cg
from torch import Tensor

type Map = Callable[[Tensor], Tensor]


def read_rggb(x: Tensor) -> Tensor:
    y = x[:, 1:2].clone()
    y[:, 0, 0::2, 0::2] = x[:, 0, 0::2, 0::2]
    y[:, 0, 1::2, 1::2] = x[:, 2, 1::2, 1::2]
    return y


def through_green(y: Tensor, demosaic: Callable[[Tensor], Tensor]) -> Tensor:
    """y - green is itself a mosaic: of red - green, zero, and blue - green."""
    green = demosaic(y)[:, 1:2]
    return green + demosaic(y - green)


def preconditioned_cg(G: Map, b: Tensor, C: Map, steps: int) -> Tensor:
    w, r, p = torch.zeros_like(b), b, C(b)
    rho = (r * p).sum()
    for _ in range(steps):
        Gp = G(p)
        alpha = rho / (p * Gp).sum()
        w, r = w + alpha * p, r - alpha * Gp
        preconditioned, previous_rho = C(r), rho
        rho = (r * preconditioned).sum()
        p = preconditioned + rho / previous_rho * p
    return w


def pattern_after_crop(pattern: str, top: int, left: int) -> str:
    return "".join(
        pattern[2 * ((top + row) % 2) + (left + column) % 2] for row in (0, 1) for column in (0, 1)
    )


def _solve_with_restarts(G: Map, b: Tensor, C: Map, steps: int, restart_interval: int) -> Tensor:
    """Reset the search direction after each `restart_interval` steps."""
    w = torch.zeros_like(b)
    for step in range(0, steps, restart_interval):
        w = w + preconditioned_cg(G, b - G(w), C, min(restart_interval, steps - step))
    return w


def _solve_by_scipy(G: Map, b: Tensor, C: Map, steps: int) -> Tensor:
    def to_linear_operator(f: Map) -> LinearOperator:
        return LinearOperator(
            [b.numel()] * 2, lambda w: f(b.new_tensor(w).view_as(b)).numpy(), dtype=float
        )

    w, _ = cg(
        to_linear_operator(G), b.flatten().numpy(), M=to_linear_operator(C), maxiter=steps, rtol=0
    )
    return torch.from_numpy(w).view_as(b)


# Wrong answers: (exercise, answer, a substring of the expected hint).
MISTAKES = [
    (read_rggb, lambda x: read_rggb(x.flip(1)), "swapped"),
    (read_rggb, lambda x: x[:, 1:2], "[0::2, 0::2]"),
    (read_rggb, lambda x: x[:, 1:2].copy_(read_rggb(x)), "clone"),
    (through_green, lambda y, demosaic: demosaic(y), "plain bilinear"),
    (through_green, lambda y, demosaic: demosaic(y - demosaic(y)[:, 1:2]), "add it back"),
    (through_green, lambda y, demosaic: y.expand(-1, 3, -1, -1), "more than 2"),
    (pattern_after_crop, lambda p, top, left: pattern_after_crop(p, left, top), "Draw the tile"),
    (pattern_after_crop, lambda p, top, left: pattern_after_crop(p, top > 0, left > 0), "odd"),
    (preconditioned_cg, lambda G, b, C, n: preconditioned_cg(G, b, torch.clone, n), "plain CG"),
    (
        preconditioned_cg,
        lambda G, b, C, n: preconditioned_cg(G, b, C, n + 1),
        "first step is wrong",
    ),
    (
        preconditioned_cg,
        lambda G, b, C, n: _solve_with_restarts(G, b, C, n, restart_interval=1),
        "second direction",
    ),
    (
        preconditioned_cg,
        lambda G, b, C, n: _solve_with_restarts(G, b, C, n, restart_interval=2),
        "five are not",
    ),
    (pattern_after_crop, lambda p, top, left: p, "Draw the tile"),
    (pattern_after_crop, lambda p, top, left: p[left:], "should be one of"),
    (through_green, lambda y, f: f(y)[:, :1] + f(y - f(y)[:, :1]), "from green"),
]

# Other correct answers: (exercise, answer).
ALTERNATIVES = [
    (
        read_rggb,
        lambda x: x.gather(1, (torch.arange(6)[:, None] % 2 + torch.arange(8) % 2)[None, None]),
    ),
    (read_rggb, lambda x: read_rggb(x.mT).mT.double()),
    (through_green, lambda y, f: through_green(y, f).clamp(0, 1)),
    (through_green, lambda y, f: f(y) + f(y)[:, 1:2] - f(f(y)[:, 1:2])),
    (preconditioned_cg, _solve_by_scipy),
    (preconditioned_cg, lambda G, b, C, n: preconditioned_cg(G, b.mul_(2), C, n) / 2),
    (
        pattern_after_crop,
        lambda p, top, left: "".join(p[i ^ (top % 2 * 2 + left % 2)] for i in range(4)),
    ),
    (pattern_after_crop, lambda p, top, left: pattern_after_crop(p, -top, -left)),
]
