"""Score blur kernels by the deconvolutions that they give.

A wrong kernel leaves blur or adds ringing, and a small network sees both. Its score is the log
odds that deconvolution is better than none, so the difference of two scores compares two kernels.
scripts/train_kernel_scorer.py fits it to simulations.
"""

import math
from collections.abc import Sequence
from functools import cache
from itertools import product
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.fft import fftfreq, irfft2, rfft2, rfftfreq
from torch.nn import functional as F

from kanpnp.operators.convolution import Convolution
from kanpnp.operators.kernels import compute_centroid, measure_width
from kanpnp.utils.filters import apply_dihedral_transform, blur_gaussian, downsample
from kanpnp.utils.weights import load_weights

WEIGHTS_FILE = Path(__file__).with_name("kernel_scorer.npz")
# These define the network's input, so a change requires training it again.
CONTRAST_SIGMA = 5  # pixels: the extent of the local mean and of the local contrast
NOISE_FLOOR = 0.04  # as a fraction of the contrast: no real kernel is exact
NOISE_TO_SIGNAL = 20  # S(f) = 1 / (20 f^2) is half the spectrum of an image with a contrast of 1
BAND_COUNTS = (2, 4, 8)  # between zero and the Nyquist frequency, in the spectral likelihoods
CONVOLUTIONS = (5, 32, 4, 2), (32, 32, 3, 1), (32, 48, 3, 2), (48, 64, 3, 1), (64, 64, 3, 2)
MAX_WIDTH = 7  # pixels, as in training: y is downsampled until its kernels are that narrow
MIN_IMAGE_SIZE = 48  # pixels: the network's receptive field, and the margins
ORIENTATIONS, PIXEL_BUDGET = (0, 5, 2, 7, 1, 4, 3, 6), 2**19  # the budget bounds the run time
_load_network = cache(load_weights)


def choose_margin(width: float) -> int:
    """Return how many pixels at each border the deconvolution of a kernel of `width` corrupts."""
    return round(5 + 4 * width)


def sample_otf(kernel: Tensor, size: Sequence[int], step: float) -> Tensor:
    """Return K(f) = sum_n k[n] exp(-2 pi i f (n - centroid) / step), for f as in rfft2."""
    axes = zip((fftfreq, rfftfreq), size, kernel.shape, compute_centroid(kernel), strict=True)
    phases = (f(n)[:, None] * (m // 2 + centroid - torch.arange(m)) for f, n, m, centroid in axes)
    rows, columns = (torch.polar(torch.ones(()), 2 * math.pi / step * phase) for phase in phases)
    return rows @ (kernel / kernel.sum()).to(rows) @ columns.T


def compute_features(
    y: Tensor, valid: Tensor, sigma: float, otfs: Tensor, margin: int, op: Convolution
) -> tuple[Tensor, Tensor, Tensor]:
    """Return N x 3 maps of y, M x N x 2 maps for the M `otfs`, and M x 8 scalars.

    With D = |K|^2 + noise / signal, the Wiener estimate is conj(K) Y / D, and Y / sqrt(D) is white
    if K is right. y is N x 1 x H x W, `valid` is zero where it is saturated, and the maps lose
    `margin` pixels on each side. `op` gives only the sampling.
    """
    size, crop = y.shape[-2:], (..., slice(margin, -margin), slice(margin, -margin))
    detail = y - blur_gaussian(y, CONTRAST_SIGMA)
    contrast = detail.std().item() + 1e-12
    detail, sigma = detail / contrast, math.hypot(sigma / contrast, NOISE_FLOOR)
    local_contrast = (blur_gaussian(detail**2, CONTRAST_SIGMA)[crop] + sigma**2).sqrt()
    brightness = 2 * y / (y.abs().max() + 1e-12) - 2 * valid + 1
    shared = [detail[crop] / local_contrast, (local_contrast / sigma).log() / 2, brightness[crop]]

    # The FFT is periodic, so the margin is tapered to zero.
    ramps = (torch.arange(0.5, n).minimum(n - torch.arange(0.5, n)) / margin for n in size)
    Y = rfft2(detail * torch.outer(*(ramp.clamp(max=1).mul(math.pi / 2).sin() for ramp in ramps)))
    f_squared = fftfreq(size[0])[:, None] ** 2 + rfftfreq(size[1]) ** 2 + 1e-4
    ratio, mtf_squared = NOISE_TO_SIGNAL * sigma**2 * f_squared, otfs.real**2 + otfs.imag**2
    D = mtf_squared + ratio
    gains = torch.stack([otfs.conj() * D.reciprocal(), (ratio / D).sqrt() + 0j], 1)
    maps = irfft2(gains[:, None] * Y, size)[crop] / local_contrast
    maps[:, :, 1] *= (local_contrast[:, 0] / sigma).sqrt()

    # Whittle's log-likelihood ratio to no blur, with a free power per band, locates OTF zeros.
    power, D = (f_squared * Y.abs() ** 2).mean(0) + 1e-12, D / (1 + ratio)
    log_determinant = D.log().mean((1, 2))
    scalars = [log_determinant / 3, mtf_squared.mean((1, 2)).sqrt()]
    for count in BAND_COUNTS:
        whitened, raw = (F.adaptive_avg_pool2d(p, (2 * count, count)) for p in (power / D, power))
        scalars.append((30 * ((whitened / raw).log().mean((1, 2)) + log_determinant)).asinh())
    scalars += [torch.full((len(D),), math.log(value)) for value in (sigma, op.scale, op.lag)]
    return torch.cat(shared, 1), maps, torch.stack(scalars, 1)


class KernelScorer(nn.Module):
    """A convolutional network, attention pooling over all patches, and a perceptron."""

    def __init__(self) -> None:
        super().__init__()
        # Attention lets a few sharp edges decide, however large the smooth regions are.
        self.attention = nn.Linear(64, 2, bias=False)
        self.convolutions = nn.ModuleList(nn.Conv2d(*layer) for layer in CONVOLUTIONS)
        layers = nn.Linear(2 * 64 + 8, 96), nn.SiLU(), nn.Linear(96, 96), nn.SiLU()
        self.head = nn.Sequential(*layers, nn.Linear(96, 2))

    def forward(self, maps: Tensor, scalars: Tensor) -> Tensor:
        """Return the score and the log RMS error of M OTFs, M x 2. `maps` is M N x 5 x h x w."""
        x = maps.clamp(-12, 12).contiguous(memory_format=torch.channels_last)
        for convolution in self.convolutions:
            x = convolution(x).relu_()
        x = x.permute(0, 2, 3, 1).reshape(len(scalars), -1, x.shape[1]).float()
        with torch.autocast("cpu", enabled=False):
            pooled = (self.attention(x).softmax(1).mT @ x).flatten(1)
            return self.head(torch.cat([pooled, scalars], 1))


def score_kernels(
    y: Tensor,
    valid: Tensor,
    sigma: float,
    op: Convolution,
    kernels: list[Tensor],
    min_factor: int = 1,
) -> tuple[Tensor, list[float]]:
    """Return the score of each of `kernels` for the grey patches y, and the error of its OTF."""
    network = _load_network(KernelScorer, WEIGHTS_FILE)
    width = max(map(measure_width, kernels)) / op.scale
    factor = min(max(min_factor, width / MAX_WIDTH), min(y.shape[-2:]) / MIN_IMAGE_SIZE)
    y, valid = downsample(y, factor), downsample(valid, factor)
    otfs = torch.stack([sample_otf(kernel, y.shape[-2:], op.scale * factor) for kernel in kernels])
    margin = min(choose_margin(width / factor), min(y.shape[-2:]) // 5)
    shared, maps, scalars = compute_features(y, valid, sigma / factor, otfs, margin, op)
    # The network is not equivariant, so the mean over orientations has a lower variance.
    indices, outputs = ORIENTATIONS[: max(1, PIXEL_BUDGET // maps[:, :, 0].numel())], []
    for index, (own, row) in product(indices, zip(maps, scalars.split(1), strict=True)):
        outputs.append(network(apply_dihedral_transform(torch.cat([shared, own], 1), index), row))
    scores, log_errors = torch.cat(outputs).view(len(indices), -1, 2).mean(0).T
    return scores, log_errors.exp().tolist()
