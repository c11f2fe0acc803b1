"""Noise level estimation, and image content that must not bias it."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

import kanpnp as kp
from kanpnp.estimation.estimate import estimate_parameters
from kanpnp.estimation.noise import estimate_noise
from kanpnp.operators.observations import prepare_observations


def estimate_without_sigma(y, op):
    (observation,) = prepare_observations(y, op, noise=None, clip=True)
    return estimate_parameters(observation)


@pytest.mark.parametrize("sigma", [0.01, 0.05])
@pytest.mark.parametrize(
    ("op", "name"),
    [
        (kp.SuperResolution(2), "coffee"),
        (kp.Blur(kp.gaussian_kernel(1.5)), "camera"),
        (kp.BlurMosaic(kp.gaussian_kernel(1)), "chelsea"),
    ],
)
def test_noise_estimate_matches_white_noise_sigma(op, name, sigma):
    y = op.A(kp.sample_image(name))
    noisy = (y + sigma * torch.randn_like(y)).clamp(0, 1)
    assert estimate_without_sigma(noisy, op).noise.level == pytest.approx(sigma, rel=0.15)


def test_noise_estimate_ignores_texture():
    op = kp.SuperResolution(2)
    assert estimate_without_sigma(op.A(kp.sample_image("chelsea")), op).noise.level < 1 / 255


@pytest.mark.parametrize(("foreground", "background"), [(0, 255), (220, 30)])
@pytest.mark.parametrize(
    "op", [kp.SuperResolution(2), *(kp.Blur(kp.gaussian_kernel(s)) for s in (0.5, 1))]
)
def test_noise_estimate_ignores_text(op, foreground, background):
    image = Image.new("L", (128, 128), background)
    lines = ["The quick brown fox jumps over the lazy dog"[start:] for start in range(8)]
    ImageDraw.Draw(image).text((2, 2), "\n".join(lines), foreground, font_size=12)
    y = torch.tensor(np.array(image))[None, None] / 255
    y = op.A(y) if op.scale == 1 else y  # a blurred document, or a screenshot to upscale
    y = (y.clamp(0, 1) * 255).round() / 255
    assert estimate_noise(y).level < 1.01 / 255


def test_noise_estimate_ignores_saturated_regions():
    y = kp.sample_image("coffee") + 0.03 * torch.randn(1, 3, 256, 256)
    y[..., :150, :] = 1
    parameters = estimate_without_sigma(y.clamp(0, 1), kp.SuperResolution(2))
    assert parameters.noise.level == pytest.approx(0.03, rel=0.15)


@pytest.mark.parametrize("crop", [0, 3])
def test_restore_does_not_amplify_jpeg_artefacts(photo, tmp_path, crop):
    op = kp.Blur(kp.gaussian_kernel(1.6))
    kp.save_image(op.A(photo), tmp_path / "blurred.png")
    Image.open(tmp_path / "blurred.png").save(tmp_path / "blurred.jpg", quality=70)
    y, truth = (x[..., crop:, crop:] for x in (kp.load_image(tmp_path / "blurred.jpg"), photo))
    assert kp.psnr(kp.restore(y, op, prior="none").image, truth) > kp.psnr(y, truth) + 1


@pytest.mark.parametrize("line_height", [8, 24])
def test_noise_estimate_ignores_monospace_text_grid(line_height):
    image = Image.new("L", (256, 256), 20)
    for top in range(0, 256, line_height):
        for left in range(0, 256, 8):
            character = chr(ord("a") + torch.randint(26, ()).item())
            ImageDraw.Draw(image).text((left, top - 3), character, 230, font_size=10)
    y = torch.tensor(np.array(image))[None, None] / 255
    assert estimate_without_sigma(y, kp.SuperResolution(2)).noise.level < 2 / 255


def test_estimate_parameters_samples_detail_at_image_border():
    y = torch.zeros(1, 1, 1080, 1920)
    y[..., 1030:1070, 800:1056] = kp.sample_image("camera")[..., 100:140, :]
    assert estimate_without_sigma(y, kp.SuperResolution(2)).statistics.std > 0.05
