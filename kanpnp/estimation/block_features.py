"""The input of the noise estimator: statistics of each 16 x 16 block of an observation.

Noise has about the same spectrum in every block, in every direction and at every pixel. Image
content does not. So the features are a block's spectrum, and measures of how uniform that is.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from kanpnp.operators.noise_model import FREQUENCIES
from kanpnp.utils.colour import to_opponent
from kanpnp.utils.filters import make_dct_matrix

BLOCK_SIZE, MAX_BLOCK_COUNT = 16, 1024
FEATURE_COUNT = 78
MIN_POWER = 1e-12  # relative to the peak's: about the rounding error of float32
JPEG_SIZE, JPEG_FREQUENCIES = 8, [1, 2, 3, 5]  # indices on the diagonal of its DCT blocks


def compute_block_features(y: Tensor, is_denoising: bool) -> tuple[Tensor, Tensor]:
    """Return blocks x FEATURE_COUNT features, and the log power that they are relative to.

    y is N x (1 or 3) x H x W, in units of its peak, and not constant. Constant blocks are omitted.
    """
    stride = max(BLOCK_SIZE // 4, math.isqrt(y[:, 0].numel() // 100))  # small images overlap
    windows = y.unfold(2, BLOCK_SIZE, min(stride, BLOCK_SIZE))
    blocks = windows.unfold(3, BLOCK_SIZE, min(stride, BLOCK_SIZE)).movedim(1, 3).flatten(0, 2)
    is_varying = (blocks.amax((2, 3)) > blocks.amin((2, 3))).any(1)
    blocks = blocks[is_varying] if is_varying.any() else blocks
    blocks = blocks[:: math.ceil(len(blocks) / MAX_BLOCK_COUNT)]
    means = blocks.mean((2, 3), keepdim=True)

    # Radial bands of the DCT. The mean of the logarithm ignores the peaks of edges and gratings.
    dct, frequency = make_dct_matrix(BLOCK_SIZE), torch.arange(BLOCK_SIZE) / (2 * BLOCK_SIZE)
    radius = torch.hypot(frequency[:, None], frequency).flatten()[:, None]
    nearest = (radius - torch.tensor(FREQUENCIES)).abs().argmin(1)
    bands = F.normalize(F.one_hot(nearest)[:, 1:].float(), p=1, dim=0)
    power = (dct @ to_opponent(blocks - means) @ dct.T).square().flatten(2) + MIN_POWER
    log_power, mean_log = (power @ bands).log(), power.log() @ bands
    reference = log_power[:, 0, 2:8].mean(1).quantile(0.2)
    spectra = torch.cat([log_power, mean_log + 1.27], 2) - reference  # E log(chi^2) = -1.27
    spectra = F.pad(spectra, (0, 0, 0, 3 - y.shape[1])).flatten(1)

    # The distribution of the fine detail in space, and its asymmetry, which clipping causes.
    box = torch.eye(BLOCK_SIZE).unfold(0, 3, 1).mean(2)
    detail = blocks[..., 1:-1, 1:-1] - box @ blocks @ box.T
    cells = (F.avg_pool2d(detail.square().mean(1, True), 4, 3) + MIN_POWER).log().flatten(1)
    cells = cells.sort().values[:, [0, 3, 8, 15]] - reference
    detail = detail * (detail.square().mean((2, 3), True) + MIN_POWER).rsqrt()
    brightness = means.flatten(1).clamp(min=0).sqrt()
    statistics = [
        (detail**3).mean((1, 2, 3)).asinh(),
        (detail.abs() < 1e-2).float().mean((1, 2, 3)),
        *((blocks == bound).float().mean((1, 2, 3)).sqrt() for bound in y.aminmax()),
        *(2 * reduce(brightness, 1) - 1 for reduce in (torch.amin, torch.mean, torch.amax)),
    ]
    context = [(reference + 8) / 4, y.shape[1] == 1, is_denoising, *_score_jpeg_grid(y)]
    features = [
        torch.cat([spectra, cells], 1).clamp(-9, 9) / 3,
        torch.stack(statistics, 1),
        torch.tensor(context).expand(len(blocks), -1),
    ]
    return torch.cat(features, 1), reference


def _score_jpeg_grid(y: Tensor) -> Tensor:
    """Return how much smaller some DCT coefficients are at the best of the 64 grid offsets.

    JPEG rounds most of them to zero. That error removes power, so a spectrum does not show it.
    """
    rows = make_dct_matrix(JPEG_SIZE)[JPEG_FREQUENCIES]
    coefficients = F.conv2d(y.mean(1, True), rows[:, None, :, None] * rows[:, None, None, :])
    magnitudes = (coefficients.abs() + 0.5 / 255).log().mean(0)
    offsets = magnitudes.unfold(1, *[JPEG_SIZE] * 2).unfold(2, *[JPEG_SIZE] * 2).mean((1, 2))
    deficits = offsets.mean((1, 2), True) - offsets
    return 3 * deficits.flatten(1)[:, deficits.sum(0).argmax()]
