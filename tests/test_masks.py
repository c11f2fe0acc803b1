"""Mask files, as people draw them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageOps

import kanpnp as kp
from kanpnp.cli import file_pipeline
from kanpnp.cli.main import main
from kanpnp.io.masks import load_mask
from kanpnp.utils import validation

COMMAND = ["inpaint", "in.png", "out.png", "--mask=mask.png", "--prior=none"]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch, photo):
    monkeypatch.chdir(tmp_path)
    kp.save_image(photo, "in.png")


def draw_text():
    """Return antialiased black text on white."""
    mask = Image.new("L", (128, 128), 255)
    ImageDraw.Draw(mask).text((4, 30), "Sample text\nover a photo", fill=0, font_size=18)
    return mask


def test_inpaint_removes_antialiased_text(photo):
    (mask := draw_text()).save("mask.png")
    kp.save_image(photo * kp.load_image("mask.png"), "in.png", overwrite=True)
    op = kp.Inpainting(np.asarray(mask) == 255)
    assert torch.equal(load_mask("mask.png"), op.known)
    assert main(COMMAND) == 0
    expected = kp.restore(op.A(photo), op, prior="none").image
    assert kp.psnr(kp.load_image("out.png"), expected) > 50


def test_load_mask_accepts_other_encodings():
    text = draw_text()
    known = np.asarray(text) == 255
    Image.merge("LA", (Image.new("L", text.size), ImageOps.invert(text))).save("layer.png")
    Image.fromarray(known.astype("u1")).save("labels.png")
    Image.fromarray(known.astype("u2")).save("labels.tif")
    ImageOps.colorize(text, "red", "white").save("red.webp", lossless=True)
    Image.fromarray(255 * known.astype("u1")).save("lossy.jpg", quality=85)
    for name in ("layer.png", "labels.png", "labels.tif", "red.webp", "lossy.jpg"):
        assert np.array_equal(load_mask(name), known), name


@pytest.mark.parametrize("density", [0.02, 0.1, 0.24, 0.6])
def test_load_mask_accepts_random_samples(density):
    known = torch.rand(64, 64) < density
    Image.fromarray(known.numpy()).save("mask.png")
    assert torch.equal(load_mask("mask.png"), known)


@pytest.mark.parametrize("end", [(127, 0), (127, 127), (127, 40), (0, 0)])
def test_load_mask_rejects_thin_white_lines_and_isolated_pixels(end):
    mask = Image.new("L", (128, 128))
    for offset in range(0, 100, 10):
        ImageDraw.Draw(mask).line([(0, offset), (end[0], end[1] + offset)], fill=255)
    mask.save("mask.png")
    with pytest.raises(ValueError, match="invert it"):
        load_mask("mask.png")


@pytest.mark.parametrize("background", ["photo", "white", "dark"])
def test_inpaint_rejects_strokes_on_copy_of_photo(background, capsys):
    image = Image.open("in.png").convert("RGB")
    if background == "white":
        image = ImageOps.expand(image.resize((48, 48)), 40, "white")
    elif background == "dark":
        image = image.point(lambda level: level // 3)
    image.save("in.png")
    ImageDraw.Draw(image).line([(10, 10), (100, 120)], fill="red", width=3)
    image.save("mask.png")
    assert main(COMMAND) == 1
    assert "not on a copy of the photo" in capsys.readouterr().err
    assert not Path("out.png").exists()


def test_inpaint_reports_no_peaks(photo, monkeypatch, capsys):
    def restore_with_white_pixel(y, op, **options):
        result = kp.restore(y, op, **options)
        return replace(result, image=result.image.where(op.known, 1))

    monkeypatch.setattr(file_pipeline, "restore", restore_with_white_pixel)
    draw_text().save("mask.png")
    kp.save_image(0.9 * photo**8, "in.png", overwrite=True)  # a dark field
    assert main(COMMAND) == 0
    assert "Peaks" not in capsys.readouterr().out


def test_inpaint_checks_sizes_before_decoding_image(monkeypatch, capsys):
    monkeypatch.setattr(file_pipeline, "read_image_data", pytest.fail)
    draw_text().crop((0, 0, 100, 100)).save("mask.png")
    assert main(COMMAND) == 1
    assert "the mask has 100 x 100 pixels, but in.png has 128 x 128" in capsys.readouterr().err
    for limit, name in ((100**2, "in.png"), (99**2, "mask.png")):
        monkeypatch.setattr(validation, "MAX_PIXELS", limit)
        assert main(COMMAND) == 1
        assert f"{name} has" in (error := capsys.readouterr().err)
        assert "past the limit" in error
