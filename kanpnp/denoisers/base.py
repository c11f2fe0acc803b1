"""The denoiser interface, and the base classes of the denoisers that have weights."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from kanpnp.utils.padding import pad_symmetric
from kanpnp.utils.validation import check_shape

type Denoiser = Callable[[Tensor, float], Tensor]  # (noisy image, sigma) -> image

BAND_PIXELS = 2**16  # denoising one band of rows at a time bounds the memory


class Prior(nn.Module):
    """A denoiser with weights for `channels` channels. It accepts grey or RGB, on any device."""

    accepts_any_sigma = False  # a pretrained network fails far above its training noise

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channels = channels

    def denoise(self, x: Tensor, sigma: Tensor) -> Tensor:
        """Denoise x, which has the weights' channels, dtype and device. sigma broadcasts to x."""
        raise NotImplementedError

    def is_firmly_nonexpansive(self) -> bool:
        """Return whether that is proved, in which case ADMM converges."""
        return False

    def forward(self, x: Tensor, sigma: float | Tensor) -> Tensor:
        """Remove white Gaussian noise.

        Args:
            x: N x C x H x W, with C = 1 or 3.
            sigma: the noise's standard deviation: one number, or one for each image.

        Returns:
            An image with the shape, dtype and device of x.
        """
        check_shape("x", x, [1, 3])
        if x.shape[1] > self.channels:
            return torch.cat([self(channel, sigma) for channel in x.split(1, dim=1)], dim=1)
        if x.shape[1] < self.channels:  # three copies of the noise add up along the grey axis
            return self(x.expand(-1, 3, *x.shape[2:]), sigma * 3**0.5).mean(1, keepdim=True)
        like = next(self.parameters(), x)
        if isinstance(sigma, float):  # a fill, unlike a copy from the host, does not block a GPU
            sigma = like.new_full((), sigma)
        sigma = torch.as_tensor(sigma).to(like).reshape(-1, *[1] * (x.ndim - 1))
        return self.denoise(x.to(like), sigma.clamp(min=1e-9)).to(x).contiguous()


class LocalDenoiser(Prior):
    """A denoiser whose output pixel depends only on the input pixels within `margin` of it."""

    margin: int

    def denoise_valid(self, v: Tensor, sigma: Tensor) -> Tensor:
        """Denoise v, whose H and W are even, without padding: the result lacks the margin."""
        raise NotImplementedError

    def denoise(self, x: Tensor, sigma: Tensor) -> Tensor:
        (height, width), m, rows = x.shape[-2:], self.margin, choose_band_height(x)
        padded = pad_symmetric(x, m, m + height % 2, m, m + width % 2)
        bands = (padded[..., top : top + rows + 2 * m, :] for top in range(0, height, rows))
        denoised = torch.cat([self.denoise_valid(band, sigma) for band in bands], dim=-2)
        return denoised[..., :height, :width]


def choose_band_height(x: Tensor) -> int:
    """Return how many rows of x to denoise at a time: an even number, and more on a GPU."""
    pixel_count = BAND_PIXELS if x.is_cpu else 64 * BAND_PIXELS
    return 2 * max(16, pixel_count // (2 * len(x) * x.shape[-1]))


def apply_denoiser(denoiser: Denoiser, v: Tensor, sigma: float) -> Tensor:
    """Return denoiser(v, sigma), and refuse an output of another shape, which would broadcast."""
    x = denoiser(v, sigma)
    if x.shape != v.shape:
        raise ValueError(f"the denoiser turned shape {tuple(v.shape)} into {tuple(x.shape)}")
    return x
