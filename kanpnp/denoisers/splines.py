"""The functions of one variable that a KAN's edges are built from."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from kanpnp.utils.validation import check_integer

MAX_DEGREE = 10  # the closed form cancels more digits as the degree grows


def evaluate_bspline_basis(position: Tensor, count: int, degree: int) -> Tensor:
    """Evaluate `count` B-splines, one unit apart and centred on 0: (..., n) -> (..., count, n).

    All are shifted copies of the cardinal B-spline. At a distance d from its centre, for degree k,

        B(d) = 1/k! sum_j (-1)^j C(k + 1, j) relu((k + 1)/2 - j - |d|)^k.

    The cubic is (relu(2 - |d|)^3 - 4 relu(1 - |d|)^3) / 6.
    """
    centres = torch.arange(count, dtype=position.dtype, device=position.device) - (count - 1) / 2
    centres, position = centres[:, None], position[..., None, :]
    if degree == 0:  # one on [-1/2, 1/2)
        return ((position + count % 2 / 2).floor_() - centres.floor()).eq_(0)
    # Memory bandwidth limits the speed. In this unit, the powers include the 1/k!.
    unit = math.factorial(degree) ** (-1 / degree)
    distance = torch.sub(unit * centres, position, alpha=unit).abs_()
    ramp = torch.sub((degree + 1) / 2 * unit, distance, out=distance).relu_()
    total = ramp.pow(degree) if degree > 1 else ramp
    for j in range(1, degree // 2 + 1):
        ramp.sub_(unit).relu_()
        power = ramp.pow_(degree) if j == degree // 2 else ramp.pow(degree)
        total.add_(power, alpha=(-1) ** j * math.comb(degree + 1, j))
    return total


class _BSplineFunction(torch.autograd.Function):
    """The basis with its derivative in closed form, so that autograd stores none of the ramps.

    The derivative of a B-spline is the difference of two B-splines of one degree less.
    """

    @staticmethod
    def forward(ctx: Any, position: Tensor, count: int, degree: int) -> Tensor:
        ctx.save_for_backward(position)
        ctx.degree = degree
        return evaluate_bspline_basis(position, count, degree)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, None, None]:
        if ctx.degree == 0:
            return None, None, None
        lower = _BSplineFunction.apply(*ctx.saved_tensors, grad.shape[-2] + 1, ctx.degree - 1)
        return (lower[..., :-1, :] - lower[..., 1:, :]).mul_(grad).sum(-2), None, None


@dataclass(frozen=True)
class Basis:
    """`grid + degree` functions of one variable. Every edge of a KAN learns a weighted sum."""

    grid: int
    degree: int

    def __post_init__(self) -> None:
        check_integer("grid", self.grid, 1)
        check_integer("degree", self.degree, 1, MAX_DEGREE)

    def __len__(self) -> int:
        return self.grid + self.degree

    def get_names(self) -> list[str]:
        """Return each function as text, with {x} for its argument."""
        return [f"B{j}({{x}})" for j in range(len(self))]

    def format_sum(self, weights: Tensor, digits: int) -> str:
        """Return a sum of edges as text. `weights` is (len(self) + 1) x inputs, with SiLU last."""
        names = [*self.get_names(), "silu({x})"]
        terms = [
            f"{weight:+.{digits}f}*{name.format(x=f'x{i}')}"
            for i, edge in enumerate(weights.T.tolist())
            for weight, name in zip(edge, names, strict=True)
            if round(weight, digits)
        ]
        return " ".join(terms) or "0"

    def __call__(self, x: Tensor) -> Tensor:
        """Evaluate every function at every x: (..., n) -> (..., len(self), n)."""
        raise NotImplementedError


@dataclass(frozen=True)
class BSplines(Basis):
    """The `grid + degree` uniform B-splines that cover [-1, 1] with `grid` intervals.

    They sum to one on [-1, 1]. Outside it they fall to zero over `degree` more intervals, as
    pykan's do.

    >>> BSplines(grid=2, degree=3)(torch.tensor([0.0])).T * 6
    tensor([[0., 1., 4., 1., 0.]])
    """

    @property
    def spacing(self) -> float:
        """The distance between knots."""
        return 2 / self.grid

    def __call__(self, x: Tensor) -> Tensor:
        return _BSplineFunction.apply(x / self.spacing, len(self), self.degree)
