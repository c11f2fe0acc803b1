"""The alpha channel is restored with the same kernel and blend weight as the colour."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import kanpnp as kp
from kanpnp.cli import alpha as alpha_module
from kanpnp.cli import file_pipeline
from kanpnp.io.image_data import ImageData
from kanpnp.io.reading import read_image_data
from kanpnp.io.writing import write_image_data

GAUSSIAN = kp.Blur(kp.gaussian_kernel(1.5))
OFF_CENTRE = kp.Blur(np.pad(GAUSSIAN.kernel, ((3, 0), (0, 1))))


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def disc():
    axis = torch.arange(64.0) - 32
    return (torch.hypot(axis[:, None], axis) < 18).float()[None, None]


def stub_kernel_check(monkeypatch, trust, corrected_op=None):
    """Make `restore` select `trust` and `corrected_op` whenever it would check the kernel."""

    def fake_restore(y, op, **options):
        if "noise" in options:
            return kp.restore(y, op, **options)
        op = corrected_op or op
        result = kp.restore(y, op, noise=0.01, **options)
        image = op.interpolate(y).lerp(result.image, trust).clamp(0, 1)
        return replace(result, image=image, trust=trust)

    monkeypatch.setattr(alpha_module, "restore", fake_restore)
    monkeypatch.setattr(file_pipeline, "restore", fake_restore)


def check_alpha_restoration(alpha, op):
    """Restore a uniform grey with `alpha`, check the output file, and return the result."""
    write_image_data(ImageData(torch.full_like(alpha, 0.8), alpha, bits=16), "in.png", False)
    result = kp.restore_file("in.png", "out.png", op, prior="none")
    alpha, output = read_image_data("in.png").alpha, read_image_data("out.png")
    op = op.with_kernel(result.kernel)
    restored = kp.restore(alpha, op, prior=result.prior, effort="fast", noise=result.noise).image
    interpolated = op.interpolate(alpha)
    assert (restored - interpolated).abs().max() > 0.05
    assert (output.alpha - interpolated.lerp(restored, result.trust)).abs().max() < 0.002
    # A mismatch between colour and alpha appears as fringes in the uniform grey.
    assert ((output.pixels - 0.8) * output.alpha).abs().max() < 0.001 + 0.06 * result.trust
    return result


@pytest.mark.parametrize("corner_alpha", [None, 1, 0.5, 0])
@pytest.mark.parametrize("op", [OFF_CENTRE, kp.Blur()], ids=["rejected kernel", "blind"])
def test_restore_file_copies_input_at_zero_trust(photo, monkeypatch, op, corner_alpha):
    alpha = None if corner_alpha is None else torch.full((1, 1, 128, 128), 0.9)
    if alpha is not None:
        alpha[..., :40, :40] *= corner_alpha
    if op is OFF_CENTRE:
        stub_kernel_check(monkeypatch, trust=0)
    write_image_data(ImageData(photo, alpha), "in.png", False)
    assert kp.restore_file("in.png", "out.png", op, prior="none").trust == 0
    assert np.array_equal(Image.open("out.png"), Image.open("in.png"))


@pytest.mark.parametrize("trust", [0, 0.35, 1])
def test_alpha_uses_trust_of_colour_when_upscaling(disc, monkeypatch, trust):
    op = kp.SuperResolution(2, GAUSSIAN.kernel)
    stub_kernel_check(monkeypatch, trust)
    assert check_alpha_restoration(0.2 + 0.6 * op.A(disc), op).trust == trust


@pytest.mark.parametrize("trust", [0.35, 1])
@pytest.mark.parametrize("op", [GAUSSIAN, OFF_CENTRE, kp.Blur()], ids=["same", "other", "blind"])
def test_alpha_uses_corrected_kernel_and_trust_of_colour(disc, monkeypatch, op, trust):
    stub_kernel_check(monkeypatch, trust, corrected_op=GAUSSIAN)
    result = check_alpha_restoration(0.2 + 0.6 * GAUSSIAN.A(disc), op)
    assert torch.equal(result.kernel, GAUSSIAN.kernel)


def test_alpha_uses_trust_of_colour_for_aliased_input(disc):
    assert 0 < check_alpha_restoration(0.2 + 0.6 * disc, kp.SuperResolution(2)).trust < 1
