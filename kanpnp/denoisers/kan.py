"""The Kolmogorov-Arnold network (KAN): a learned function on each edge, and a sum at each node."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kanpnp.denoisers.fast_ops import apply_in_chunks, apply_linear
from kanpnp.denoisers.other_bases import Fourier, Symbolic
from kanpnp.denoisers.splines import Basis, BSplines
from kanpnp.utils.validation import check_choice, check_integer

BASES = {"bspline": BSplines, "fourier": Fourier, "symbolic": Symbolic}


class KANLayer(nn.Module):
    """y[o] = sum_i phi[o, i](x[i]), eq. 8 of the paper. Each edge is a function of one variable:

        phi[o, i](x) = base[o, i] silu(x) + sum_b coefficients[o, b, i] B_b(x).

    The grid + degree basis functions B_b are fixed, so the sum is a matrix product with B(x).
    """

    def __init__(
        self, inputs: int, outputs: int, basis: Basis, generator: torch.Generator | None = None
    ) -> None:
        super().__init__()
        self.basis = basis
        self.base = nn.Parameter(torch.empty(outputs, inputs))
        self.coefficients = nn.Parameter(torch.empty(outputs, len(basis), inputs))
        limit = inputs**-0.5
        nn.init.uniform_(self.base, -limit, limit, generator)
        nn.init.uniform_(self.coefficients, -limit / 10, limit / 10, generator)

    def forward(self, x: Tensor) -> Tensor:
        """Map batch x inputs to batch x outputs."""
        expansion = self.basis(x)  # batch x len(basis) x inputs
        splines = apply_linear(expansion.flatten(1), self.coefficients.flatten(1))
        return splines + apply_linear(F.silu(x), self.base)

    def formula(self, output: int, digits: int = 3) -> str:
        """Return y[output] as text in x0, x1, ..., with weights rounded to `digits` decimals."""
        weights = torch.cat([self.coefficients[output], self.base[output, None]])
        return self.basis.format_sum(weights, digits)


class KAN(nn.Module):
    """A stack of KAN layers, from batch x widths[0] to batch x widths[-1].

    Args:
        widths: the number of nodes in each layer, from the input to the output.
        grid: the number of spline intervals on [-1, 1]. Far outside, only the SiLU term remains.
        degree: of the B-splines. 1 makes them piecewise linear.
        basis: "bspline", "fourier" or "symbolic".
        generator: draws the initial weights. None uses torch's global generator.

    >>> KAN([2, 5, 1])(torch.zeros(7, 2)).shape
    torch.Size([7, 1])
    """

    def __init__(
        self,
        widths: Sequence[int],
        grid: int = 5,
        degree: int = 3,
        basis: str = "bspline",
        *,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        check_choice("basis", basis, BASES)
        if len(widths) < 2:
            raise ValueError(f"widths needs an input and an output width, not {widths!r}")
        for width in widths:
            check_integer("each of widths", width, 1)
        self.widths = tuple(widths)
        self.basis = BASES[basis](grid, degree)
        self.layers = nn.Sequential(
            *(KANLayer(*shape, self.basis, generator) for shape in pairwise(widths))
        )

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim != 2 or x.shape[1] != self.widths[0]:
            raise ValueError(f"x must be batch x {self.widths[0]}, not {tuple(x.shape)}")
        return apply_in_chunks(self.layers, x, row_floats=len(self.basis) * max(self.widths[:-1]))
