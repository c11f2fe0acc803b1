"""NaN and a TIFF's no-data value are missing measurements."""

from pathlib import Path

import numpy as np
import pytest
import tifffile

import kanpnp as kp

ROWS, COLUMNS = np.indices((96, 96))
TERRAIN = 1000 + 50 * np.sin(ROWS / 12) * np.cos(COLUMNS / 15)
IS_HOLE = np.hypot(ROWS - 75, COLUMNS - 70) < 14


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_terrain(name, dtype="f4", no_data="-9999", is_hole=IS_HOLE):
    noisy = TERRAIN + np.random.default_rng(0).normal(0, 3, TERRAIN.shape)
    values = np.where(is_hole, float(no_data or "nan"), noisy.round())
    tags = [("GDAL_NODATA", "s", 0, no_data)] if no_data else []
    tifffile.imwrite(name, values.astype(dtype), extratags=tags)


def read_with_holes(name):
    with tifffile.TiffFile(name) as tiff:
        values, no_data = tiff.asarray(), tiff.pages[0].tags.valueof("GDAL_NODATA", "nan")
    return values, np.isnan(values) if no_data == "nan" else values == float(no_data)


def compute_rms_error(values):
    return np.sqrt(np.mean((values - TERRAIN)[~IS_HOLE] ** 2))


@pytest.mark.parametrize(
    ("dtype", "no_data"),
    [
        ("f4", "-9999"),
        ("f4", "-3.4028234663852886e+38"),
        ("f4", None),
        ("f8", "-1.7976931348623157e+308"),
        ("i2", "-32768"),
        ("u2", "0"),
    ],
)
def test_denoise_keeps_hole_and_halves_noise(dtype, no_data):
    write_terrain("in.tif", dtype, no_data)
    kp.restore_file("in.tif", "out.tif", kp.Denoising(), prior="none")
    values, is_hole = read_with_holes("out.tif")
    assert np.array_equal(is_hole, IS_HOLE)
    assert compute_rms_error(values) < 1.5
    assert np.abs(values - TERRAIN)[~IS_HOLE].max() < 9  # also at the rim


def test_inpaint_fills_only_masked_holes():
    write_terrain("in.tif", is_hole=IS_HOLE | (ROWS == 10))
    kp.restore_file("in.tif", "out.tif", kp.Inpainting(ROWS != 10), prior="none")
    values, is_hole = read_with_holes("out.tif")
    assert np.array_equal(is_hole, IS_HOLE)
    assert values[10] == pytest.approx(TERRAIN[10], abs=10)


@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_restored_pixel_never_gets_no_data_value(dtype):
    stripes = np.where(COLUMNS % 16 < 8, 1, 250).astype(dtype)  # the undershoot is clipped at 0
    tifffile.imwrite("in.tif", stripes, extratags=[("GDAL_NODATA", "s", 0, "0")])
    result = kp.restore_file("in.tif", "out.tif", kp.SuperResolution(2), prior="none", noise=0)
    assert result.image.min() <= (0.5 / 255 if dtype == "u1" else 1)
    assert not read_with_holes("out.tif")[1].any()


@pytest.mark.parametrize(
    ("op", "target", "is_hole", "message"),
    [
        (kp.SuperResolution(2), "out.tif", IS_HOLE, "only denoise and inpaint"),
        (kp.Denoising(), "out.npy", IS_HOLE, "cannot store NaN or a no-data value"),
        (kp.Denoising(), "out.tif", True, "has only NaN or the no-data value"),
    ],
)
def test_unsupported_holes_are_rejected(op, target, is_hole, message):
    write_terrain("in.tif", is_hole=is_hole)
    with pytest.raises(ValueError, match=message):
        kp.restore_file("in.tif", target, op)
    assert not Path(target).exists()
