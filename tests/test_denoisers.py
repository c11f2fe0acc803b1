"""The denoisers before training, and their wrappers: cycle spinning and NL-Ridge."""

import pytest
import torch

from kanpnp.baselines.paper import PatchDenoiser
from kanpnp.denoisers import base
from kanpnp.denoisers.cycle_spinning import apply_cycle_spinning
from kanpnp.denoisers.kan_denoiser import KANDenoiser
from kanpnp.denoisers.nl_ridge import BlockMatching, denoise_nl_ridge, regress_group
from kanpnp.lipschitz.certified_denoiser import RidgeDenoiser
from kanpnp.utils.filters import make_c4_filters


@pytest.mark.parametrize("denoiser_class", [KANDenoiser, PatchDenoiser, RidgeDenoiser])
def test_denoiser_output_is_independent_of_band_height(denoiser_class, monkeypatch):
    denoiser, x = denoiser_class(), torch.rand(2, 3, 77, 21)
    expected = denoiser(x, 0.1)
    monkeypatch.setattr(base, "BAND_PIXELS", 1)
    assert base.choose_band_height(x) < x.shape[-2]
    torch.testing.assert_close(denoiser(x, 0.1), expected)


def test_kan_denoiser_is_equivariant_to_scale_and_offset():
    denoiser, x = KANDenoiser(), torch.rand(1, 3, 15, 16)
    assert not torch.allclose(denoiser(x, 0.1), x, atol=1e-3)
    torch.testing.assert_close(denoiser(0.3 * x + 0.2, 0.03), 0.3 * denoiser(x, 0.1) + 0.2)


def test_kan_denoiser_is_identity_at_zero_sigma():
    x = torch.rand(1, 1, 9, 9)
    torch.testing.assert_close(KANDenoiser(1)(x, 0.0), x)


def test_c4_filters_are_orthonormal():
    filters = make_c4_filters(3, 6, 80).flatten(1)
    torch.testing.assert_close(filters @ filters.T, torch.eye(80))


@pytest.mark.parametrize(("weight_channels", "input_channels"), [(1, 3), (3, 1)])
@pytest.mark.parametrize("denoiser_class", [KANDenoiser, RidgeDenoiser])
def test_denoiser_accepts_other_channel_count(denoiser_class, weight_channels, input_channels):
    truth = torch.full((1, input_channels, 24, 24), 0.5)
    noisy = truth + 0.1 * torch.randn_like(truth)
    assert (denoiser_class(weight_channels)(noisy, 0.1) - truth).std() < 0.08


@pytest.mark.parametrize(("size", "offset"), [(5, 0), (9, 17)])
def test_nl_ridge_averages_repeated_patches_within_each_image(size, offset):
    truth = torch.rand(2, 3, 3, 4).tile(20, 16)[..., :59, :61]
    noisy = truth + 0.03 * torch.randn_like(truth)
    matching = BlockMatching(group_size=16, stride=10, block_size=30)
    denoised = denoise_nl_ridge(noisy, truth, 0.03, size, offset, matching)
    assert (denoised - truth)[..., 6:-6, 6:-6].std() < 0.012
    second_image = denoise_nl_ridge(noisy[1:], truth[1:], 0.03, size, offset, matching)
    torch.testing.assert_close(second_image, denoised[1:])


def test_regress_group_matches_least_squares_solution():
    X, V = (rows - rows.mean(1, keepdim=True) for rows in torch.randn(2, 5, 9).double())
    # |M X - X|^2 + |M|^2, as one least-squares problem
    design, targets = torch.cat([X.T, torch.eye(5)]), torch.cat([X.T, torch.zeros(5, 5)])
    M = torch.linalg.lstsq(design, targets).solution.T
    torch.testing.assert_close(regress_group(V + 3, X + 1)[0], M @ V + 3)


def test_cycle_spinning_inverts_each_transform():
    denoiser, x = apply_cycle_spinning(lambda v, _: v.square()), torch.rand(1, 3, 7, 10)
    for _ in range(16):
        torch.testing.assert_close(denoiser(x, 0.1), x.square())
