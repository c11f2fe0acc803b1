"""Borders, hot pixels, clipping and low photon counts, which violate a Gaussian noise model."""

from functools import partial

import numpy as np
import pytest
import torch
from sweep import sample_correlated_noise
from torch.nn import functional as F

import kanpnp as kp
from kanpnp.estimation.noise import estimate_noise
from kanpnp.estimation.saturation import remove_hot_pixels
from kanpnp.operators.noise_model import BRIGHTNESSES, NoiseModel
from kanpnp.operators.stabilisation import Stabiliser
from kanpnp.simulation.cameras import quantise_8bit
from kanpnp.simulation.images import render_document, render_scene, render_sources
from kanpnp.utils.colour import decode_srgb, encode_srgb
from kanpnp.utils.filters import blur_gaussian

FACE, CAMERA = kp.sample_image()[..., 48:176, 64:192], kp.sample_image("camera")[..., :128, :128]
UNSEEN_SEEDS = range(10**6, 10**6 + 4)
denoise = partial(kp.restore, op=kp.Denoising(), effort="fast")


def add_noise(image, sigma):
    return image + sigma * torch.randn_like(image)


@pytest.mark.slow
@pytest.mark.parametrize("level", [0, 16, 255])
def test_constant_bars_do_not_change_denoising(level):
    y = quantise_8bit(add_noise(FACE, 0.04))
    framed = F.pad(y, (0, 0, 43, 45), value=level / 255)
    expected, actual = denoise(y), denoise(framed)
    assert actual.noise == pytest.approx(expected.noise, rel=0.1)
    assert kp.psnr(actual.image[..., 43:-45, :], FACE) > kp.psnr(expected.image, FACE) - 0.3


@pytest.mark.slow
@pytest.mark.parametrize("op", [kp.Denoising(), kp.Blur(kp.gaussian_kernel(1.3))])
def test_hot_pixels_are_replaced_and_do_not_change_the_rest(op):
    truth = 3000 * CAMERA
    y = add_noise(op.A(truth), 60).round()
    faulty = y.clone()
    faulty.view(-1)[torch.randperm(y.numel())[:12]] = 65535
    expected, actual = (kp.restore(x, op, effort="fast", clip=False) for x in (y, faulty))
    assert actual.findings[0] == "Replaced 12 hot pixels."
    assert kp.psnr(actual.image / 3000, CAMERA) > kp.psnr(expected.image / 3000, CAMERA) - 0.2
    assert actual.image.max() < 4000


@pytest.mark.parametrize("seed", UNSEEN_SEEDS)
@pytest.mark.parametrize("render", [render_scene, render_document, render_sources])
def test_remove_hot_pixels_keeps_image_content(render, seed):
    image = render(np.random.default_rng(seed), 96)
    assert remove_hot_pixels(add_noise(image, 0.01), lag=1)[1] == 0


def test_remove_hot_pixels_keeps_dot_on_noise_free_background():
    image = torch.zeros(1, 1, 16, 16)
    image[..., 5, 5] = 1
    assert remove_hot_pixels(image, lag=1)[1] == 0


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_deblurring_preserves_flux_of_stars_on_dark_sky(seed):
    torch.manual_seed(seed)
    op, truth = kp.Blur(kp.gaussian_kernel(1.6)), torch.full((1, 1, 128, 128), 0.05)
    truth[0, 0, *torch.randint(12, 116, (2, 25))] += 30 * 60 ** torch.rand(25)
    y = torch.poisson(op.A(truth))
    result = kp.restore(y, op, effort="fast", clip=False)
    assert (result.stretch, result.trust) == (1, 1)
    assert result.image.sum().item() == pytest.approx(y.sum().item(), rel=0.02)
    assert (result.image - truth).square().mean() < (y - truth).square().mean()


@pytest.mark.slow
@pytest.mark.parametrize("peak_count", [2, 20])
def test_denoising_preserves_flux_of_photon_counts(peak_count):
    y = torch.poisson(peak_count * CAMERA)
    image = denoise(y, clip=False).image
    assert image.sum().item() == pytest.approx(y.sum().item(), rel=0.02)
    assert kp.psnr(image / peak_count, CAMERA) > kp.psnr(y / peak_count, CAMERA) + 6


@pytest.mark.slow
@pytest.mark.parametrize(
    "add_biased_noise",
    [
        lambda x: add_noise(x, 0.15),
        lambda x: encode_srgb(
            (decode_srgb(x) + 0.12 * decode_srgb(x).sqrt() * sample_correlated_noise(x, 1.4)).relu()
        ),
    ],
    ids=["clipping", "tone curve"],
)
def test_denoising_reduces_bias_in_shadows(add_biased_noise):
    truth = 0.05 + 0.5 * blur_gaussian(FACE, 1.5)
    y = quantise_8bit(add_biased_noise(truth))
    index = torch.bucketize(truth.flatten(), torch.tensor([0.1, 0.2, 0.3]))
    before, after = (
        (index.bincount((x - truth).flatten()) / index.bincount()).abs().max()
        for x in (y, denoise(y).image)
    )
    assert after < 0.7 * before


@pytest.mark.slow
@pytest.mark.parametrize("seed", UNSEEN_SEEDS)
@pytest.mark.parametrize("render", [render_scene, render_document])
def test_denoising_does_not_take_fine_structure_for_noise(render, seed):
    truth = quantise_8bit(render(np.random.default_rng(seed), 128))
    y = quantise_8bit(add_noise(truth, 0.02))
    assert estimate_noise(y, is_denoising=True).level < 0.03
    assert kp.psnr(denoise(y).image, truth) > kp.psnr(y, truth)
    assert kp.psnr(denoise(truth).image, truth) > 35


@pytest.mark.parametrize("seed", UNSEEN_SEEDS)
def test_estimate_noise_finds_correlated_noise_in_grey_dark_field(seed):
    """As in widefield fluorescence through a colour camera."""
    truth = 0.15 + 0.7 * render_sources(np.random.default_rng(seed), 192)[:, :1]
    noise = 0.05 * sample_correlated_noise(truth, 1.8)
    level = estimate_noise(quantise_8bit(truth + noise), is_denoising=True).level
    assert level == pytest.approx(noise.std().item(), rel=0.15)


def test_stabiliser_equalises_variance_and_is_invertible():
    gain = 0.2 + 2 * torch.tensor(BRIGHTNESSES).double()
    model = NoiseModel(NoiseModel.from_sigma(0.01).psd, gain)
    stabiliser, levels = Stabiliser(model), torch.tensor([[-0.2], [0.05], [0.5], [0.9], [1.5]])
    y = levels + 0.01 * model.evaluate_gain(levels).sqrt() * torch.randn(5, 10_000)
    sigmas = stabiliser.apply(y).std(1)
    assert sigmas.tolist() == pytest.approx([stabiliser.noise.level] * 5, rel=0.03)
    torch.testing.assert_close(stabiliser.invert(stabiliser.apply(y)), y)
