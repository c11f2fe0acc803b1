"""Inpainting: the identity, with a weight of zero for each missing pixel."""

import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional as F

from kanpnp.operators.convolution import Convolution, Denoising
from kanpnp.operators.fidelity import DataFidelity
from kanpnp.utils.padding import Size

SMOOTHING_STEPS = 4  # at each level of the pyramid


class Inpainting(Denoising):
    """`known` is H x W, and true where the pixel was measured. Elsewhere, y may hold any value.

    >>> Inpainting([[True, False]]).A(torch.ones(1, 1, 1, 2))
    tensor([[[[1., 0.]]]])
    """

    def __init__(self, known: Tensor | ArrayLike) -> None:
        super().__init__()
        known = torch.as_tensor(known)
        if known.ndim < 2 or known.shape[:-2].numel() != 1:
            raise ValueError(f"known must be height x width, not {tuple(known.shape)}")
        if known.dtype != torch.bool and not ((known == 0) | (known == 1)).all():
            raise ValueError("known must hold only true and false, or 1 and 0")
        if not known.any():
            raise ValueError("no pixel is known")
        self.known = known.reshape(known.shape[-2:]) == 1

    def A(self, x: Tensor) -> Tensor:
        """Return x, with zero at each missing pixel."""
        if x.shape[-2:] != self.known.shape:
            sizes = (f"{t.shape[-1]} x {t.shape[-2]}" for t in (self.known, x))
            raise ValueError("the mask has {} pixels, but the image has {}".format(*sizes))
        return x.where(self.known.to(x.device), 0)

    def A_adjoint(self, y: Tensor, size: Size | None = None) -> Tensor:
        return self.A(y)

    def prox_l2(self, z: Tensor, y: Tensor, gamma: float) -> Tensor:
        identity = self.to_periodic().to_latent(z)
        return DataFidelity(identity, weights=self.known.to(z)).prox_l2(z, self.A(y), gamma)

    def interpolate(self, y: Tensor) -> Tensor:
        """Return y, with each missing pixel filled by smooth interpolation."""
        return _fill_coarse_to_fine(Inpainting.A(self, y), self.known.to(y)[None, None])

    def split_missing(self, y: Tensor) -> tuple[Tensor, Convolution, Tensor]:
        if min(y.shape[-2:]) < 2:
            raise ValueError(f"y must be at least 2 x 2 for inpainting, not {tuple(y.shape[-2:])}")
        op = Denoising() if self.is_builtin else self
        return self.interpolate(y), op, self.known.to(y.device)[None, None]


def _fill_coarse_to_fine(masked: Tensor, mask: Tensor) -> Tensor:
    """Approximate harmonic interpolation: fill a half-size copy, upsample it, and smooth it.

    `mask` is the fraction of each pixel that is known, and `masked` is the image times that.
    """
    is_known, image = mask > 0, masked / mask.clamp(min=torch.finfo(mask.dtype).tiny)
    if is_known.all():
        return image
    coarse = _fill_coarse_to_fine(*(F.avg_pool2d(t, 2, ceil_mode=True) for t in (masked, mask)))
    height, width = mask.shape[-2:]
    upsampled = F.interpolate(coarse, scale_factor=2, mode="bilinear")[..., :height, :width]
    image = image.where(is_known, upsampled)
    for _ in range(SMOOTHING_STEPS):
        padded = F.pad(image, [1] * 4, "replicate")
        image = image.where(is_known, F.avg_pool2d(padded, 3, stride=1))
    return image
