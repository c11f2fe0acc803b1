"""Robustness to model mismatch: saturation, compression, wrong kernels and degenerate inputs."""

from functools import partial
from io import BytesIO

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from skimage.registration import phase_cross_correlation

import kanpnp as kp
from kanpnp.operators.kernels import compute_centroid, rescale_kernel
from kanpnp.utils.filters import resize

pytestmark = pytest.mark.slow
UPSCALE = kp.SuperResolution(2)
restore_fast = partial(kp.restore, effort="fast")
FACE = kp.sample_image()[..., 32:192, 48:208]


def make_gaussian_blur(sigma):
    return kp.Blur(kp.gaussian_kernel(sigma))


def make_motion_blur(length):
    return kp.Blur(torch.ones(1, length) / length)


def quantise_8_bit(y):
    return (y.clamp(0, 1) * 255).round() / 255


def add_noise(y, sigma):
    return y + sigma * torch.randn_like(y)


def apply_jpeg(y, quality):
    buffer = BytesIO()
    pixels = (quantise_8_bit(y)[0].permute(1, 2, 0) * 255).byte().numpy()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=quality)
    return torch.tensor(np.array(Image.open(buffer))).permute(2, 0, 1)[None] / 255


def compute_horizontal_std(kernel):
    columns = torch.arange(kernel.shape[1]).double()
    return columns.cov(correction=0, aweights=kernel.sum(0)).sqrt().item()


def render_image(draw):
    image = Image.new("L", (160, 160), 220)
    draw(ImageDraw.Draw(image))
    return torch.tensor(np.array(image))[None, None] / 255


PARAGRAPH = "\n".join(("The quick brown fox jumps over the lazy dog " * 2)[n:] for n in range(20))
TEXT = render_image(lambda drawing: drawing.text((2, 2), PARAGRAPH, 60, font_size=12, spacing=1))
LINES = render_image(
    lambda drawing: [drawing.line((n, 0, 160 - 2 * n, 160), 0) for n in range(0, 160, 13)]
)
SOURCE_MASK = render_image(lambda drawing: drawing.rectangle((20, 30, 22, 32), 0)).eq(0)
POINT_SOURCE = FACE + 20 * SOURCE_MASK

# Ground truth, observation factory, assumed operator, and minimum PSNR gain in dB.
CASES = {
    "small text": (TEXT, lambda: UPSCALE.A(TEXT), UPSCALE, 0),
    "blurred text": (TEXT, lambda: make_gaussian_blur(1).A(TEXT), make_gaussian_blur(1), 3),
    "line art": (LINES, lambda: UPSCALE.A(LINES), UPSCALE, 0.5),
    "strong noise": (FACE, lambda: add_noise(UPSCALE.A(FACE), 0.2), UPSCALE, 4),
    "JPEG, upscaled": (FACE, lambda: apply_jpeg(UPSCALE.A(FACE), 20), UPSCALE, 0),
    "JPEG, deblurred": (
        FACE,
        lambda: apply_jpeg(make_gaussian_blur(1.5).A(FACE), 30),
        make_gaussian_blur(1.5),
        0.5,
    ),
    "resampled noise": (
        FACE,
        lambda: resize(
            add_noise(make_gaussian_blur(1.2).A(resize(FACE, (128, 128))), 0.01), (160, 160)
        ),
        make_gaussian_blur(1.5),
        0,
    ),
    "Gaussian too wide": (FACE, lambda: make_gaussian_blur(2.5).A(FACE), make_gaussian_blur(3), 2),
    "Gaussian too narrow": (
        FACE,
        lambda: make_gaussian_blur(2).A(FACE),
        make_gaussian_blur(1.6),
        2,
    ),
    "motion blur too long": (FACE, lambda: make_motion_blur(9).A(FACE), make_motion_blur(11), 6),
    "motion blur too short": (FACE, lambda: make_motion_blur(11).A(FACE), make_motion_blur(9), 6),
    "saturated highlights": (
        1.5 * FACE,
        lambda: make_motion_blur(9).A(1.5 * FACE),
        make_motion_blur(9),
        5,
    ),
    "mostly saturated": (
        3 * FACE,
        lambda: make_gaussian_blur(2).A(3 * FACE),
        make_gaussian_blur(2),
        0,
    ),
    "saturated point source": (
        POINT_SOURCE,
        lambda: make_motion_blur(9).A(POINT_SOURCE),
        make_motion_blur(9),
        1,
    ),
    "text at the white level": (
        TEXT / TEXT.max(),
        lambda: make_gaussian_blur(1).A(TEXT / TEXT.max()),
        make_gaussian_blur(1),
        6,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_restore_outperforms_interpolation(case):
    truth, simulate_observation, op, min_gain = CASES[case]
    y = quantise_8_bit(simulate_observation())
    assert kp.psnr(restore_fast(y, op).image, truth) > kp.psnr(op.interpolate(y), truth) + min_gain


@pytest.mark.parametrize(("length", "expected_stretch"), [(9, 1), (11, 9 / 11), (7, 9 / 7)])
def test_kernel_check_corrects_width_unless_noise_is_given(length, expected_stretch):
    y = quantise_8_bit(make_motion_blur(9).A(FACE))
    result = restore_fast(y, make_motion_blur(length), prior="none")
    assert result.stretch == pytest.approx(expected_stretch, abs=0.03)
    assert restore_fast(y, make_motion_blur(length), prior="none", noise=0.01).stretch == 1


@pytest.mark.parametrize("factor", [0.75, 1.3])
def test_rescale_kernel_scales_width_and_preserves_sum_and_centroid(factor):
    kernel = torch.zeros(9, 12, dtype=torch.float64)
    kernel[:5, 4:] = torch.rand(5, 8)
    rescaled = rescale_kernel(kernel, factor)
    assert rescaled.sum().item() == pytest.approx(kernel.sum().item())
    assert compute_centroid(rescaled) == pytest.approx(compute_centroid(kernel), abs=0.05)
    assert compute_horizontal_std(rescaled) / compute_horizontal_std(kernel) == pytest.approx(
        factor, rel=0.05
    )


@pytest.mark.parametrize("noise", [None, 0.002])
def test_restore_avoids_ringing_around_saturated_source(noise):
    """The kernel check may skip deblurring, which cannot ring. A given `noise` disables it."""
    truth, op = 0.3 + POINT_SOURCE - FACE, make_motion_blur(9)
    image = restore_fast(quantise_8_bit(op.A(truth)), op, noise=noise).image
    assert (image[..., 40:] - 0.3).abs().max() < 0.01


def test_restore_allows_point_source_above_white_level():
    """A source that is bounded at the white level stays wide, and has colour fringes."""
    truth = torch.full((1, 3, 64, 64), 0.1)
    truth[0, :, 30:35, 30:35] = torch.tensor([1.45, 1.45, 0.7])[:, None, None]
    y = quantise_8_bit(add_noise(make_gaussian_blur(2).A(truth), 0.005))
    assert 0.9 < y.max() < 0.99
    image = restore_fast(y, make_gaussian_blur(2), prior="tv", noise=0.005).image
    assert kp.psnr(image, truth.clamp(0, 1)) > kp.psnr(y, truth.clamp(0, 1)) + 3


@pytest.mark.parametrize(("gain", "offset"), [(1.8, 0), (1.3, -0.3)])
def test_kernel_check_keeps_correct_kernel_on_clipped_input(gain, offset):
    y = quantise_8_bit(
        add_noise(make_gaussian_blur(1.6).A(gain * kp.sample_image("camera") + offset), 0.002)
    )
    assert restore_fast(y, make_gaussian_blur(1.6), prior="none").stretch == 1


def test_kernel_check_corrects_width_on_white_background():
    y = quantise_8_bit(make_motion_blur(9).A(TEXT / TEXT.max()))
    assert restore_fast(y, make_motion_blur(11), prior="none").stretch == pytest.approx(
        9 / 11, abs=0.04
    )


def test_restore_detects_saturation_in_12_bit_data():
    truth = 1.8 * kp.sample_image("camera")[..., :128, :128]
    y = make_gaussian_blur(1.6).A(truth).clamp(0, 1)
    y, white_level = (
        (add_noise(y, 0.002).where(y < 1, 1).clamp(0, 1) * 4095).round() / 4095,
        4095 / 65535,
    )
    expected, actual = (
        restore_fast(level * y, make_gaussian_blur(1.6), prior="tv").image / level
        for level in (1, white_level)
    )
    assert kp.psnr(actual, expected) > 50
    assert kp.psnr(actual, truth) > kp.psnr(y, truth) + 1


@pytest.mark.parametrize("max_value", [1, 0.23])
def test_restore_in_half_precision_matches_single_precision(max_value):
    y = quantise_8_bit(make_gaussian_blur(1.6).A(FACE).clamp(max=max_value))
    single, half = (
        restore_fast(x, make_gaussian_blur(1.6), prior="none").image for x in (y, y.half())
    )
    assert kp.psnr(half, single) > 45


def test_restore_preserves_alignment_at_3x_with_odd_sizes():
    op, truth = kp.SuperResolution(3), FACE[..., :105, :123]
    image = restore_fast(op.A(truth), op).image
    pair = (x[0, 1].numpy() for x in (image, truth))
    shift, *_ = phase_cross_correlation(*pair, upsample_factor=50, normalization=None)
    assert np.abs(shift).max() < 0.1


@pytest.mark.parametrize("size", [(1, 40), (40, 1), (3, 3), (5, 4)])
def test_restore_approximates_interpolation_on_degenerate_sizes(size):
    y = quantise_8_bit(FACE[..., 60 : 60 + size[0], 30 : 30 + size[1]])
    assert kp.psnr(restore_fast(y, UPSCALE).image, UPSCALE.interpolate(y)) > 30


@pytest.mark.parametrize("level", [0.0, 1.0])
def test_restore_preserves_black_and_saturated_images(level):
    y = torch.full((1, 3, 70, 70), level)
    assert (restore_fast(y, make_gaussian_blur(2)).image - level).abs().max() < 1e-3


@pytest.mark.parametrize("rate", [50.0, 1e30])  # the second overflows to a loss of NaN
def test_restore_raises_when_training_diverges(rate):
    with pytest.raises(FloatingPointError, match="training diverged"):
        restore_fast(FACE[..., :48, :48], UPSCALE, effort=kp.Settings((50,), rate=rate))


@pytest.mark.parametrize("prior", ["none", "tv"])
def test_restore_does_not_clip_highlight_at_constant_region_level(prior):
    truth = torch.full((1, 1, 64, 64), 0.02)
    truth[..., :24, :], truth[..., 44:46, 30:32] = 0.21, 0.6
    y = (make_gaussian_blur(1.6).A(truth) * 65535).round() / 65535
    assert y[..., 40:, :].max() < y.max() < 0.2101
    actual, expected = (
        restore_fast(gain * y, make_gaussian_blur(1.6), prior=prior).image[..., 40:, :] / gain
        for gain in (1, 1.5)
    )
    assert actual.max().item() == pytest.approx(expected.max().item(), rel=0.05)
    assert actual.max() > 0.25


def test_restore_detects_jpeg_error_on_uniform_background():
    truth, op = torch.full((1, 3, 288, 288), 0.6), make_gaussian_blur(1.5)
    truth[..., 99:163, 101:165] = FACE[..., 96:, :64]
    y = apply_jpeg(op.A(truth), 85)
    error, result = (y - op.A(truth))[..., 96:168, 96:168].std(), restore_fast(y, op)
    assert result.noise > 0.7 * error
    assert kp.psnr(result.image, truth) > kp.psnr(y, truth) + 1
