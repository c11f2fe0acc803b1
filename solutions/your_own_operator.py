"""Solutions for notebook 13."""

import torch
from torch import Tensor
from torch.fft import fft2, ifft2, irfft, rfft, rfftfreq

from kanpnp.operators.base import HasAdjoint


def coil_adjoint(y: Tensor, mask: Tensor, coils: Tensor) -> Tensor:
    """Broadcasting copies x to each coil, and the adjoint of copying is summation."""
    return (coils.conj() * ifft2(mask * y, norm="ortho")).real.sum(1, keepdim=True)


def mri_step(v: Tensor, y: Tensor, mask: Tensor, mu: float) -> Tensor:
    """A^T A multiplies by the mean of the mask at f and at -f."""
    mirrored_mask = mask.flip(0, 1).roll((1, 1), (0, 1))
    rhs = ifft2(mask * y, norm="ortho").real + mu / 2 * v
    return ifft2(fft2(rhs) / ((mask + mirrored_mask) / 2 + mu / 2)).real


def filtered_back_projection(y: Tensor, op: HasAdjoint) -> Tensor:
    """With few views it streaks more than the Wiener baseline, since it ignores missing angles."""
    view_count, detector_count = y.shape
    filtered = irfft(rfft(y, 4 * detector_count) * rfftfreq(4 * detector_count))[:, :detector_count]
    return op.A_adjoint(filtered) * torch.pi / view_count


def _apply_adjoint_by_autograd(y: Tensor, mask: Tensor, coils: Tensor) -> Tensor:
    x = torch.zeros(1, 1, *mask.shape, requires_grad=True)
    return torch.autograd.grad(mask * fft2(coils * x, norm="ortho"), x, y)[0]


def _solve_normal_equations(v: Tensor, y: Tensor, mask: Tensor, mu: float) -> Tensor:
    identity = torch.eye(v.numel()).to(v)
    A = (mask * fft2(identity.view(-1, *mask.shape), norm="ortho")).flatten(1).T
    rhs = (A.mH @ y.flatten()).real + mu / 2 * v.flatten()
    return torch.linalg.solve((A.mH @ A).real + mu / 2 * identity, rhs).view(v.shape)


def _filter_by_convolution(y: Tensor, op: HasAdjoint) -> Tensor:
    """The ramp's own kernel: 1/4 at lag 0, and -1 / (pi lag)^2 at odd lags."""
    lag = torch.arange(y.shape[1])[:, None] - torch.arange(y.shape[1])
    ramp = torch.where(lag == 0, 0.25, -(lag % 2) / (torch.pi * lag) ** 2)
    return op.A_adjoint(y @ ramp) * torch.pi / len(y)


def _solve_diagonal(diagonal: Tensor, v: Tensor, y: Tensor, mu: float) -> Tensor:
    return ifft2(fft2(ifft2(y, norm="ortho").real + mu / 2 * v) / (diagonal + mu / 2)).real


def _solve_over_complex_images(v: Tensor, y: Tensor, mask: Tensor, mu: float) -> Tensor:
    return ifft2((y + mu / 2 * fft2(v, norm="ortho")) / (mask + mu / 2), norm="ortho").real


_fbp = filtered_back_projection

# Wrong answers: (exercise, answer, a substring of the expected hint).
MISTAKES = [
    (coil_adjoint, lambda y, m, c: coil_adjoint(y, m, c.conj()), "conjugate"),
    (coil_adjoint, lambda y, m, c: coil_adjoint(y, m**0, c), "Apply the mask"),
    (coil_adjoint, lambda y, m, c: coil_adjoint(y, m, c) / y.shape[1], "not a mean"),
    (coil_adjoint, lambda y, m, c: (c.conj() * ifft2(m * y, norm="ortho")).real, "copying"),
    (coil_adjoint, lambda y, m, c: coil_adjoint(y, m, c) + 0j, "real part"),
    (coil_adjoint, lambda y, m, c: coil_adjoint(y, m, 1 / c.conj()), "adjoint test"),
    (mri_step, _solve_over_complex_images, "best complex image"),
    (mri_step, lambda v, y, m, mu: _solve_diagonal((m + m.flip(0, 1)) / 2, v, y, mu), "off by one"),
    (mri_step, lambda v, y, m, mu: _solve_diagonal(m, v, y, mu), "not zero"),
    (mri_step, lambda v, y, m, mu: mri_step(v, y, m, 2 * mu), "factor of 2"),
    (_fbp, lambda y, op: op.A_adjoint(y) * torch.pi / len(y), "absolute frequency"),
    (_fbp, lambda y, op: op.A_adjoint(irfft(rfft(y) * rfftfreq(y.shape[1]))), "Pad"),
    (_fbp, lambda y, op: 2 * _fbp(y, op), "pi / views"),
    (_fbp, lambda y, op: _fbp(y, op) * len(y) / 31, "pi / views"),
]

# Other correct answers: (exercise, answer).
ALTERNATIVES = [
    (coil_adjoint, _apply_adjoint_by_autograd),
    (coil_adjoint, lambda y, m, c: coil_adjoint(y.mul_(m).cdouble(), m**0, c).numpy()),
    (mri_step, _solve_normal_equations),
    (mri_step, lambda v, y, m, mu: mri_step(v.float(), y.cfloat(), m.float(), mu)),
    (_fbp, _filter_by_convolution),
    (_fbp, lambda y, op: _fbp(y.double(), op).relu()),
]
