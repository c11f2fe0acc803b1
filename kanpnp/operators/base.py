"""The base class of every forward operator: the A in y = A x + noise."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from kanpnp.utils.padding import Size
from kanpnp.utils.torch_state import use_caller_state

type Shape = tuple[int, ...]  # N x C x spatial axes
type Prox = Callable[[Tensor, Tensor, float], Tensor]  # the signature of `HasProx.prox_l2`

ADJOINT_TOLERANCE = 0.01  # relative
PROBE_COUNT = 4  # one random pair can be nearly orthogonal to the error


@runtime_checkable
class HasProx(Protocol):
    def prox_l2(self, z: Tensor, y: Tensor, gamma: float) -> Tensor:
        """Return argmin_x gamma/2 |A x - y|^2 + 1/2 |x - z|^2."""


@runtime_checkable
class HasAdjoint(Protocol):
    """What a user's operator must provide."""

    def A(self, x: Tensor, /) -> Tensor: ...

    def A_adjoint(self, y: Tensor, /) -> Tensor: ...


class CirculantGram(NamedTuple):
    """A A^T as it would be on a periodic domain, where the FFT diagonalises it."""

    eigenvalues: Tensor  # on the grid of rfftn, or a scalar if A A^T = I
    size: Size  # of that domain
    convolve: Callable[[Tensor, Tensor], Tensor]  # (spectrum, measurements) -> measurements
    # spectrum -> the exact map (A A^T + convolution with that spectrum)
    make_shifted_gram: Callable[[Tensor], Callable[[Tensor], Tensor]]
    is_periodic: bool  # whether convolving with 1 / `eigenvalues` inverts A A^T exactly


class LinearOperator(ABC):
    """A linear map from images, N x C x spatial axes, to measurements."""

    custom_prox: Prox | None = None  # a user's own solver, which replaces `DataFidelity`'s

    @abstractmethod
    def A(self, x: Tensor) -> Tensor:
        """Return the noise-free measurements of the image x."""

    @abstractmethod
    def A_adjoint(self, y: Tensor) -> Tensor:
        """Return A^T y."""

    @abstractmethod
    def get_input_shape(self, output_shape: Shape) -> Shape:
        """Return the shape of the image whose measurements have `output_shape`."""

    @abstractmethod
    def get_output_shape(self, input_shape: Shape) -> Shape:
        """Return the shape of the measurements of an image of `input_shape`."""

    @property
    def preconditioner(self) -> CirculantGram | None:
        """A circulant approximation of A A^T, if there is one."""
        return None

    def to_latent(self, y: Tensor) -> "LinearOperator":
        """Return this operator on the latent image: all the pixels that y depends on.

        It computes with the dtype and on the device of y.
        """
        return self

    def pad(self, image: Tensor) -> Tensor:
        """Extend the field of view to a latent image."""
        return image

    def crop(self, latent: Tensor) -> Tensor:
        """Return the field of view of a latent image."""
        return latent


class WrappedOperator(LinearOperator):
    """A user's `A` and `A_adjoint` on real images, after a test of the adjoint.

    Args:
        wrapped: the user's operator.
        x_like, y_like: have the shape, dtype and device of its input and its output.
        prox: the user's own `prox_l2`, if any.
    """

    def __init__(
        self, wrapped: HasAdjoint, x_like: Tensor, y_like: Tensor, prox: Prox | None = None
    ) -> None:
        self.custom_prox = prox and partial(call_user_code, prox)
        self.wrapped, self.input_shape, self.output_shape = wrapped, x_like.shape, y_like.shape
        check_adjoint(self, x_like, y_like)

    def A(self, x: Tensor) -> Tensor:
        return call_user_code(self.wrapped.A, x)

    def A_adjoint(self, y: Tensor) -> Tensor:
        return call_user_code(self.wrapped.A_adjoint, y).real

    def get_input_shape(self, output_shape: Shape) -> Shape:
        return self.input_shape

    def get_output_shape(self, input_shape: Shape) -> Shape:
        return self.output_shape


def require_operator(op: object) -> HasAdjoint:
    """Return `op`, or raise a TypeError if it lacks `A` or `A_adjoint`."""
    if not isinstance(op, HasAdjoint) or isinstance(op, type):
        raise TypeError(
            f"op must be an operator such as kp.Blur(), with both A and A_adjoint, not {op!r:.60}"
        )
    return op


def call_user_code(method: Callable[..., Tensor], *arguments: object) -> Tensor:
    """Call a method of a user's operator, which may work in place, or use autograd."""
    copies = [a.clone() if isinstance(a, Tensor) else a for a in arguments]
    with use_caller_state(), torch.enable_grad():
        result = method(*copies)
    if not isinstance(result, Tensor):
        raise TypeError(f"op must return torch tensors, not {type(result).__name__}")
    return result if torch.is_grad_enabled() else result.detach()


@torch.no_grad()
def check_adjoint(op: HasAdjoint, x_like: Tensor, y_like: Tensor) -> None:
    """Require <A u, v> = <u, A^T v> for random u shaped like `x_like`, and v in the range of A.

    With a wrong adjoint, CG returns a wrong solution and reports no error. Independent u and v
    detect an error such as a shift, and v = A u detects a wrong scale.
    """

    def compute_inner_product(a: Tensor, b: Tensor) -> float:
        return (a.conj() * b).real.sum(dtype=torch.float64).item()

    def require_shape(method: str, output: Tensor, like: Tensor) -> Tensor:
        if output.shape != like.shape:
            raise ValueError(
                f"op.{method} gives shape {tuple(output.shape)}, not {tuple(like.shape)}"
            )
        return output

    generator = torch.Generator().manual_seed(0)
    us = torch.randn(PROBE_COUNT, *x_like.shape, generator=generator, device="cpu").to(x_like)
    vs = [require_shape("A", op.A(u), y_like) for u in us]
    errors, energy = np.empty((PROBE_COUNT, PROBE_COUNT)), 0.0
    for j, v in enumerate(vs):
        ATv = require_shape("A_adjoint", op.A_adjoint(v), x_like)
        energy += compute_inner_product(ATv, ATv) / PROBE_COUNT  # the variance of <u, A^T v>
        for i, (u, Au) in enumerate(zip(us, vs, strict=True)):
            errors[i, j] = compute_inner_product(Au, v) - compute_inner_product(u, ATv)
    is_independent = ~np.eye(PROBE_COUNT, dtype=bool)
    scale_error = abs(errors.trace()) / (sum(compute_inner_product(v, v) for v in vs) + 1e-300)
    for error in scale_error, (np.mean(errors[is_independent] ** 2) / (energy + 1e-300)) ** 0.5:
        if not error < ADJOINT_TOLERANCE:
            raise ValueError(
                "op.A_adjoint is not the adjoint of op.A: <A u, v> and <u, A_adjoint(v)> differ by "
                f"{error:.0%} for random u and v; torch.func.vjp of A gives the exact adjoint"
            )
