"""The data fidelity f of eq. 17, and its proximal operator: the data step of ADMM."""

import copy
import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self

import torch
from torch import Tensor

from kanpnp.operators.base import (
    CirculantGram,
    HasAdjoint,
    HasProx,
    LinearOperator,
    Prox,
    WrappedOperator,
    require_operator,
)
from kanpnp.operators.conjugate_gradient import LinearMap, solve_cg
from kanpnp.operators.noise_model import NoiseModel

MAX_CG_STEPS = 2000
MIN_FLOAT32_NOISE = 3e-4  # with less noise, an exact data step needs float64


class InexactDataStep(RuntimeWarning):
    """CG reached its step limit, so the convergence proofs do not apply."""


class LinearSystem(NamedTuple):
    """matrix(w) = b. The prox adds to_image(w) to its input."""

    matrix: LinearMap
    b: Tensor
    preconditioner: LinearMap
    to_image: LinearMap
    is_direct: bool = False  # the preconditioner is the exact inverse


class DataFidelity:
    """f(z) = |S^(-1/2) W (A z - y)|^2. With S = W = I, it is the paper's |A z - y|^2.

    Args:
        op: A.
        noise: gives S, the noise's power spectral density (PSD), scaled to a variance of 1. Without
            it, or if `op` has no preconditioner, S = I.
        weights: W, which broadcasts against y: one over each measurement's relative standard
            deviation, and zero for a missing one. None means W = I.
    """

    def __init__(
        self, op: LinearOperator, noise: NoiseModel | None = None, weights: Tensor | None = None
    ) -> None:
        self.op, self.noise = op, noise or NoiseModel.from_sigma(0)
        self.sigma = self.noise.level
        self.converged = True  # whether the latest prox met its tolerance
        self._atol, self._rtol, self._max_steps = 0.0, 0.0, MAX_CG_STEPS
        self._warm_start: Tensor | None = None

        self._psd: Tensor | None = None
        self._build_system: Callable[..., LinearSystem] = DataFidelity._build_normal_equations
        if gram := op.preconditioner:
            self._build_system = partial(DataFidelity._build_dual_system, gram=gram)
            if not self.noise.is_white:
                self._psd = (self.noise.evaluate_psd(gram.size) / self.sigma**2).to(
                    gram.eigenvalues
                )
        self._set_weights(weights)

    def _set_weights(self, weights: Tensor | None) -> None:
        self.weights, self._mask, self._is_binary = weights, None, True
        if weights is not None:
            self._mask = weights.sign()
            self._is_binary = torch.equal(weights, self._mask)

    def exclude_measurements(self, is_excluded: Tensor) -> Self:
        """Return a copy whose weights are zero where `is_excluded`, a mask of 0 and 1, is 1."""
        fidelity = copy.copy(self)
        fidelity._set_weights(_multiply(self.weights, 1 - is_excluded))
        return fidelity

    def with_tolerance(self, atol: float, rtol: float = 0.0, max_steps: int | None = None) -> Self:
        """Return a copy for one run of ADMM, in which each prox warm-starts the next.

        CG stops at an RMS error of `atol`, or of `rtol` times the standard deviation that the prox
        assumes in its input if that is larger. The default is rounding error.
        """
        fidelity = copy.copy(self)
        fidelity._atol, fidelity._rtol, fidelity._warm_start = atol, rtol, None
        fidelity._max_steps = max_steps or self._max_steps
        return fidelity

    def prox_l2(self, z: Tensor, y: Tensor, gamma: float) -> Tensor:
        """Return argmin_x gamma/2 f(x) + 1/2 |x - z|^2, for the measurements y."""
        if self.op.custom_prox:
            return self.op.custom_prox(z, y, gamma)
        residual = _multiply(self.weights, y - self.op.A(z))
        system = self._build_system(self, residual, gamma)
        if system.is_direct:
            return z + system.to_image(system.preconditioner(system.b)).to(z.dtype)

        tolerance = max(self._atol, self._rtol * self.sigma * gamma**0.5)
        self._warm_start, self.converged = solve_cg(
            system.matrix,
            system.b,
            torch.zeros_like(system.b) if self._warm_start is None else self._warm_start,
            system.preconditioner,
            tolerance or 50 * torch.finfo(z.dtype).eps * system.b.square().mean().sqrt().item(),
            self._max_steps,
        )
        return z + system.to_image(self._warm_start).to(z.dtype)

    def _build_normal_equations(self, residual: Tensor, gamma: float) -> LinearSystem:
        """x = z + w, where (A^T W^2 A + I/gamma) w = A^T W^2 (y - A z)."""
        op, W = self.op, self.weights
        return LinearSystem(
            matrix=lambda w: op.A_adjoint(_multiply(W, _multiply(W, op.A(w)))) + w / gamma,
            b=op.A_adjoint(_multiply(W, residual)),
            preconditioner=lambda r: r / (1 + 1 / gamma),
            to_image=lambda w: w,
        )

    def _build_dual_system(
        self, residual: Tensor, gamma: float, gram: CirculantGram
    ) -> LinearSystem:
        """x = z + A^T W w, where (W A A^T W + S/gamma) w = W (y - A z), by Woodbury's identity.

        With W = I on a periodic domain, the FFT diagonalises this matrix. Otherwise that diagonal
        is the preconditioner.
        """
        op, W, mask = self.op, self.weights, self._mask
        noise = (gram.eigenvalues.new_ones(()) if self._psd is None else self._psd) / gamma
        total = gram.eigenvalues + noise
        inverse, scale = 1 / total, mask
        if W is not None and not self._is_binary:  # W scales only the A A^T part of the matrix
            noise_fraction = (noise * inverse).mean()
            scale = _multiply(mask, (W * W * (1 - noise_fraction) + noise_fraction).rsqrt())

        convolve = gram.convolve
        apply_gram = gram.make_shifted_gram(noise if self._is_binary else noise.new_zeros(()))

        def apply_matrix(w: Tensor) -> Tensor:
            if self._is_binary:  # one pair of FFTs serves both terms
                return _multiply(mask, apply_gram(w))
            return _multiply(W, apply_gram(_multiply(W, w))) + _multiply(mask, convolve(noise, w))

        return LinearSystem(
            apply_matrix,
            residual,
            preconditioner=lambda r: _multiply(scale, convolve(inverse, _multiply(scale, r))),
            to_image=lambda w: op.A_adjoint(_multiply(W, w)),
            is_direct=total.ndim == 0 or (gram.is_periodic and W is None),
        )


def build_fidelity(
    op: LinearOperator,
    y: Tensor,
    noise: NoiseModel,
    weights: Tensor | None = None,
    allow_float64: bool = True,
) -> DataFidelity:
    """Return the data fidelity on the latent image behind y, in the precision that it needs."""
    like = y.double() if allow_float64 and noise.level < MIN_FLOAT32_NOISE else y
    return DataFidelity(op.to_latent(like), noise, weights)


def solve_prox(op: LinearOperator, z: Tensor, y: Tensor, gamma: float) -> Tensor:
    """Return argmin_x gamma/2 |A x - y|^2 + 1/2 |x - z|^2 to rounding error, or else warn."""
    fidelity = DataFidelity(op)
    x = fidelity.prox_l2(z, y, gamma)
    if not fidelity.converged:
        message = f"the data step stopped at its step limit, {MAX_CG_STEPS}; increase mu"
        warnings.warn(message, InexactDataStep, stacklevel=3)
    return x


def get_prox(op: HasProx | HasAdjoint, x_like: Tensor, y_like: Tensor) -> Prox:
    """Return the operator's own `prox_l2`, or else `solve_prox` for images like `x_like`."""
    if isinstance(op, HasProx):
        return op.prox_l2
    return partial(solve_prox, WrappedOperator(require_operator(op), x_like, y_like))


def _multiply(weights: Tensor | None, y: Tensor) -> Tensor:
    return y if weights is None else weights * y
