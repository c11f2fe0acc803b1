"""Solutions for notebook 08."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

Map = Callable[[Tensor], Tensor]


def counterexample(h: float) -> tuple[float, float]:
    """The rate is h at gain 0, and tends to 1 - h as the gain grows."""
    mu = abs(h) + 1
    if h > 1:
        return 0.0, mu
    # The rate passes 1 where gain^2 = mu (1 - h) / (2 |h|). We take twice that.
    return (mu * (1 - h) / abs(h)) ** 0.5, mu


def douglas_rachford(
    H: Map, P: Map, w: Tensor, tolerance: float, max_steps: int
) -> tuple[Tensor, list[float]]:
    """Iterate w = (w + R_H(R_P(w))) / 2, where R_P = 2 P - I and R_H = 2 H - I."""
    lengths = []
    for _ in range(max_steps):
        v = 2 * P(w) - w
        x = H(v)
        step = (2 * x - v - w) / 2
        w = w + step
        lengths.append(step.norm().item())
        if lengths[-1] <= tolerance:
            break
    return x, lengths


def is_firm(J: Tensor) -> bool:
    reflection = 2 * J - torch.eye(len(J))
    return bool(torch.linalg.matrix_norm(reflection, 2) <= 1 + 1e-6)


def largest_firm_step(W: Tensor, max_slope: float) -> float:
    """At worst, the least eigenvalue of I - t W^T D W is 1 - t max_slope |W|^2."""
    return 1 / (max_slope * torch.linalg.matrix_norm(W, 2).item() ** 2)


def _iterate_in_place(H: Map, P: Map, w: Tensor, tolerance: float, max_steps: int) -> list[Tensor]:
    """The step is also x - z."""
    lengths: list[Tensor] = []
    while len(lengths) < max_steps and not (lengths and lengths[-1] <= tolerance):
        z = P(w)
        x = H(2 * z - w)
        w += x - z
        lengths.append(torch.dist(x, z))
    return [x, torch.stack(lengths)]


def _is_firm_by_inner_products(J: Tensor) -> bool:
    """|J v|^2 <= <J v, v> for every v."""
    return bool(torch.linalg.eigvalsh((J + J.T) / 2 - J.T @ J).min() >= -1e-6)


def _is_monotone_and_nonexpansive(J: Tensor) -> Tensor:
    monotone = torch.linalg.eigvalsh(J + J.T).min() >= 0
    return monotone & (torch.linalg.matrix_norm(J, 2) <= 1 + 1e-6)


def _reflect(J: Tensor) -> Tensor:
    return 2 * J - torch.eye(len(J))


# Wrong answers: (exercise, answer, a substring of the expected hint).
MISTAKES = [
    (counterexample, lambda h: (1, 0.01), "needs mu > |h|"),
    (counterexample, lambda h: (0, abs(h) + 1), "does not diverge"),
    (counterexample, lambda h: (100, abs(h) + 1), "h = 2.0"),
    (counterexample, lambda h: (3 * (h < 0) * (1 - h), abs(h) + 1), "h = -0.01"),
    (douglas_rachford, lambda H, P, *rest: douglas_rachford(P, H, *rest), "P first"),
    (
        douglas_rachford,
        lambda H, P, *rest: douglas_rachford(H, lambda w: (w + P(w)) / 2, *rest),
        "Reflect",
    ),
    (douglas_rachford, lambda H, P, w, _, n: douglas_rachford(H, P, w, 0, n), "should be 8"),
    (douglas_rachford, lambda H, P, w, t, n: douglas_rachford(H, P, w, t, n + 1), "should be 1"),
    (douglas_rachford, lambda H, P, w, *rest: (P(w), douglas_rachford(H, P, w, *rest)[1]), "or z"),
    (douglas_rachford, lambda *args: douglas_rachford(*args)[0], "(x, lengths)"),
    (is_firm, lambda J: _reflect(J).abs().max() <= 1 + 1e-6, "entries are small"),
    (is_firm, _is_monotone_and_nonexpansive, "turns too far"),
    (is_firm, lambda J: torch.linalg.matrix_norm(_reflect(J), 2) <= 1.01, "just outside"),
    (is_firm, lambda J: torch.linalg.matrix_norm(_reflect(J), 2) <= 1, "rounding"),
    (is_firm, lambda J: is_firm(J[:2, :2]), "last axis"),
    (is_firm, lambda J: torch.linalg.matrix_norm(J, 2) <= 1, "its reflection is not"),
    (is_firm, lambda J: (2 * torch.linalg.eigvals(J) - 1).abs().max() <= 1, "symmetry"),
    (is_firm, lambda J: (2 * J - torch.eye(len(J))).norm() <= 1, "spectral norm"),
    (largest_firm_step, lambda W, slope: 2 * largest_firm_step(W, slope), "Firm needs more"),
    (largest_firm_step, lambda W, slope: 1 / (slope * torch.linalg.matrix_norm(W, 2)), "twice"),
    (largest_firm_step, lambda W, slope: largest_firm_step(W, 1), "slope once"),
    (largest_firm_step, lambda W, slope: largest_firm_step(W, max(slope, 1)), "not the largest"),
    (largest_firm_step, lambda W, slope: -largest_firm_step(W, slope), "positive"),
    (largest_firm_step, lambda W, slope: 1 / (slope * W.norm() ** 2), "not the largest"),
]

# Other correct answers: (exercise, answer).
ALTERNATIVES = [
    (counterexample, lambda h: [1e6 if h < 0 else 1e-3, 100]),
    (counterexample, lambda h: torch.tensor(counterexample(h)) * torch.tensor([-10, 100])),
    (douglas_rachford, _iterate_in_place),
    (douglas_rachford, lambda *args: tuple(np.asarray(part) for part in douglas_rachford(*args))),
    (is_firm, _is_firm_by_inner_products),
    (is_firm, lambda J: np.linalg.norm(J.numpy() - np.eye(len(J)) / 2, 2) <= 0.5 + 1e-6),
    (largest_firm_step, lambda W, slope: 1 / torch.linalg.eigvalsh(slope * W @ W.T)[-1]),
    (largest_firm_step, lambda W, slope: np.float32(largest_firm_step(W.float(), slope))),
]
