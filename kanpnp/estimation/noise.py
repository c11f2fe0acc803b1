"""The noise estimator: a small network that maps block statistics to a `NoiseModel`.

scripts/train_noise_estimator.py fits it to simulated cameras on procedural images. It minimises
an absolute error, so each output approximates a posterior median, or else a posterior probability.
"""

from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kanpnp.estimation.block_features import BLOCK_SIZE, FEATURE_COUNT, compute_block_features
from kanpnp.operators.noise_model import BRIGHTNESSES, FREQUENCIES, NoiseModel
from kanpnp.utils.padding import pad_symmetric
from kanpnp.utils.weights import load_weights

WIDTH, HEAD_COUNT = 96, 8
FLAGS = ("is_white", "has_gain", "has_bias", "has_jpeg_error", "has_noise")
MAX_FLAT_FRACTION = 0.2  # photon counts reach P(1)^3 = 0.05, and 8-bit noise of 1 level 0.09
MAX_TEXTURE_SIGMA = 0.012  # fainter noise may be a clean photo's texture or grain
QUANTISATION_SIGMA = 1 / 255 / 12**0.5  # of 8-bit data


class Prediction(NamedTuple):
    """Each field has one row per observation."""

    log_psd: Tensor  # 3 x len(FREQUENCIES), flattened; less the features' reference
    log_gain: Tensor  # at BRIGHTNESSES
    bias: Tensor  # at BRIGHTNESSES, in noise levels
    logits: Tensor  # of FLAGS


class NoiseNetwork(nn.Module):
    """Two rounds of attention pooling: c = sum_b softmax_b(a(x_b, c')) v(x_b, c'), over blocks b.

    The first round finds a typical noise level, and the second the blocks that agree with it.
    """

    def __init__(self) -> None:
        super().__init__()
        self.sizes = [3 * len(FREQUENCIES), len(BRIGHTNESSES), len(BRIGHTNESSES), len(FLAGS)]
        self.embed, self.broadcast = nn.Linear(FEATURE_COUNT, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.first, self.second = (_make_mlp(WIDTH, WIDTH, HEAD_COUNT + WIDTH) for _ in range(2))
        self.head = _make_mlp(2 * WIDTH, 2 * WIDTH, sum(self.sizes))

    def forward(self, features: Tensor) -> Prediction:
        """`features` is observations x blocks x FEATURE_COUNT."""
        x = self.embed(features)
        first = _pool_blocks(self.first(F.silu(x)))
        second = _pool_blocks(self.second(F.silu(x + self.broadcast(first)[:, None])))
        return Prediction(*(3 * self.head(torch.cat([first, second], 1))).split(self.sizes, 1))


def _make_mlp(inputs: int, hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.SiLU(), nn.Linear(hidden, outputs))


def _pool_blocks(outputs: Tensor) -> Tensor:
    scores, values = outputs.split([HEAD_COUNT, WIDTH], 2)
    pooled = (3 * scores).mT.softmax(2) @ values  # each head keeps its own slice of the values
    return pooled.unflatten(2, (HEAD_COUNT, -1)).diagonal(0, 1, 2).flatten(1)


@cache
def _load_network() -> NoiseNetwork:
    return load_weights(NoiseNetwork, __file__.removesuffix(".py") + ".npz")


def is_eight_bit(y: Tensor) -> bool:
    """Return whether every value of y is a multiple of 1/255."""
    return bool(((255 * y).round() - 255 * y).abs().max() < 1e-3)


def measure_peak(y: Tensor) -> float:
    """Return the largest magnitude of a local mean of y. It is the network's unit."""
    return F.avg_pool2d(y, 4, ceil_mode=True).abs().max().item()


def _has_flat_areas(y: Tensor) -> bool:
    """Return whether a typical block has runs of equal values, as in a noise-free drawing.

    Clipping and zero photon counts give such runs only at y's extremes, and borders fill a block.
    """
    corner, (low, high) = y[..., :-1, :-1], y.aminmax()
    is_flat = (corner == y[..., 1:, :-1]) & (corner == y[..., :-1, 1:])
    masks = (is_flat & (low < corner) & (corner < high), is_flat)
    inner, total = (F.avg_pool2d(m.float().mean(1), BLOCK_SIZE, ceil_mode=True) for m in masks)
    return bool(inner[total < 1].nanmedian() > MAX_FLAT_FRACTION)


def estimate_noise(y: Tensor, is_denoising: bool = False) -> NoiseModel:
    """Estimate the noise in N x (1 or 3) x H x W patches of one observation, on the CPU.

    A request to denoise raises the prior probability that there is noise.
    """
    min_sigma, peak = QUANTISATION_SIGMA * is_eight_bit(y), measure_peak(y)
    if min(y.shape[2:]) < BLOCK_SIZE // 2 or peak == 0:
        return NoiseModel.from_sigma(min_sigma)
    bottom, right = (max(0, BLOCK_SIZE - length) for length in y.shape[2:])
    padded = pad_symmetric(y / peak, 0, bottom, 0, right)
    features, reference = compute_block_features(padded, is_denoising)
    log_psd, log_gain, bias, logits = (t[0].double() for t in _load_network()(features[None]))
    is_white, has_gain, has_bias, has_jpeg_error, _ = (logits > 0).tolist()
    if not has_jpeg_error and _has_flat_areas(y):  # JPEG also flattens blocks
        return NoiseModel.from_sigma(min_sigma)
    psd = peak**2 * (log_psd + reference).exp().view(3, -1)[: y.shape[1]]
    level = NoiseModel(psd).level
    # Fine texture can mimic correlated noise, so that is weighted by its probability.
    return NoiseModel(
        NoiseModel.from_sigma(level).psd if is_white else psd * logits[-1].sigmoid(),
        log_gain.exp() if has_gain else None,
        level * bias if has_bias else None,
        peak,
        has_jpeg_error,
    ).with_white_floor(min_sigma)
