import pytest
import torch
from skimage import metrics
from skimage.color import rgb2ycbcr

import kanpnp as kp


def test_metrics_match_scikit_image(photo):
    noisy = (photo + 0.05 * torch.randn_like(photo)).clamp(0, 1)
    a, b = (x[0].permute(1, 2, 0).double().numpy() for x in (noisy, photo))
    lumas = [rgb2ycbcr(x)[2:-2, 2:-2, 0] / 255 for x in (a, b)]
    assert kp.psnr(noisy, photo) == pytest.approx(metrics.peak_signal_noise_ratio(b, a))
    for metric, reference_metric in [
        (kp.psnr, metrics.peak_signal_noise_ratio),
        (kp.ssim, metrics.structural_similarity),
    ]:
        assert metric(noisy, photo, luma=True, border=2) == pytest.approx(
            reference_metric(*lumas, data_range=1)
        )
