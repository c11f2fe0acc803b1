"""The baseline priors: classical, trained on the observation, and pretrained."""

import sys
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from skimage.restoration import denoise_tv_chambolle

import kanpnp as kp
from kanpnp.baselines import classical, deep_image_prior
from kanpnp.baselines.networks import FFDNet, upsample_bilinear
from kanpnp.baselines.pretrained import load_ffdnet
from kanpnp.baselines.single_image import mask_pixels
from kanpnp.denoisers.kan_denoiser import KANDenoiser
from kanpnp.settings import EFFORTS

BLUR = kp.Blur(kp.gaussian_kernel(0.8))


@pytest.fixture(scope="module")
def truth_and_y(photo):
    truth = photo[..., 20:81, 30:93]
    noise = torch.randn(truth.shape, generator=torch.Generator().manual_seed(0))
    return truth, BLUR.A(truth) + 0.05 * noise


def test_denoise_tv_matches_scikit_image_on_grey(photo):
    grey = photo[:, :1, :40, :41].double()
    expected = denoise_tv_chambolle(grey[0, 0].numpy(), 0.1 * classical.TV_STRENGTH, 1e-12, 5000)
    np.testing.assert_allclose(
        classical.denoise_tv(grey, 0.1, steps=800)[0, 0], expected, atol=1e-3
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "prior",
    [
        "tv",
        "mlp",
        "kan-fourier",
        "kan-symbolic",
        pytest.param("bm3d", marks=pytest.mark.skipif(not find_spec("bm3d"), reason="optional")),
    ],
)
def test_baseline_beats_wiener(truth_and_y, prior, device):
    truth, y = truth_and_y
    image, wiener = (
        kp.restore(y, BLUR, prior=name, effort="fast", device=device).image
        for name in (prior, "none")
    )
    assert kp.psnr(image, truth) > kp.psnr(wiener, truth) + 0.3


@pytest.mark.slow
def test_inr_learns_to_denoise_and_preserves_random_state(truth_and_y):
    truth, _ = truth_and_y
    noisy = truth + 0.1 * torch.randn_like(truth)
    initial_state = torch.get_rng_state()
    result = kp.restore(BLUR.A(truth), BLUR, prior="inr", device="cpu")
    assert torch.equal(torch.get_rng_state(), initial_state)
    assert len(result.history) == 5
    assert kp.psnr(result.prior(noisy, 0.1), truth) > kp.psnr(noisy, truth) + 3


@pytest.mark.slow
@pytest.mark.parametrize("prior", ["n2s-ffdnet", "n2s-unet"])
def test_noise2self_beats_initial_box_filter(truth_and_y, prior):
    op = kp.Blur(kp.gaussian_kernel(2))
    y = op.A(truth_and_y[0])
    noisy = y + 0.1 * torch.randn_like(y)
    mean = torch.nn.functional.avg_pool2d(noisy, 3, 1, 1, count_include_pad=False)
    denoiser = kp.restore(y, op, prior=prior, device="cpu").prior
    assert kp.psnr(denoiser(noisy, 0.1), y) > kp.psnr(mean, y) + 0.5


@pytest.mark.slow
def test_dip_beats_noisy_input(truth_and_y, monkeypatch):
    truth, y = truth_and_y
    monkeypatch.setattr(deep_image_prior, "FIRST_FIT_STEPS", 60)
    result = kp.restore(y, BLUR, prior="dip:20")
    assert len(result.history) == 20
    assert kp.psnr(result.image, truth) > kp.psnr(y, truth) + 0.5


@pytest.mark.parametrize("offset", [(0, 0), (0, 1), (1, 1)])
def test_mask_pixels_removes_dependence_on_masked_values(offset):
    x = torch.rand(1, 3, 10, 10, requires_grad=True)
    masked, mask = mask_pixels(x, *offset)
    masked.sum().backward()
    assert mask.sum() >= 9
    assert not x.grad[..., mask].any()
    assert torch.equal(masked[..., ~mask], x[..., ~mask])


@pytest.mark.usefixtures("minimal_effort")
def test_mlp_matches_kan_weight_count(truth_and_y):
    mlp = kp.restore(truth_and_y[1], BLUR, prior="mlp").prior
    weight_counts = [sum(w.numel() for w in d.network.parameters()) for d in (mlp, KANDenoiser())]
    assert weight_counts[0] == pytest.approx(
        weight_counts[1], rel=0.02
    )  # the width is a multiple of 4


def test_upsample_bilinear_matches_torch():
    x = torch.rand(2, 3, 5, 4)
    expected = torch.nn.functional.interpolate(x, scale_factor=2, mode="bilinear")
    torch.testing.assert_close(upsample_bilinear(x), expected)


def test_load_ffdnet_matches_weight_layout(tmp_path, truth_and_y):
    """These weights copy the 12 sub-image channels, and add the noise level map to each."""
    first, last = torch.zeros(12, 13, 3, 3), torch.zeros(12, 12, 3, 3)
    first[:, :12, 1, 1] = last[:, :, 1, 1] = torch.eye(12)
    first[:, 12, 1, 1] = 1
    weights = {"model.0.weight": first, "model.2.weight": last}
    weights |= {f"model.{n}.bias": torch.zeros(12) for n in (0, 2)}
    torch.save(weights, tmp_path / "w.pth")
    truth, y = truth_and_y
    torch.testing.assert_close(load_ffdnet(tmp_path / "w.pth")(truth, 0.25), truth + 0.25)
    assert isinstance(
        kp.restore(y, BLUR, prior=f"ffdnet:{tmp_path / 'w.pth'}").prior.network, FFDNet
    )
    grey_prior = kp.restore(y[:, :1], BLUR, prior=f"ffdnet:{tmp_path / 'w.pth'}").prior
    torch.testing.assert_close(grey_prior(truth[:, :1], 0.1), truth[:, :1] + 0.1 * 3**0.5)


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("deepinv"), reason="optional")
def test_drunet_loads_through_deepinv(tmp_path, truth_and_y):
    from deepinv.models import DRUNet

    reference = DRUNet(pretrained=None)
    torch.save(reference.state_dict(), tmp_path / "w.pth")
    truth, y = (image[..., :32, :32] for image in truth_and_y)
    prior = f"drunet:{tmp_path / 'w.pth'}"
    result = kp.restore(y, BLUR, prior=prior, effort="fast", device="cpu")
    assert len(result.history) == EFFORTS["fast"].admm_steps
    torch.testing.assert_close(result.prior(truth, 0.1), reference.eval()(truth, 0.1))
    with pytest.raises(ValueError, match="does not hold DRUNet weights"):
        kp.restore(y, BLUR, prior=f"drunet:{__file__}")


@pytest.mark.parametrize(("prior", "package"), [("bm3d", "bm3d"), ("drunet", "deepinv")])
def test_restore_names_missing_optional_package(truth_and_y, prior, package, monkeypatch):
    for name in (package, f"{package}.models"):
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ImportError, match=f"pip install {package}"):
        kp.restore(truth_and_y[1], BLUR, prior=prior)


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        ("ffdnet", "ffdnet:FILE"),
        (f"ffdnet:{__file__}", "does not hold FFDNet weights"),
        ("bm3d:many", "option 'many'"),
        ("kan:3", "option '3'"),
    ],
)
def test_restore_names_invalid_prior_option(truth_and_y, prior, message):
    with pytest.raises(ValueError, match=message):
        kp.restore(truth_and_y[1], BLUR, prior=prior)
