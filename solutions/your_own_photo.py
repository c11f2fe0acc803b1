"""Solutions for notebook 10."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def misfit(image: Tensor, y: Tensor, op: Any) -> float:
    return (op.A(image) - y).square().mean().sqrt().item()


def symmetrised(denoiser: Callable[[Tensor, float], Tensor]) -> Callable[[Tensor, float], Tensor]:
    return lambda v, sigma: (denoiser(v, sigma) + denoiser(v.flip(-1), sigma).flip(-1)) / 2


def garrote(c: Tensor, t: float) -> Tensor:
    return torch.where(c.abs() > t, c - t**2 / c, 0)


# Wrong answers: (exercise, answer, a substring of the expected hint).
MISTAKES = [
    (misfit, lambda image, y, op: misfit(image, y, op) ** 2, "root"),
    (misfit, lambda image, y, op: (image - y).square().mean().sqrt(), "op.A"),
    (misfit, lambda image, y, op: (op.A(image) - y).abs().mean(), "Square"),
    (misfit, lambda image, y, op: (op.A(image) - y).norm() / image.numel() ** 0.5, "fewer"),
    (misfit, lambda image, y, op: (op.A(image) - y).square().mean((2, 3)).sqrt().mean(), "one"),
    (symmetrised, lambda h: lambda v, s: (1 + s) * v, "Call the denoiser"),
    (symmetrised, lambda h: lambda v, s: (h(v, s) + h(v.flip(-1), s)) / 2, "back"),
    (symmetrised, lambda h: lambda v, s: (h(v, s) + h(v.flip(-2), s).flip(-2)) / 2, "last axis"),
    (garrote, lambda c, t: c.sign() * (c.abs() - t).relu(), "soft threshold"),
    (garrote, lambda c, t: (c - t**2 / c) * (c.abs() > t), "NaN"),
    (garrote, lambda c, t: torch.where(c.abs() > t, c - t / c, 0), "Scaling"),
    (garrote, lambda c, t: torch.where(c > t, c - t**2 / c, 0), "each large value"),
]

# Other correct answers: (exercise, answer).
ALTERNATIVES = [
    (misfit, lambda image, y, op: torch.dist(y, op.A(image)) / y.numel() ** 0.5),
    (misfit, lambda image, y, op: ((op.A(image) - y).numpy() ** 2).mean() ** 0.5),
    (symmetrised, lambda h: lambda v, s: h(v, s).lerp(h(v.flip(3), sigma=s).flip(3), 0.5)),
    (garrote, lambda c, t: c * (1 - (t / c) ** 2).relu()),
    (garrote, lambda c, t: c.copy_(garrote(c, t))),
    (garrote, lambda c, t: garrote(c, t).numpy()),
]
