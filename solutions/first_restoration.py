"""Solutions for notebook 00."""

import torch
from torch import Tensor


def psnr(image: Tensor, truth: Tensor) -> float:
    return -10 * (image - truth).square().mean().log10().item()


def twin(x: Tensor) -> Tensor:
    """Stripes one pixel wide average to zero, so they are in the null space of A."""
    stripes = (-1) ** torch.arange(x.shape[-1])
    return x + 0.2 * stripes


# Wrong answers: (exercise, answer, a substring of the expected hint).
MISTAKES = [
    (psnr, lambda image, truth: -psnr(image, truth), "sign"),
    (psnr, lambda image, truth: -10 * (image - truth).square().mean().log(), "base 10"),
    (twin, lambda x: x + 0.2 * torch.randn_like(x), "different images"),
    (twin, lambda x: x, "That is x"),
    (psnr, lambda image, truth: 2 * psnr(image, truth), "root"),
    (psnr, lambda image, truth: -10 * (image - truth).square().sum().log10(), "their mean"),
    (psnr, lambda image, truth: -20 * (image - truth).abs().mean().log10(), "Square"),
    (twin, lambda x: x + 0.1, "different images"),
    (twin, lambda x: twin(x).clamp(0, 1), "Do not clip"),
    (twin, lambda x: x.lerp(twin(x), 0.01), "or nearly"),
]

# Other correct answers: (exercise, answer).
ALTERNATIVES = [
    (psnr, lambda image, truth: 20 * (1 / (image - truth).square().mean().sqrt()).log10()),
    (psnr, lambda image, truth: psnr(image.sub_(truth), 0 * truth)),
    (twin, lambda x: twin(x.mT).mT),
    (twin, lambda x: x.add_(twin(0 * x) * torch.rand(32, 1))),
    (twin, lambda x: twin(x).double()),
]
