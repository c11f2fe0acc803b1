"""Blind deblurring: kernel estimation, and rejection of unreliable estimates."""

from functools import partial

import numpy as np
import pytest
import sweep
import torch
from skimage.registration import phase_cross_correlation
from sweep import compress_jpeg, quantise_8bit

import kanpnp as kp
from kanpnp.cli.main import main
from kanpnp.estimation import kernel_selection
from kanpnp.operators.kernels import compute_centroid, compute_support_radius
from kanpnp.simulation.images import render_scene
from kanpnp.utils.filters import downsample

pytestmark = pytest.mark.slow
restore_fast = partial(kp.restore, effort="fast")
FACE, CAMERA_SHAKE = kp.sample_image(), kp.Blur(sweep.make_shake_kernel())


def add_noise(y):
    return quantise_8bit(y + 0.005 * torch.randn_like(y))


@pytest.mark.parametrize(
    ("op", "degrade", "min_gain"),
    [
        (CAMERA_SHAKE, add_noise, 5),
        (CAMERA_SHAKE, lambda y: compress_jpeg(add_noise(y), 90), 3),
        (kp.Blur(kp.gaussian_kernel(1.6)), add_noise, 1.5),
    ],
)
def test_blind_restore_improves_psnr_and_preserves_alignment(op, degrade, min_gain):
    y = degrade(op.A(FACE))
    result = restore_fast(y, kp.Blur())
    assert kp.psnr(result.image, FACE) > kp.psnr(y, FACE) + min_gain
    assert "Found a blur" in result.findings[-1]
    assert compute_centroid(result.kernel) == pytest.approx((0, 0), abs=0.05)
    pair = (image[0, 1].numpy() for image in (FACE, result.image))
    assert abs(phase_cross_correlation(*pair, upsample_factor=20)[0]).max() < 0.5


def make_partly_blurred_image():
    y = FACE.clone()
    y[..., 60:180, 60:180] = CAMERA_SHAKE.A(FACE)[..., 60:180, 60:180]
    return y


@pytest.mark.parametrize(
    ("make_image", "expected_reason"),
    [
        (lambda: FACE, "sharp"),
        (lambda: sweep.load_sample("rocket"), "sharp"),
        (lambda: sweep.load_sample("stereo_motorcycle")[..., :272, :272], "sharp"),
        (make_partly_blurred_image, "sharp"),
        (lambda: sweep.load_sample("brick")[..., :272, :272], "sharp"),
        (lambda: torch.full((1, 3, 64, 64), 0.5), "no edges"),
        (lambda: torch.linspace(0.4, 0.7, 256).expand_as(FACE), "no edges"),
        (lambda: FACE[..., :20, :90], "too small"),
    ],
)
def test_blind_restore_returns_input_and_reason_for_rejected_kernel(make_image, expected_reason):
    y = add_noise(make_image())
    result = kp.restore(y, kp.Blur(), prior="none")
    assert (result.image - y).abs().max() < 1e-3
    assert expected_reason in result.findings[-1]


@pytest.mark.parametrize("rotation_count", [0, 1])
def test_blind_restore_detects_horizontal_and_vertical_edges(rotation_count):
    step_edge = torch.full((1, 1, 96, 96), 0.3)
    step_edge[..., 48:, :] = 0.7
    result = kp.restore(add_noise(step_edge.rot90(rotation_count, (2, 3))), kp.Blur(), prior="none")
    assert "no edges" not in result.findings[-1]


def render_facade(seed):
    """Return a lattice of windows with frames, whose repetition resembles a blur kernel."""
    rng = np.random.default_rng(seed)
    rows, columns = (torch.arange(576) / (3 * rng.uniform(6, 20)) for _ in range(2))
    rows, columns = rows[:, None] + 0.03 * columns, columns + 0.02 * rows[:, None]
    is_window, is_frame = (rows % 1 < 0.6) & (columns % 1 < 0.7), columns % 0.5 < 0.08
    facade = 0.7 - 0.5 * (is_window & ~is_frame).float()[None, None]
    return downsample(facade, 3) + 0.15 * (render_scene(rng, 192) - 0.5)


@pytest.mark.parametrize("seed", range(6))
def test_blind_restore_keeps_sharp_periodic_image(seed):
    y = quantise_8bit(render_facade(seed))
    assert kp.psnr(kp.restore(y, kp.Blur(), prior="none").image, y) > 60


@pytest.mark.parametrize("seed", [None, *range(4)])
def test_blind_restore_does_not_degrade_shaken_periodic_image(seed):
    truth = sweep.load_sample("brick")[..., :272, :272] if seed is None else render_facade(seed)
    y, truth = (x[..., 12:-12, 12:-12] for x in (add_noise(CAMERA_SHAKE.A(truth)), truth))
    image = kp.restore(y, kp.Blur(), prior="tv").image
    assert kp.psnr(image, truth) > kp.psnr(y, truth) - 0.1


@pytest.mark.parametrize("size", [48, 56, 72])
@pytest.mark.parametrize("op", [kp.Denoising(), CAMERA_SHAKE], ids=["sharp", "shaken"])
def test_blind_kernel_of_tiny_image_is_small(op, size):
    for top in (20, 90, 160):
        y = add_noise(op.A(FACE))[..., top : top + size, 100 : 100 + size]
        kernel = kernel_selection.select_kernel(y, kp.Blur(), 0.005, 1).kernel
        assert compute_support_radius(kernel) <= (0 if op.is_identity else size / 7)


def test_blind_estimation_samples_three_patches_of_large_image(monkeypatch):
    input_shapes = set()
    monkeypatch.setattr(
        kernel_selection,
        "estimate_kernel",
        lambda y, *_: input_shapes.add(y.shape) or torch.ones(1, 1),
    )
    kernel_selection.select_kernel(FACE.tile(8, 10), kp.Blur(), 0.005, white_level=1)
    assert input_shapes == {(3, 1, 512, 512)}


def run_cli(command):
    return main(command.split())


def test_deblur_command_saves_reusable_kernel(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    kp.save_image(add_noise(CAMERA_SHAKE.A(FACE)), "in.png")
    assert run_cli("deblur in.png blind.png --prior tv --save-kernel k.png") == 0
    assert run_cli("deblur in.png non_blind.png --prior tv --kernel k.png") == 0
    y, blind, non_blind = (kp.load_image(f"{name}.png") for name in ("in", "blind", "non_blind"))
    assert kp.psnr(non_blind, blind) > 33
    assert kp.psnr(non_blind, FACE) > kp.psnr(y, FACE) + 3
    assert run_cli("deblur in.png out.png --overwrite --save-kernel in.png") == 1
    assert "would replace" in capsys.readouterr().err


def test_blur_without_kernel_raises_when_applied():
    with pytest.raises(ValueError, match="no kernel yet"):
        kp.Blur().A(FACE)
