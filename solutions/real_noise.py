"""Solutions for notebook 11."""

import torch
from torch import Tensor
from torch.fft import fft2, fftshift, ifft2


def spectrum_from_pairs(first: Tensor, second: Tensor) -> Tensor:
    """The signal cancels in the difference, and the two variances add."""
    return fft2(first - second, norm="ortho").abs().square().mean(0) / 2


def stabilise(y: Tensor, a: float, b: float) -> Tensor:
    """The integral of 1 / sqrt(a y + b). A nonlinear g does not commute with a blur, so g(y) is
    not linear in x, and the data-fidelity prox would lose its closed form."""
    return 2 / a * (a * y + b).sqrt() if a else y / b**0.5


def whitened_enlarging_step(v: Tensor, y: Tensor, K: Tensor, S: Tensor, mu: float) -> Tensor:
    """The noise is added after decimation, so S is not folded."""
    scale = v.shape[-1] // y.shape[-1]

    def fold(spectrum: Tensor) -> Tensor:
        return spectrum.unflatten(-1, (scale, -1)).unflatten(-3, (scale, -1)).mean((-4, -2))

    w = (fft2(y) - fold(K * fft2(v))) / (fold(K.abs().square()) + mu / 2 * S)
    return v + ifft2(K.conj() * w.tile(scale, scale)).real


def _solve_normal_equations(v: Tensor, y: Tensor, K: Tensor, S: Tensor, mu: float) -> Tensor:
    def whiten(image: Tensor) -> Tensor:
        return ifft2(fft2(image) / S.sqrt()).real

    scale = v.shape[-1] // y.shape[-1]
    impulses = torch.eye(v[0, 0].numel()).to(v).view(-1, 1, *v.shape[-2:])
    A = whiten(ifft2(K * fft2(impulses)).real[..., ::scale, ::scale]).flatten(1).T
    target = A.T @ whiten(y)[0].flatten(1).T + mu / 2 * v[0].flatten(1).T
    return torch.linalg.solve(A.T @ A + mu / 2 * impulses.flatten(1), target).T.reshape(v.shape)


_solve_prox = whitened_enlarging_step

# Wrong answers: (exercise, answer, a substring of the expected hint).
MISTAKES = [
    (spectrum_from_pairs, lambda a, b: 2 * spectrum_from_pairs(a, b), "Twice"),
    (spectrum_from_pairs, lambda a, b: fft2(a - b).abs().square().mean(0) / 2, "number of pixels"),
    (spectrum_from_pairs, lambda a, b: fft2(a - b).mean(0).abs().square(), "only then"),
    (spectrum_from_pairs, lambda a, b: spectrum_from_pairs(a, 0 * b), "Cancel the scene"),
    (spectrum_from_pairs, lambda a, b: spectrum_from_pairs(a, b).sqrt(), "square the size"),
    (spectrum_from_pairs, lambda a, b: fftshift(spectrum_from_pairs(a, b)), "corner"),
    (spectrum_from_pairs, lambda a, b: fft2(a - b).square().mean(0), "real"),
    (stabilise, lambda y, a, b: y / (a * y + b).sqrt(), "integrate"),
    (stabilise, lambda y, a, b: 2 * (y / a + 3 / 8).sqrt(), "still depends"),
    (stabilise, lambda y, a, b: stabilise(y, a, b) / 2, "not 1"),
    (stabilise, lambda y, a, b: 2 * (a * y + b).sqrt() / a, "not finite"),
    (stabilise, lambda y, a, b: 1 / (a * y + b).sqrt(), "rise"),
    (_solve_prox, lambda v, y, K, S, mu: _solve_prox(v, y, K, S**0, mu), "white noise"),
    (_solve_prox, lambda v, y, K, S, mu: _solve_prox(v, y, K, 1 / S, mu), "noisiest"),
    (_solve_prox, lambda v, y, K, S, mu: _solve_prox(v, y, K, S.sqrt(), mu), "roots cancel"),
    (_solve_prox, lambda v, y, K, S, mu: _solve_prox(v, y, K, S, 2 * mu), "factor of 2"),
    (_solve_prox, lambda v, y, K, S, mu: _solve_prox(v, y, K.abs(), S, mu), "conjugate"),
]

# Other correct answers: (exercise, answer).
ALTERNATIVES = [
    (spectrum_from_pairs, lambda a, b: fft2(a.sub_(b)).var(0).numpy() / (2 * a[0].numel())),
    (spectrum_from_pairs, lambda a, b: spectrum_from_pairs(a[::2].double(), b[::2].double())),
    (stabilise, lambda y, a, b: 2 * y / ((a * y + b).sqrt() + b**0.5)),
    (stabilise, lambda y, a, b: stabilise(y.float(), a, b) - 7),
    (_solve_prox, _solve_normal_equations),
    (
        _solve_prox,
        lambda v, y, K, S, mu: _solve_prox(v.float(), y.float(), K.cfloat(), S.float(), mu),
    ),
]
