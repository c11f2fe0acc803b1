"""Solutions for notebook 01."""

import math

import torch
from torch.fft import fft2, ifft2
from torch.nn import functional as F


def block_mean_adjoint(w: torch.Tensor) -> torch.Tensor:
    """Each pixel had weight 1/4 in its block's mean, so the adjoint replicates w / 4."""
    return w.repeat_interleave(2, dim=-2).repeat_interleave(2, dim=-1) / 4


def truncated_inverse(y: torch.Tensor, K: torch.Tensor, cutoff: float) -> torch.Tensor:
    return ifft2(torch.where(K.abs() > cutoff, fft2(y) / K, 0)).real


def discrepancy_weight(y: torch.Tensor, K: torch.Tensor, noise: float) -> float:
    """The range spans eight powers of ten, so bisect it at the geometric mean."""
    low, high = 1e-8, 1.0
    for _ in range(20):
        weight = math.sqrt(low * high)
        estimate = K.conj() * fft2(y) / (K.abs().square() + weight)
        residual_rms = (ifft2(K * estimate).real - y).square().mean().sqrt()
        low, high = (low, weight) if residual_rms > noise else (weight, high)
    return weight


# Wrong answers: (exercise, answer, a substring of the expected hint).
MISTAKES = [
    (block_mean_adjoint, lambda w: 4 * block_mean_adjoint(w), "an inverse"),
    (block_mean_adjoint, lambda w: w.repeat(1, 1, 2, 2) / 4, "dot-product test"),
    (truncated_inverse, lambda y, K, c: ifft2(fft2(y) / K * (K.abs() > c)).real, "NaN"),
    (truncated_inverse, lambda y, K, c: truncated_inverse(y, K.abs(), c), "K itself"),
    (truncated_inverse, lambda y, K, c: ifft2(fft2(y) / K.where(K.abs() > c, 1)).real, "be zero"),
    (truncated_inverse, lambda y, K, c: ifft2((fft2(y) / K).where(K.abs() > c, 0)), "complex"),
    (discrepancy_weight, lambda y, K, noise: noise**2, "too small"),
    (discrepancy_weight, lambda y, K, noise: discrepancy_weight(y, K, noise**0.5), "too large"),
    (block_mean_adjoint, lambda w: 2 * block_mean_adjoint(w), "what weight"),
    (block_mean_adjoint, lambda w: F.interpolate(w, scale_factor=2, mode="bilinear") / 4, "four"),
    (truncated_inverse, lambda y, K, c: truncated_inverse(y, K, c**0.5), "above the cutoff"),
    (truncated_inverse, lambda y, K, c: truncated_inverse(y, K, c**2), "be zero"),
    (discrepancy_weight, lambda y, K, noise: 0.0, "between"),
    (discrepancy_weight, lambda y, K, noise: discrepancy_weight(y, K, 0.001), "too small"),
]

# Other correct answers: (exercise, answer).
ALTERNATIVES = [
    (block_mean_adjoint, lambda w: torch.kron(w, torch.full((2, 2), 0.25))),
    (block_mean_adjoint, lambda w: F.interpolate(w.div_(4), scale_factor=2)),
    (block_mean_adjoint, lambda w: block_mean_adjoint(w).numpy()),
    (truncated_inverse, lambda y, K, c: ifft2(fft2(y) / K.masked_fill_(K.abs() < c, 1e30)).real),
    (truncated_inverse, lambda y, K, c: truncated_inverse(y.float(), K.cfloat(), c)),
    (truncated_inverse, lambda y, K, c: truncated_inverse(y, K, c).numpy()),
    (discrepancy_weight, lambda y, K, noise: torch.tensor(discrepancy_weight(y, K, noise))),
    (discrepancy_weight, lambda y, K, noise: discrepancy_weight(y, K, 1.015 * noise)),
]
