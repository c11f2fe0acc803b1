"""Procedural images and simulated cameras."""

import numpy as np
import pytest
import torch

from kanpnp.simulation import cameras, images
from kanpnp.utils.colour import decode_srgb, encode_srgb

SENSORS = (
    cameras.add_white_noise,
    cameras.add_photon_noise,
    cameras.add_correlated_noise,
    cameras.add_camera_noise,
)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    "render",
    [images.render_scene, images.render_document, images.render_terminal, images.render_sources],
)
def test_image_is_in_unit_range_and_depends_only_on_seed(render, seed):
    first, second, other = (render(np.random.default_rng(s), 64) for s in (seed, seed, seed + 1))
    assert first.shape == (1, 3, 64, 64)
    assert 0 <= first.min() < first.max() <= 1
    assert torch.equal(first, second)
    assert not torch.equal(first, other)


@pytest.mark.parametrize("channel_count", [1, 3])
@pytest.mark.parametrize("add_noise", SENSORS)
def test_sensor_adds_noise_with_small_mean(add_noise, channel_count):
    image = torch.full((1, channel_count, 96, 96), 0.5)
    noise = add_noise(np.random.default_rng(0), image) - image
    assert noise.shape == image.shape
    assert noise.mean().abs() < 0.2 * noise.std()


def test_noise_reduction_leaves_chroma_noise_correlated():
    image = torch.full((1, 3, 96, 96), 0.5)
    plain, smoothed = (
        cameras.add_camera_noise(np.random.default_rng(0), image, flag).diff(dim=1)[0, 0]
        for flag in (False, True)
    )
    assert smoothed.diff().std() / smoothed.std() < plain.diff().std() / plain.std()


def test_srgb_curve_is_invertible_and_maps_middle_grey():
    linear = torch.linspace(0, 1, 101)
    torch.testing.assert_close(decode_srgb(encode_srgb(linear)), linear)
    assert encode_srgb(linear[18]).item() == pytest.approx(0.461, abs=1e-3)
