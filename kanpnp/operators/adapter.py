"""Adapts a user's operator, with any shapes, dtype and scale, to the solver's conventions."""

from functools import partial

import torch
from torch import Tensor

from kanpnp.operators.base import (
    HasAdjoint,
    HasProx,
    LinearOperator,
    Prox,
    Shape,
    call_user_code,
    check_adjoint,
)
from kanpnp.utils.validation import MAX_UNTILED_PIXELS, check_size


class OperatorAdapter(LinearOperator):
    """Maps a real N x C x H x W image, with C = 1 or 3, to 1 x 1 x 1 x M real measurements.

    They are divided by `gain`, so that a typical row of A has a norm of 1.

    Args:
        wrapped: any object with `A` and `A_adjoint`, and optionally `prox_l2`.
        y: measurements, with the shape and dtype that `wrapped.A` returns.
    """

    def __init__(self, wrapped: HasAdjoint, y: Tensor) -> None:
        self.wrapped, self.gain = wrapped, 1.0
        self._y_like, self._x_like = y, call_user_code(wrapped.A_adjoint, y).detach()
        shape = self._x_like.shape
        if len(shape) < 2 or min(shape[-2:]) < 2:
            raise ValueError(f"op.A_adjoint must give an image, ... x H x W, not {tuple(shape)}")
        check_size("the result", shape[-2], shape[-1], MAX_UNTILED_PIXELS)
        channels = 3 if shape[-3:-2] == (3,) else 1  # other stacks become a batch of grey planes
        self.is_stack = shape[-3:-2].numel() != channels  # such as real and imaginary parts
        self.input_shape = (shape[:-2].numel() // channels, channels, *shape[-2:])

        generator = torch.Generator().manual_seed(0)
        probe = torch.randn(self.input_shape, generator=generator, device="cpu")
        response = call_user_code(wrapped.A, self._to_wrapped_x(probe)).detach()
        if response.shape != y.shape or response.is_complex() != y.is_complex():
            actual, expected = (f"{tuple(t.shape)} of {t.dtype}" for t in (response, y))
            raise ValueError(f"op.A gives shape {actual}, but y is {expected}")
        response = self.flatten_measurements(response)
        self.is_measured = response != 0  # a sampling mask often leaves zeros in y
        if not self.is_measured.any():
            raise ValueError("op.A measures nothing: it gives only zeros")
        self.gain = response[self.is_measured].double().square().mean().sqrt().item()
        check_adjoint(self, probe.float(), response)
        if isinstance(wrapped, HasProx):
            solution = call_user_code(wrapped.prox_l2, self._to_wrapped_x(probe), y, self.gain**-2)
            # The prox over complex images differs from the prox over real ones.
            if not solution.is_complex():
                self.custom_prox = partial(self._apply_wrapped_prox, wrapped.prox_l2)

    def A(self, x: Tensor) -> Tensor:
        y = call_user_code(self.wrapped.A, self._to_wrapped_x(x)).detach()
        return self.flatten_measurements(y).to(x)

    def A_adjoint(self, y: Tensor) -> Tensor:
        x = call_user_code(self.wrapped.A_adjoint, self._to_wrapped_y(y / self.gain)).detach()
        return x.real.reshape(self.input_shape).to(y)

    def get_input_shape(self, output_shape: Shape) -> Shape:
        return self.input_shape

    def get_output_shape(self, input_shape: Shape) -> Shape:
        return self.is_measured.shape

    @property
    def noise_gain(self) -> float:
        """The wrapped operator's noise level over ours. A complex variance sums both parts'."""
        return self.gain * (2**0.5 if self._y_like.is_complex() else 1)

    def flatten_measurements(self, y: Tensor) -> Tensor:
        """Convert the wrapped operator's measurements to this one's."""
        parts = torch.view_as_real(y.resolve_conj()) if y.is_complex() else y
        return (parts.reshape(1, 1, 1, -1) / self.gain).float()

    def to_wrapped_image(self, x: Tensor) -> Tensor:
        """Give x the shape, precision and device of the wrapped operator's images."""
        return x.reshape(self._x_like.shape).to(self._x_like.real)

    def _apply_wrapped_prox(self, prox: Prox, z: Tensor, y: Tensor, gamma: float) -> Tensor:
        arguments = self._to_wrapped_x(z), self._to_wrapped_y(y * self.gain), gamma / self.gain**2
        return call_user_code(prox, *arguments).detach().reshape(z.shape).to(z)

    def _to_wrapped_x(self, x: Tensor) -> Tensor:
        return x.reshape(self._x_like.shape).to(self._x_like)

    def _to_wrapped_y(self, y: Tensor) -> Tensor:
        parts = torch.view_as_complex(y.reshape(-1, 2)) if self._y_like.is_complex() else y
        return parts.reshape(self._y_like.shape).to(self._y_like)
