"""Signed and 64-bit TIFF, NumPy arrays, BMP and PGM."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import kanpnp as kp
from kanpnp.cli.main import main

RAMP = np.arange(48).reshape(6, 8)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def copy_file(source, target):
    kp.restore_file(source, target, kp.Denoising(), prior="none", noise=0)


@pytest.mark.parametrize("photometric", ["minisblack", "miniswhite"])
@pytest.mark.parametrize("dtype", ["i1", "i2", "i4", "u4", "i8", ">f8"])
def test_tiff_keeps_values_and_resolution(dtype, photometric):
    values = RAMP if dtype == "u4" else RAMP - 20
    options = {"photometric": photometric, "resolution": (300, 150), "compression": "deflate"}
    tifffile.imwrite("in.tif", values.astype(dtype), **options)
    copy_file("in.tif", "out.tif")
    with tifffile.TiffFile("out.tif") as out:
        assert out.asarray() == pytest.approx(values, abs=0.05)
        assert out.pages[0].resolution == pytest.approx((300, 150))
        assert out.pages[0].photometric.name.lower() == photometric


@pytest.mark.parametrize("planarconfig", ["contig", "separate"])
def test_float64_tiff_has_colour_and_orientation(planarconfig):
    rgb = np.random.default_rng(0).random((6, 8, 3))
    stored = rgb if planarconfig == "contig" else rgb.transpose(2, 0, 1)
    tags = [("Orientation", "H", 1, 6)]
    tifffile.imwrite("a.tif", stored, photometric="rgb", planarconfig=planarconfig, extratags=tags)
    assert kp.load_image("a.tif")[0].permute(1, 2, 0).numpy() == pytest.approx(np.rot90(rgb, -1))


@pytest.mark.parametrize(
    ("array", "dtype"),
    [
        (5 * RAMP.astype("u1"), "u1"),
        ((1000 * RAMP).astype(">u2"), "u2"),
        (RAMP.T - 20, "f4"),
        (1e-9 * np.dstack([RAMP, -RAMP, RAMP + 9]), "f4"),
    ],
)
def test_npy_keeps_name_shape_and_unit(array, dtype):
    np.save("a.npy", array)
    assert main(["denoise", ".", "out", "--prior=none", "--noise=0"]) == 0
    out = np.load("out/a.npy")
    assert out.dtype == dtype
    assert out.astype(float) == pytest.approx(array, abs=1e-3 * array.max())


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.ones((3, 8, 8)), r"shape \(3, 8, 8\)"),
        (np.ones(8), r"shape \(8,\)"),
        (1j * RAMP, "real numbers, not complex128"),
        (1e300 * RAMP, "beyond float32"),
        (1e9 + RAMP, "beyond float32"),
        (np.array([[None]]), "not an array of numbers"),
    ],
)
def test_unsupported_array_is_rejected(array, message):
    np.save("a.npy", array)
    with pytest.raises(ValueError, match=message):
        kp.load_image("a.npy")


@pytest.mark.parametrize(
    ("name", "mode"), [*[("a.bmp", mode) for mode in ("1", "L", "P", "RGB")], ("a.pgm", "L")]
)
def test_bmp_and_pgm_match_png(name, mode):
    image = Image.fromarray(np.dstack([5 * RAMP, RAMP, 3 * RAMP]).astype("u1")).convert(mode)
    image.save(name)
    image.save("a.png")
    assert kp.load_image(name).equal(kp.load_image("a.png"))
    Path(name).write_bytes(Path(name).read_bytes()[:-10])
    with pytest.raises(ValueError, match=f"{name} cannot be decoded"):
        kp.load_image(name)


def test_pgm_keeps_16_bits_and_rejects_second_picture():
    content = b"P5 8 6 65535\n" + (1001 * RAMP).astype(">u2").tobytes()
    Path("a.pgm").write_bytes(content)
    assert (65535 * kp.load_image("a.pgm")[0, 0]).numpy() == pytest.approx(1001 * RAMP)
    Path("a.pgm").write_bytes(2 * content)
    with pytest.raises(ValueError, match="several pictures"):
        kp.load_image("a.pgm")


@pytest.mark.parametrize(
    ("tag", "value"), [("BitsPerSample", 12), ("Compression", 34712), ("Compression", 50000)]
)
def test_unsupported_tiff_is_not_called_damaged(tag, value):
    tifffile.imwrite("a.tif", RAMP.astype("u2"))
    with tifffile.TiffFile("a.tif", mode="r+") as tiff:
        tiff.pages[0].tags[tag].overwrite(value)
    with pytest.raises(ValueError, match="is an unsupported variant"):
        kp.load_image("a.tif")
