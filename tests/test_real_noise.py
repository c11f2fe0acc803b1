"""Correlated, signal-dependent and JPEG noise, and the check of inaccurate kernels."""

from functools import partial

import pytest
import sweep
import torch
from sweep import apply_poisson_noise, sample_correlated_noise
from torch.nn import functional as F

import kanpnp as kp
from kanpnp.denoisers.nl_ridge import BlockMatching, denoise_nl_ridge
from kanpnp.estimation.estimate import estimate_parameters
from kanpnp.estimation.noise import estimate_noise
from kanpnp.operators.fidelity import build_fidelity
from kanpnp.operators.kernels import rescale_kernel
from kanpnp.operators.noise_model import BRIGHTNESSES, FREQUENCIES, NoiseModel
from kanpnp.operators.observations import prepare_observations
from kanpnp.simulation.cameras import compress_jpeg, quantise_8bit
from kanpnp.utils.colour import from_opponent, to_opponent
from kanpnp.utils.filters import resize

restore_fast = partial(kp.restore, effort="fast")
FACE, CAMERA = kp.sample_image()[..., 24:216, 32:224], kp.sample_image("camera")
UPSCALE, GAUSSIAN, CAMERA_SHAKE = (sweep.OPERATORS[name] for name in ("2x", "gaussian", "shake"))


def compute_psnr_gain(result, y, op, truth):
    return kp.psnr(result.image, truth) - kp.psnr(op.interpolate(y), truth)


def make_coarse_psd(powers):
    return torch.tensor(powers).double()[:, None] / (1 + (torch.tensor(FREQUENCIES) / 0.13) ** 4)


def to_matrix(linear_map, like):
    basis = torch.eye(like.numel(), dtype=like.dtype).view(-1, *like.shape[1:])
    return linear_map(basis).flatten(1).T


@pytest.mark.parametrize("op", [kp.Denoising(), UPSCALE, kp.Blur([[0.2, 0.5, 0.3]], "periodic")])
@pytest.mark.parametrize("curve", [None, torch.linspace(0.2, 3, len(BRIGHTNESSES))])
@pytest.mark.parametrize("has_chroma_noise", [False, True])
@pytest.mark.parametrize("has_missing", [False, True])
def test_data_step_minimises_whitened_residual(op, curve, has_chroma_noise, has_missing):
    psd = NoiseModel.from_sigma(0.1).psd
    psd = psd + make_coarse_psd([0, 0.1, 0.02]) if has_chroma_noise else psd
    noise_model, y = NoiseModel(psd, curve), torch.rand(1, 3, 4, 6).double()
    gain = noise_model.evaluate_gain(y)
    fidelity = build_fidelity(op, y, noise_model, None if curve is None else gain.rsqrt())
    is_missing = (torch.arange(y.numel()).view(y.shape) % 5 == 0) & has_missing
    if has_missing:
        fidelity = fidelity.exclude_measurements(is_missing.double())
    z = torch.rand(fidelity.op.get_input_shape(y.shape)).double()

    def apply_stationary_covariance(w):
        gram = fidelity.op.preconditioner
        psd = noise_model.evaluate_psd(gram.size) / noise_model.level**2
        channels = zip(psd.expand(3, -1, -1), to_opponent(w).split(1, dim=1), strict=True)
        return from_opponent(torch.cat([gram.convolve(*channel) for channel in channels], dim=1))

    # A zero weight marginalises its measurement: it removes a row of A, and a row and a column of
    # the covariance.
    rows, std = ~is_missing.flatten(), gain.sqrt().flatten()
    A = to_matrix(fidelity.op.A, z)[rows]
    covariance = (std[:, None] * to_matrix(apply_stationary_covariance, y) * std)[rows][:, rows]
    x = fidelity.prox_l2(z, y, gamma=5.0).flatten()
    residual = A @ x - y.flatten()[rows]
    gradient = 5 * A.T @ torch.linalg.solve(covariance, residual) + x - z.flatten()
    assert gradient.abs().max() < 1e-6


def test_noise_model_level_matches_sample_std():
    noise_model = NoiseModel(1e-4 + make_coarse_psd([0, 4e-3, 1e-3]))
    noise = noise_model.correlate(torch.randn(1, 3, 256, 256).double())
    assert noise.std().item() == pytest.approx(noise_model.level, rel=0.03)


@pytest.mark.parametrize(
    ("degrade", "expected_phrase"),
    [
        (lambda y: y + 0.02 * torch.randn_like(y), "white noise of"),
        (lambda y: apply_poisson_noise(y, 300), "stronger in the highlights"),
        (lambda y: y + 0.03 * sample_correlated_noise(y, 2.5), "correlated over about"),
        (lambda y: y + 0.03 * torch.randn_like(y[:, :1]), "mostly in luminance"),
    ],
)
def test_estimate_noise_recovers_level_and_type(degrade, expected_phrase):
    clean = GAUSSIAN.A(0.1 + 0.7 * FACE)
    y = degrade(clean)
    model = estimate_noise(y)
    assert expected_phrase in model.describe()
    assert 0.85 < model.level / (y - clean).std() < 1.2


def test_estimate_noise_detects_white_luminance_noise_with_correlated_chroma():
    """Cameras smooth chroma more than luminance. Unmodelled noise remains in the result."""
    truth = 0.2 + 0.6 * FACE
    chroma = kp.Blur(kp.gaussian_kernel(1.2), "periodic").A(torch.randn_like(truth[:, 1:]))
    noise = torch.cat([0.06 * torch.randn_like(truth[:, :1]), 0.03 * chroma / chroma.std()], 1)
    model = estimate_noise(truth + from_opponent(noise), is_denoising=True)
    assert 0.8 < model.evaluate_psd((16, 16))[0, 8, 8].sqrt() / 0.06 < 1.4


@pytest.mark.parametrize("quality", [50, 75, 90])
@pytest.mark.parametrize("crop", [0, 3])
def test_estimate_noise_matches_jpeg_error(quality, crop):
    clean = UPSCALE.A(CAMERA)
    y, clean = (image[..., crop:, 2 * crop :] for image in (compress_jpeg(clean, quality), clean))
    model = estimate_noise(y)
    assert model.has_jpeg_error
    assert model.level == pytest.approx((y - clean).std().item(), rel=0.3)


@pytest.mark.parametrize("block_size", [1, 2, 4, 8])
def test_estimate_noise_finds_no_jpeg_error_in_uncompressed_images(block_size):
    y = F.interpolate(quantise_8bit(resize(FACE, (48, 48))), scale_factor=block_size)
    assert not estimate_noise(y).has_jpeg_error


def test_nl_ridge_improves_oversmoothed_estimate():
    noisy = CAMERA[..., :63, :70] + 0.1 * torch.randn(1, 1, 63, 70)
    truth, estimate = CAMERA[..., :63, :70], kp.Blur(kp.gaussian_kernel(0.9)).A(noisy)
    matching = BlockMatching(group_size=16, stride=10, block_size=30)
    refined = denoise_nl_ridge(noisy, estimate, 0.1, size=5, offset=0, matching=matching)
    assert kp.psnr(refined, truth) > kp.psnr(estimate, truth) + 1


@pytest.mark.slow
@pytest.mark.parametrize("quality", [75, 90])
@pytest.mark.parametrize("sigma", [1.2, 2])
@pytest.mark.parametrize("name", ["astronaut", "camera", "chelsea", "coffee", "rocket"])
def test_kernel_check_keeps_correct_kernel_on_jpeg_input(name, sigma, quality):
    op = kp.Blur(kp.gaussian_kernel(sigma))
    y = compress_jpeg(op.A(kp.sample_image(name)), quality)
    (observation,) = prepare_observations(y, op, noise=None, clip=True)
    assert estimate_parameters(observation).op is op


def add_camera_noise(x):
    """Add fine luminance noise and coarse chroma noise, then compress."""
    components = (
        sample_correlated_noise(x[:, :1], 1.7) / 25,
        sample_correlated_noise(x[:, 1:], 4) / 50,
    )
    return compress_jpeg(x + from_opponent(torch.cat(components, 1)), 97)


UPSAMPLED = resize(FACE[..., :128, :128], (192, 192))
PIXEL_ART = F.interpolate((3 * resize(FACE, (64, 64)).clamp(0, 1)).round() / 3, scale_factor=2)
# Ground truth, observation factory, assumed operator, and minimum PSNR gain in dB.
NOISE_CASES = {
    "photon noise": (CAMERA, lambda: apply_poisson_noise(GAUSSIAN.A(CAMERA), 500), GAUSSIAN, 2.5),
    "resampled noise": (
        UPSAMPLED,
        lambda: GAUSSIAN.A(UPSAMPLED) + 0.03 * sample_correlated_noise(UPSAMPLED, 1.5),
        GAUSSIAN,
        3.5,
    ),
    "downsampled JPEG": (FACE, lambda: compress_jpeg(UPSCALE.A(FACE), 60), UPSCALE, 0.2),
    "camera noise": (FACE, lambda: add_camera_noise(FACE), kp.Denoising(), 1.5),
    "camera noise, scale 1": (FACE, lambda: add_camera_noise(FACE), kp.SuperResolution(1), 1.5),
}
WRONG_KERNEL_CASES = {
    "rotated by 180 degrees": (
        FACE,
        lambda: CAMERA_SHAKE.A(FACE),
        kp.Blur(CAMERA_SHAKE.kernel.flip(0, 1)),
        5,
    ),
    "mirrored": (FACE, lambda: CAMERA_SHAKE.A(FACE), kp.Blur(CAMERA_SHAKE.kernel.flip(0)), 0),
    "too wide": (FACE, lambda: GAUSSIAN.A(FACE), kp.Blur(rescale_kernel(GAUSSIAN.kernel, 1.5)), 2),
    "no blur": (FACE, lambda: FACE + 0.01 * torch.randn_like(FACE), GAUSSIAN, 0),
    "nearest neighbour": (FACE, lambda: FACE[..., 1::2, 1::2], UPSCALE, -0.1),
    "pixel art": (PIXEL_ART, lambda: PIXEL_ART[..., ::2, ::2], UPSCALE, -0.1),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", NOISE_CASES | WRONG_KERNEL_CASES)
def test_restore_meets_min_gain_and_reports_wrong_kernel(case):
    truth, simulate_observation, op, min_gain = (NOISE_CASES | WRONG_KERNEL_CASES)[case]
    y = quantise_8bit(simulate_observation())
    result = restore_fast(y, op)
    assert compute_psnr_gain(result, y, op, truth) > min_gain
    assert any("does not fit" in finding for finding in result.findings) == (
        case in WRONG_KERNEL_CASES
    )


@pytest.mark.slow
def test_restore_suppresses_correlated_noise_in_dark_field():
    sky = torch.full((1, 1, 128, 128), 0.05)
    sky[..., 30:33, 30:33] = 3
    y = GAUSSIAN.A(sky) + 0.006 * sample_correlated_noise(sky, 1.6)
    background = restore_fast(y, GAUSSIAN, clip=False).image[..., 64:120, 8:120]
    assert background.std() < y[..., 64:, :].std() / 3


@pytest.mark.slow
def test_restore_is_equivariant_to_intensity_scale():
    y = torch.poisson(800 * GAUSSIAN.A(CAMERA[..., :96, :96]))
    counts, scaled = (
        restore_fast(y / unit, GAUSSIAN, clip=False, prior="tv") for unit in (1, 2**20)
    )
    assert torch.equal(counts.image, scaled.image * 2**20)
    assert 10 < counts.noise == scaled.noise * 2**20


@pytest.mark.slow
@pytest.mark.parametrize("seed", [*range(8), 1035, 1037, 1071, 1103, 1148, 1288, 1295])
def test_restore_does_not_degrade_sweep_cases(seed):
    """Seeds above 1000 cover periodic texture with a wrong kernel, lines and resampled noise."""
    assert sweep.draw(seed).compute_psnr_gain(effort="fast") > -sweep.TOLERANCE_DB


@pytest.mark.slow
def test_restore_drops_kernel_of_sharp_periodic_image():
    case = sweep.draw(1148)  # a sharp image with a camera shake kernel
    result = restore_fast(case.y, case.op, prior="none")
    assert result.stretch == 0
    assert "does not fit" in result.findings[-1]


def test_estimate_noise_finds_no_jpeg_error_in_mosaic():
    op, chart = kp.BlurMosaic(), F.interpolate(torch.rand(1, 3, 8, 8), scale_factor=16)
    assert not estimate_noise(op.split_mosaic(quantise_8bit(op.A(chart)))).has_jpeg_error


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed", "pool"), [(7085, "basic"), *((seed, "extended") for seed in (0, 1, 2, 20014))]
)
def test_restore_does_not_degrade_texture_or_procedural_images(seed, pool):
    """Seed 7085 is gravel, which resembles noise, and 20014 is camera noise on a faint image."""
    assert sweep.draw(seed, pool).compute_psnr_gain(effort="fast") > -sweep.TOLERANCE_DB
