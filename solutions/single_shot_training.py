"""Solutions for notebook 05."""

from collections.abc import Callable
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional as F

type Resize = Callable[[Tensor], Tensor]
type Denoiser = Callable[[Tensor, float], Tensor]


def hard_threshold(v: Tensor, bank: Tensor, t: float) -> Tensor:
    responses = F.conv2d(v, bank)
    small = responses * (responses.abs() < t)
    removed = F.conv_transpose2d(small, bank)
    patch_count = F.conv_transpose2d(torch.ones_like(small[:, :1]), torch.ones_like(bank[:1]))
    return v - removed / patch_count


def noise_after_shrinking(resize: Resize, side: int, sigma: float) -> Tensor:
    """A mean of 2 x 2 pixels halves the noise."""
    impulses = torch.eye(side**2).view(-1, 1, side, side)
    weights = resize(impulses)[:, 0]
    variance = sigma**2 * weights.square().sum(0)
    return variance.sqrt()


def self_ensemble(denoise: Denoiser, v: Tensor, sigma: float) -> Tensor:
    outputs = []
    for rotation_count, margin in product(range(4), (0, 1)):
        transformed = F.pad(v, [margin] * 4, mode="reflect").rot90(rotation_count, (2, 3))
        x = denoise(transformed, sigma).rot90(-rotation_count, (2, 3))
        outputs.append(F.pad(x, [-margin] * 4))  # negative padding crops
    return torch.stack(outputs).mean(0)


def _filter_patches(v: Tensor, bank: Tensor, shrink: Resize, count_patches: bool = True) -> Tensor:
    """Apply `shrink` to each patch's filter responses, and average the synthesised patches."""
    size, filters, shape = bank.shape[-1], bank.flatten(1), (v.shape[-2], v.shape[-1])
    patches = filters.T @ shrink(filters @ F.unfold(v, size))
    patch_count = F.fold(torch.ones_like(patches), shape, size) if count_patches else size**2
    return F.fold(patches, shape, size) / patch_count


def _propagate_noise_by_jacobian(resize: Resize, side: int, sigma: float) -> Tensor:
    weights = torch.autograd.functional.jacobian(resize, torch.zeros(1, 1, side, side))
    return sigma * weights[0, 0].flatten(2).norm(dim=2)


def _average_rotating_first(
    denoise: Denoiser,
    v: Tensor,
    sigma: float,
    margins: tuple[int, ...] = (0, 1),
    rotation_count: int = 4,
) -> Tensor:
    total = torch.zeros_like(v)
    for n, k in product(margins, range(rotation_count)):
        x = denoise(F.pad(v.rot90(-k, (2, 3)), [n] * 4, mode="replicate"), sigma)
        total += (x[..., 1:-1, 1:-1] if n else x).rot90(k, (2, 3))
    return total / (len(margins) * rotation_count)


# Wrong answers: (exercise, answer, a substring of the expected hint).
MISTAKES = [
    (hard_threshold, lambda v, W, t: v - _filter_patches(v, W, lambda c: c.clamp(-t, t)), "clips"),
    (hard_threshold, lambda v, W, t: v - hard_threshold(v, W, t), "Subtract it"),
    (
        hard_threshold,
        lambda v, W, t: _filter_patches(v, W, lambda c: F.hardshrink(c, t)),
        "complete",
    ),
    (hard_threshold, lambda v, W, t: v - _filter_patches(v, W, lambda c: c * (c < t)), "size"),
    (
        hard_threshold,
        lambda v, W, t: v - _filter_patches(v, W, lambda c: c * (c.abs() < t), count_patches=False),
        "Count the patches",
    ),
    (noise_after_shrinking, lambda f, n, s: s * f(torch.ones(1, 1, n, n))[0, 0], "Variances add"),
    (noise_after_shrinking, lambda f, n, s: f(s * torch.randn(999, 1, n, n)).std(0)[0], "exactly"),
    (noise_after_shrinking, lambda f, n, s: noise_after_shrinking(f, n, s) ** 2, "square root"),
    (noise_after_shrinking, lambda f, n, s: noise_after_shrinking(f, n, 1), "scale it"),
    (noise_after_shrinking, lambda f, n, s: s / 2, "shape"),
    (self_ensemble, lambda H, v, s: H(v, s), "missing"),
    (self_ensemble, lambda H, v, s: _average_rotating_first(H, v, s, margins=(0,)), "missing"),
    (self_ensemble, lambda H, v, s: _average_rotating_first(H, v, s, rotation_count=2), "missing"),
    (self_ensemble, lambda H, v, s: 8 * self_ensemble(H, v, s), "take the mean"),
    (self_ensemble, lambda H, v, s: (H(v, s) + H(v.roll(1, 2), s)) / 2, "undo"),
]

# Other correct answers: (exercise, answer).
ALTERNATIVES = [
    (hard_threshold, lambda v, W, t: v - _filter_patches(v, W, lambda c: c - F.hardshrink(c, t))),
    (hard_threshold, lambda v, W, t: v.copy_(hard_threshold(v, W, t))),
    (hard_threshold, lambda v, W, t: hard_threshold(v.double(), W.double(), t)),
    (noise_after_shrinking, _propagate_noise_by_jacobian),
    (noise_after_shrinking, lambda f, n, s: noise_after_shrinking(f, n, s).numpy()),
    (self_ensemble, _average_rotating_first),
    (self_ensemble, lambda H, v, s: self_ensemble(H, v.double(), s)),
]
