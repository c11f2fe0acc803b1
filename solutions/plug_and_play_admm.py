"""Solutions for notebook 02."""

import torch

import kanpnp as kp
from kanpnp.optim.admm import Denoiser


def fit_known_pixels(
    v: torch.Tensor, y: torch.Tensor, mask: torch.Tensor, mu: float
) -> torch.Tensor:
    """The blur's formula, with pixels in place of frequencies and the mask in place of K."""
    return (mask * y + mu / 2 * v) / (mask + mu / 2)


def gradient_then_denoise(
    x: torch.Tensor, y: torch.Tensor, op: kp.Blur, denoiser: Denoiser, sigma: float, rate: float
) -> torch.Tensor:
    gradient = 2 * op.A_adjoint(op.A(x) - y)
    return denoiser(x - rate * gradient, sigma)


def shrink_vector(v: torch.Tensor, t: float) -> torch.Tensor:
    """Keep the direction, and soft-threshold the length."""
    length = v.norm()
    return v * (1 - t / length) if length > t else 0 * v


def _step_by_autograd(
    x: torch.Tensor, y: torch.Tensor, op: kp.Blur, denoiser: Denoiser, sigma: float, rate: float
) -> torch.Tensor:
    (gradient,) = torch.autograd.grad((op.A(x.requires_grad_()) - y).square().sum(), x)
    return denoiser(x - rate * gradient, sigma)


# Wrong answers: (exercise, answer, a substring of the expected hint).
MISTAKES = [
    (fit_known_pixels, lambda v, y, mask, mu: (y + mu * v) / (mask + mu), "factor of 2"),
    (fit_known_pixels, lambda v, y, mask, mu: (2 * y + mu * v) / (2 + mu), "missing pixel"),
    (fit_known_pixels, lambda v, y, mask, mu: y + (1 - mask) * v, "between y and v"),
    (
        gradient_then_denoise,
        lambda x, y, op, H, sigma, rate: gradient_then_denoise(x, y, op, H, sigma, -rate),
        "uphill",
    ),
    (
        gradient_then_denoise,
        lambda x, y, op, H, sigma, rate: H(x - rate * op.A_adjoint(op.A(x) - y), sigma),
        "half as long",
    ),
    (
        gradient_then_denoise,
        lambda x, y, op, H, sigma, rate: H(x - 2 * rate * op.A(op.A(x) - y), sigma),
        "adjoint",
    ),
    (shrink_vector, lambda v, t: v.sign() * (v.abs() - t).clamp(min=0), "same way"),
    (shrink_vector, lambda v, t: v / (1 + t), "single number"),
    (shrink_vector, lambda v, t: v * (1 - t / v.norm()), "shorter than t"),
    (shrink_vector, lambda v, t: v / v.norm() * (v.norm() - t).clamp(min=0), "NaN"),
    (shrink_vector, lambda v, t: shrink_vector(v, t / 2), "single number"),
    (shrink_vector, lambda v, t: v * max(0, 1 - t / v.abs().sum()), "single number"),
    (
        gradient_then_denoise,
        lambda x, y, op, H, sigma, rate: H(x, sigma) - 2 * rate * op.A_adjoint(op.A(x) - y),
        "then denoise",
    ),
]

# Other correct answers: (exercise, answer).
ALTERNATIVES = [
    (fit_known_pixels, lambda v, y, m, mu: torch.where(m > 0, (2 * y + mu * v) / (2 + mu), v)),
    (fit_known_pixels, lambda v, y, m, mu: v.lerp_(y, m / (1 + mu / 2))),
    (fit_known_pixels, lambda v, y, m, mu: fit_known_pixels(v.double(), y, m, mu)),
    (gradient_then_denoise, _step_by_autograd),
    (
        gradient_then_denoise,
        lambda x, y, op, H, s, rate: H(x.add_(op.A_adjoint(y - op.A(x)), alpha=2 * rate), sigma=s),
    ),
    (shrink_vector, lambda v, t: v - v * t / v.norm().clamp(min=t)),
    (shrink_vector, lambda v, t: v.mul_((1 - t / (v.norm() + 1e-12)).relu())),
    (shrink_vector, lambda v, t: shrink_vector(v.double(), t)),
]
