"""Kernel selection: a right kernel stands, and a wrong one is corrected or dropped."""

import numpy as np
import pytest
import skimage.data
import sweep
import torch
from PIL import Image, ImageDraw

import kanpnp as kp
from kanpnp.estimation import kernel_selection
from kanpnp.estimation.kernel_scorer import sample_otf
from kanpnp.estimation.kernel_selection import select_kernel
from kanpnp.operators.kernels import compute_centroid, measure_width, rescale_kernel
from kanpnp.operators.padded_convolution import compute_otf
from kanpnp.simulation import kernels
from kanpnp.simulation.cameras import quantise_8bit
from kanpnp.simulation.images import render_document
from kanpnp.utils.filters import apply_dihedral_transform, downsample

FACE = kp.sample_image()
GAUSSIAN, SHAKE, STREAK = (sweep.OPERATORS[name] for name in ("gaussian", "shake", "linear motion"))


def observe(op, x, sigma=0.004):
    return quantise_8bit(op.A(x) + sigma * torch.randn_like(op.A(x)))


def to_tensor(pixels):
    return torch.tensor(np.atleast_3d(pixels)).permute(2, 0, 1)[None] / 255


def render_screenshot():
    image = Image.new("RGB", (384, 256), "white")
    drawing = ImageDraw.Draw(image)
    drawing.rectangle((0, 0, 384, 27), (40, 60, 120))
    for top in range(34, 250, 18):
        drawing.text((70, top), f"Row {top}: results.csv was saved to disk", "black", font_size=13)
        drawing.rectangle((7, top, 58, top + 12), (225, 225, 230), "grey")
    return to_tensor(image)


def assert_stands(hypothesis, op):
    assert hypothesis.kernel is op.kernel
    assert (hypothesis.trust, hypothesis.replaces_kernel, hypothesis.findings) == (1, False, ())


SHARP_IMAGES = {
    "rocket": lambda: kp.sample_image("rocket"),
    "rocket at full size": lambda: to_tensor(skimage.data.rocket())[..., :420, :636],
    "screenshot": render_screenshot,
    "scan": lambda: to_tensor(skimage.data.page())[..., :180, :],
    "document": lambda: render_document(np.random.default_rng(5000), 240),
    "face": lambda: FACE,
}


@pytest.mark.parametrize("scale", [2, 4])
@pytest.mark.parametrize("name", SHARP_IMAGES)
def test_select_kernel_keeps_bicubic_kernel(name, scale):
    op, y = kp.SuperResolution(scale), quantise_8bit(downsample(SHARP_IMAGES[name](), scale))
    assert_stands(select_kernel(y, op, 0.002, 1), op)


@pytest.mark.parametrize("name", SHARP_IMAGES)
def test_select_kernel_reports_aliasing_of_nearest_neighbour_downsampling(name):
    y = quantise_8bit(SHARP_IMAGES[name]()[..., 1::2, 1::2])
    hypothesis = select_kernel(y, kp.SuperResolution(2), 0.002, 1)
    assert 0 < hypothesis.trust < 0.5
    assert "aliased" in hypothesis.findings[0]
    assert "deblurring" not in hypothesis.findings[0]


@pytest.mark.parametrize("seed", range(12))
def test_select_kernel_keeps_kernel_of_stars_on_dark_sky(seed):
    rng, sky = np.random.default_rng(seed), torch.full((1, 1, 128, 128), 0.05)
    rows, columns = rng.integers(8, 120, (2, 30))
    sky[0, 0, rows, columns] += torch.tensor(np.exp(rng.uniform(3, 8, 30))).float()
    expected_counts = GAUSSIAN.A(sky)
    y = torch.tensor(rng.poisson(expected_counts.numpy())).float()
    sigma = expected_counts.mean().sqrt().item() * (0.5, 1, 2)[seed % 3]
    assert_stands(select_kernel(y, GAUSSIAN, sigma, float("inf")), GAUSSIAN)


@pytest.mark.parametrize("op", [GAUSSIAN, SHAKE, STREAK], ids=["Gaussian", "shake", "streak"])
@pytest.mark.parametrize("brightness", [5, 20, 100])
def test_select_kernel_keeps_kernel_of_saturated_light_on_flat_background(op, brightness):
    x = torch.full((1, 3, 160, 160), 0.3)
    x[..., 50:53, 70:73] = brightness
    assert_stands(select_kernel(observe(op, x), op, 0.004, 1), op)


@pytest.mark.parametrize("sigma_factor", [0.5, 2])
@pytest.mark.parametrize("index", range(8))
def test_select_kernel_recovers_orientation(index, sigma_factor):
    op = kp.Blur(apply_dihedral_transform(SHAKE.kernel, index))
    hypothesis = select_kernel(observe(SHAKE, FACE), op, 0.004 * sigma_factor, 1)
    assert hypothesis.replaces_kernel == (index != 0)
    assert torch.allclose(hypothesis.kernel, SHAKE.kernel)


def test_select_kernel_corrects_wide_kernel_on_large_image():
    kernel = rescale_kernel(SHAKE.kernel, 5)
    y = observe(kp.Blur(kernel), to_tensor(skimage.data.stereo_motorcycle()[0]).tile(2, 2))
    assert_stands(select_kernel(y, op := kp.Blur(kernel), 0.004, 1), op)
    hypothesis = select_kernel(y, kp.Blur(rescale_kernel(kernel, 1.4)), 0.004, 1)
    assert hypothesis.stretch == pytest.approx(1 / 1.4, rel=0.05)


def test_select_kernel_drops_kernel_of_sharp_image():
    hypothesis = select_kernel(observe(kp.Denoising(), FACE), SHAKE, 0.004, 1)
    assert (hypothesis.stretch, hypothesis.replaces_kernel) == (0, True)
    assert measure_width(hypothesis.kernel) < 0.5
    assert "no deblurring was applied" in hypothesis.findings[0]


def test_select_kernel_reduces_trust_on_weak_evidence(monkeypatch):
    odds = (kernel_selection.UNCERTAIN_ODDS + kernel_selection.REPLACEMENT_ODDS) / 2

    def fake_scores(*arguments):
        count = len(arguments[-1])
        return torch.tensor([3] + [3 + odds] * (count - 1)), [0.01] * count

    monkeypatch.setattr(kernel_selection, "score_kernels", fake_scores)
    result = kp.restore(observe(GAUSSIAN, FACE), GAUSSIAN, prior="none")
    assert torch.equal(result.kernel, GAUSSIAN.kernel)
    assert 0 < result.trust < 0.5
    assert "may not fit" in result.findings[-1]


@pytest.mark.parametrize("op", [kp.Denoising(), kp.Blur(GAUSSIAN.kernel, "periodic")])
def test_select_kernel_does_not_test_identity_or_periodic_operator(op):
    assert_stands(select_kernel(FACE, op, 0.004, 1), op)


def test_select_kernel_is_independent_of_dtype_and_random_state():
    y, op = observe(STREAK, FACE), kp.Blur(torch.ones(1, 12) / 12)
    state = torch.get_rng_state()
    single, double = (select_kernel(image, op, 0.004, 1) for image in (y, y.double()))
    assert torch.equal(state, torch.get_rng_state())
    assert single.stretch == double.stretch == pytest.approx(9 / 12, abs=0.03)


def test_sample_otf_matches_fft_of_centred_kernel():
    kernel = kernels.sample_linear_motion(np.random.default_rng(0), 9)
    expected = compute_otf(kernel, (20, 31)).cfloat()
    off_centre = torch.nn.functional.pad(kernel, (4, 0, 0, 2))
    assert torch.allclose(sample_otf(off_centre, (20, 31), 1), expected, atol=1e-4)


@pytest.mark.parametrize("kind", ["shake", "linear_motion", "defocus", "gaussian"])
def test_simulated_kernels_are_normalised_and_centred(kind):
    rng = np.random.default_rng(0)
    for diameter in (5, 12.5, 30):
        kernel = getattr(kernels, f"sample_{kind}")(rng, diameter)
        assert kernel.min() >= 0
        assert kernel.sum().item() == pytest.approx(1, abs=1e-3)
        assert compute_centroid(kernel) == pytest.approx((0, 0), abs=0.01)
        assert diameter / 10 < measure_width(kernel) < diameter / 2.5
