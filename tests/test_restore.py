"""`restore` with the built-in operators: quality, reproducibility and argument validation."""

import copy
import random
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from skimage.registration import phase_cross_correlation

import kanpnp as kp
from kanpnp.settings import EFFORTS
from kanpnp.utils import validation
from kanpnp.utils.devices import choose_device

UPSCALE = kp.SuperResolution(2)
MOTION_KERNEL = torch.eye(7).roll(1, 1).triu()[:6] * torch.arange(1.0, 8)
DEBLUR = kp.Blur(MOTION_KERNEL / MOTION_KERNEL.sum())
DEMOSAIC = kp.BlurMosaic(kp.gaussian_kernel(1), "GRBG")


def simulate_observation(op, is_grey=False):
    """Return a noisy y, whose latent image exceeds the field of view, and the ground truth."""
    latent = kp.sample_image()[..., 32:192, 48:208]
    latent = latent.mean(1, keepdim=True) if is_grey else latent
    margin = 16 // op.scale
    y = op.A(latent)[..., margin:-margin, margin:-margin]
    noise = torch.randn(y.shape, generator=torch.Generator().manual_seed(1))
    return y + 0.01 * noise, latent[..., 16:-16, 16:-16]


@pytest.fixture(scope="module")
def deblurring_run():
    y, truth = simulate_observation(DEBLUR)
    return y, truth, kp.restore(y, DEBLUR, effort="fast")


@pytest.mark.slow
@pytest.mark.parametrize(("op", "is_grey"), [(UPSCALE, False), (DEMOSAIC, False), (DEBLUR, True)])
def test_restore_beats_wiener_including_border_without_shift(op, is_grey, device):
    y, truth = simulate_observation(op, is_grey)
    image = kp.restore(y, op, effort="fast", device=device).image
    wiener = kp.restore(y, op, prior="none", device=device).image
    assert kp.psnr(image, truth) > kp.psnr(wiener, truth) + 0.5
    assert kp.psnr(wiener, truth) > kp.psnr(op.interpolate(y), truth) + 0.5
    is_border = torch.ones_like(truth, dtype=torch.bool)
    is_border[..., 4:-4, 4:-4] = False
    assert (image - truth)[is_border].norm() < (wiener - truth)[is_border].norm()
    shift, *_ = phase_cross_correlation(
        image[0, 0].numpy(), truth[0, 0].numpy(), upsample_factor=50, normalization=None
    )
    assert np.abs(shift).max() < 0.1


def test_restore_loses_psnr_without_trained_network(deblurring_run):
    y, truth, result = deblurring_run
    psnr = kp.psnr(result.image, truth)
    ablated = copy.deepcopy(result.prior)
    ablated.network = torch.nn.Identity()
    for prior in (ablated, lambda x, sigma: x):
        assert psnr > kp.psnr(kp.restore(y, DEBLUR, prior=prior, effort="fast").image, truth) + 1


@pytest.mark.parametrize(("sigma", "min_gain"), [(0.04, 4.5), (0.12, 8.5)])
def test_trained_prior_removes_gaussian_noise(deblurring_run, sigma, min_gain):
    _, truth, result = deblurring_run
    noisy = truth + sigma * torch.randn_like(truth)
    assert kp.psnr(result.prior(noisy, sigma), truth) > kp.psnr(noisy, truth) + min_gain


def test_restore_with_trained_prior_reproduces_result(deblurring_run):
    y, _, result = deblurring_run
    assert torch.equal(kp.restore(y, DEBLUR, prior=result.prior, effort="fast").image, result.image)


def test_history_follows_schedule(deblurring_run):
    first, *_, last = deblurring_run[2].history
    assert first.sigma > last.sigma
    assert first.mu < last.mu
    assert first.primal > last.primal > 0


@pytest.mark.slow
def test_paper_prior_learns_to_denoise(photo):
    truth = photo[..., :64, :64]
    result = kp.restore(UPSCALE.A(truth), UPSCALE, prior="paper")
    assert result.prior.network.widths == (27, 128, 32, 16, 3)
    assert len(result.history) == 5
    noisy = truth + 0.1 * torch.randn_like(truth)
    assert kp.psnr(result.prior(noisy, 0.1), truth) > kp.psnr(noisy, truth) + 2


@pytest.mark.usefixtures("minimal_effort")
def test_restore_depends_on_seed_and_preserves_global_random_state(photo, device):
    y = UPSCALE.A(photo)

    def get_random_state():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    initial_state = get_random_state()
    expected = kp.restore(y, UPSCALE, device=device).image
    assert get_random_state() == initial_state
    torch.manual_seed(123)
    assert torch.equal(kp.restore(y, UPSCALE, device=device).image, expected)
    assert not torch.equal(kp.restore(y, UPSCALE, device=device, seed=1).image, expected)


@pytest.mark.slow
@pytest.mark.usefixtures("minimal_effort")
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_restore_trains_with_autograd_disabled(photo, mode):
    expected = kp.restore(photo, UPSCALE).image
    with mode():
        assert torch.equal(kp.restore(photo.clone(), UPSCALE).image, expected)


@pytest.mark.usefixtures("minimal_effort")
def test_restore_processes_batch_images_independently(photo):
    batch = torch.cat([photo, photo.flip(3) + 0.05 * torch.randn_like(photo)])[..., :40, :40]
    result = kp.restore(batch.double(), UPSCALE)
    assert result.image.dtype == torch.float64
    assert torch.equal(result.image[1:].float(), kp.restore(batch[1:], UPSCALE).image)
    assert result.parts[1].noise > 5 * result.parts[0].noise


def test_restore_is_equivariant_to_brightness():
    y, _ = simulate_observation(DEBLUR)
    bright, dark = (kp.restore(gain * y, DEBLUR, prior="none").image / gain for gain in (1, 0.1))
    assert kp.psnr(dark, bright) > 50


@pytest.mark.usefixtures("minimal_effort")
def test_restore_treats_equal_channels_as_grey():
    y, _ = simulate_observation(UPSCALE, is_grey=True)
    grey, colour = (kp.restore(y.expand(1, c, -1, -1), UPSCALE).image for c in (1, 3))
    assert torch.equal(colour, grey.expand(1, 3, -1, -1))


@pytest.mark.slow
@pytest.mark.usefixtures("minimal_effort")
@pytest.mark.parametrize("boundary", ["open", "periodic"])
@pytest.mark.parametrize("size", [(1, 1), (1, 9), (2, 3), (7, 5), (33, 35)])
@pytest.mark.parametrize("level", [0.0, 0.4])
@pytest.mark.parametrize("prior", ["kan", "certified"])
def test_restore_preserves_constant_image_of_any_size(size, level, boundary, prior):
    y = torch.full((1, 1, *size), level)
    operators = [kp.SuperResolution(3, boundary=boundary)]
    if min(size) > 1:
        operators.append(kp.BlurMosaic(boundary=boundary))
    for op in operators:
        image = kp.restore(y, op, prior=prior).image
        assert image.shape[-2:] == op.get_image_size(y)
        assert (image - level).abs().max() < 1e-3


def test_restore_accepts_user_denoiser():
    y, truth = simulate_observation(DEBLUR)

    def apply_smoothing(x, sigma):
        return x.lerp(kp.Blur(kp.gaussian_kernel(1)).A(x), min(1, 10 * sigma))

    result = kp.restore(y, DEBLUR, prior=apply_smoothing, effort="fast")
    assert result.prior is apply_smoothing
    baseline = max(kp.psnr(x, truth) for x in (y, DEBLUR.interpolate(y)))
    assert kp.psnr(result.image, truth) > baseline + 3


def test_final_sigma_increases_with_information_loss(photo):
    operators = kp.Blur(kp.gaussian_kernel(0.5)), UPSCALE, kp.SuperResolution(4)
    results = (kp.restore(op.A(photo), op, prior=lambda x, _: x, noise=0.002) for op in operators)
    sigma_blur, sigma_2x, sigma_4x = (result.history[-1].sigma for result in results)
    assert 2 * sigma_blur < sigma_2x < sigma_4x


@pytest.mark.slow
def test_restore_with_identity_kernel_is_within_1_db_of_denoiser(photo):
    y = photo + 0.1 * torch.randn_like(photo)
    result = kp.restore(y, kp.Blur([[1.0]]), effort="fast", noise=0.1)
    denoiser_psnr = kp.psnr(result.prior(y, 0.1), photo)
    assert kp.psnr(result.image, photo) > denoiser_psnr - 1 > kp.psnr(y, photo) + 6


@pytest.mark.slow
@pytest.mark.usefixtures("minimal_effort")
@pytest.mark.parametrize("prior", ["kan", "certified", "paper"])
def test_restore_with_default_dtype_float64_matches_float32(prior, photo, monkeypatch):
    monkeypatch.setattr("kanpnp.baselines.paper.PAPER_STEPS", 10)
    y = UPSCALE.A(photo)
    expected = kp.restore(y, UPSCALE, prior=prior).image
    torch.set_default_dtype(torch.float64)
    try:
        image = kp.restore(y, UPSCALE, prior=prior).image
    finally:
        torch.set_default_dtype(torch.float32)
    # The random numbers differ in float64, so the results agree only as those of two seeds do.
    assert image.dtype == torch.float32
    assert kp.psnr(image, photo) == pytest.approx(kp.psnr(expected, photo), abs=0.3)
    assert kp.psnr(image, expected) > kp.psnr(UPSCALE.interpolate(y), expected) + 5


@pytest.mark.slow
@pytest.mark.usefixtures("minimal_effort")
@pytest.mark.parametrize("prior", ["kan", "certified", "paper", "none", "tv", "dip:2"])
def test_restore_is_independent_of_default_device(prior, photo, monkeypatch):
    monkeypatch.setattr("kanpnp.baselines.paper.PAPER_STEPS", 2)
    monkeypatch.setattr("kanpnp.baselines.deep_image_prior.FIRST_FIT_STEPS", 2)
    y = DEMOSAIC.A(photo[..., :24, :24])
    expected = kp.restore(y, DEMOSAIC, prior=prior, device="cpu").image
    with torch.device("meta"):
        op = kp.BlurMosaic(DEMOSAIC.kernel, "GRBG")
        assert torch.equal(kp.restore(y, op, prior=prior, device="cpu").image, expected)


@pytest.mark.usefixtures("minimal_effort")
def test_choose_device_skips_unsupported_gpu(photo, monkeypatch):
    original_ones = torch.ones

    def raise_on_cuda(*size, device=None, **options):
        if device == "cuda":
            raise RuntimeError("CUDA error: no kernel image is available\nFor debugging, ...")
        return original_ones(*size, device=device, **options)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", raise_on_cuda)
    assert choose_device(None) == torch.device("cpu")
    with pytest.raises(ValueError, match=r"cannot run on device cuda: .* available$"):
        kp.restore(photo, UPSCALE, device="cuda")


def measure_errors_without_clip(op, image, gain, offset):
    """Return the RMS errors, in units of `gain`, of the Wiener estimate and of interpolation."""
    truth = gain * image + offset
    y = op.A(truth)
    estimates = kp.restore(y, op, prior="none", clip=False).image, op.interpolate(y)
    return [((x - truth) / (gain or 1)).square().mean().sqrt().item() for x in estimates]


@pytest.mark.parametrize("op", [kp.Denoising(), UPSCALE, DEBLUR, DEMOSAIC])
@pytest.mark.parametrize(("gain", "offset"), [(0, 0), (0, -3), (2, -1), (1, -5), (1e30, 0)])
def test_restore_without_clip_accepts_any_range(op, gain, offset, photo):
    error, _ = measure_errors_without_clip(op, photo, gain, offset)
    assert error < (1e-5 if gain == 0 else 0.01 if op.is_identity else 0.05)


@pytest.mark.parametrize(("op", "max_ratio"), [(UPSCALE, 0.9), (DEBLUR, 0.3), (DEMOSAIC, 0.6)])
@pytest.mark.parametrize(("gain", "offset"), [(2, -1), (1, 5), (1, -5), (1e30, 0)])
def test_restore_without_clip_beats_interpolation(op, max_ratio, gain, offset, photo):
    error, interpolation_error = measure_errors_without_clip(op, photo, gain, offset)
    assert error < max_ratio * interpolation_error


def test_user_denoiser_gets_same_wrappers_as_builtin_prior(deblurring_run):
    y, _, result = deblurring_run
    settings = replace(EFFORTS["fast"], first_sigma_to_deblur=EFFORTS["fast"].strength.first)
    expected, image = (
        kp.restore(y, DEBLUR, prior=prior, effort=settings, device="cpu").image
        for prior in (result.prior, lambda x, sigma: result.prior(x, sigma))
    )
    assert kp.psnr(image, expected) > 60


def test_restore_raises_if_denoiser_diverges(photo):
    with pytest.raises(FloatingPointError, match="diverged"):
        kp.restore(photo, UPSCALE, prior=lambda x, sigma: x * torch.nan)


GREY = torch.full((1, 1, 8, 8), 0.5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": GREY[0]}, "y must be N x C x H x W"),
        ({"y": GREY.expand(1, 4, 8, 8)}, "C = 1 or 3"),
        ({"y": GREY.numpy()}, "torch.from_numpy"),
        ({"y": GREY.byte()}, "divide 8-bit"),
        ({"y": GREY * 255}, "divide 8-bit"),
        ({"y": GREY * 4}, r"y has range \[2, 2\]"),
        ({"y": GREY * torch.nan}, "NaN"),
        ({"y": GREY[..., :1, :1].expand(1, 1, validation.MAX_PIXELS, 1)}, "limit"),
        ({"op": "blur"}, "op must be"),
        ({"op": kp.Blur(torch.ones(3, 3))}, "kernel must sum to 1"),
        ({"op": kp.Blur(kp.gaussian_kernel(3))}, "larger than the image"),
        ({"y": GREY[..., :3, :3], "op": kp.Blur(torch.ones(5, 5) / 25)}, "larger than the image"),
        ({"prior": "KAN"}, "prior must be one of kan"),
        ({"prior": lambda x, sigma: x[0]}, "shape"),
        ({"effort": 3}, "effort"),
        ({"noise": 25}, "noise"),
        ({"noise": float("nan")}, "noise"),
        ({"seed": 0.5}, "seed"),
        ({"device": "cuda:99"}, "device"),
    ],
)
def test_restore_names_invalid_argument_in_one_line(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message) as raised:
        kp.restore(**{"y": GREY, "op": UPSCALE} | arguments)
    assert "\n" not in str(raised.value)


@pytest.mark.slow
def test_restore_imports_no_teaching_dependencies():
    code = "import sys, kanpnp; kanpnp.restore; print({'matplotlib', 'kan'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
