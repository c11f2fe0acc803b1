"""The two other bases of the paper's Table 3. For them, only the sum of grid and degree matters."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from kanpnp.denoisers.splines import Basis

# Each derivative is bounded, and periodic or convergent far from 0: so no powers, and no exp.
ELEMENTARY: dict[str, Callable[[Tensor], Tensor]] = {
    "{x}": lambda x: x,
    "exp(-{x}**2)": lambda x: torch.exp(-x * x),
    "tanh({x})": torch.tanh,
    "cos(2*{x})": lambda x: torch.cos(2 * x),
    "sin(2*{x})": lambda x: torch.sin(2 * x),
    "log(1 + exp({x}))": lambda x: -F.logsigmoid(-x),
    "{x}*exp(-{x}**2)": lambda x: x * torch.exp(-x * x),
    "tanh({x})**2": lambda x: torch.tanh(x) ** 2,
}


@dataclass(frozen=True)
class Fourier(Basis):
    """cos x, sin x, cos 2x, sin 2x, ..."""

    def get_names(self) -> list[str]:
        return [f"{('cos', 'sin')[j % 2]}({j // 2 + 1}*{{x}})" for j in range(len(self))]

    def bound_third_derivative(self) -> float:
        return ((len(self) + 1) // 2) ** 3

    def __call__(self, x: Tensor) -> Tensor:
        functions = (torch.cos, torch.sin)
        return torch.stack([functions[j % 2]((j // 2 + 1) * x) for j in range(len(self))], dim=-2)


@dataclass(frozen=True)
class Symbolic(Basis):
    """The first functions of `ELEMENTARY`: an edge is a readable formula."""

    def __len__(self) -> int:
        return min(super().__len__(), len(ELEMENTARY))

    def get_names(self) -> list[str]:
        return list(ELEMENTARY)[: len(self)]

    def bound_third_derivative(self) -> float:
        return 8.0  # that of cos(2x) and sin(2x); the others stay at or below 6

    def __call__(self, x: Tensor) -> Tensor:
        return torch.stack([ELEMENTARY[name](x) for name in self.get_names()], dim=-2)
