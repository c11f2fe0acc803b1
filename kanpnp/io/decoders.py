"""Decoders for the formats that libvips lacks: BMP, PGM, NumPy arrays and 64-bit TIFF."""

import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError

import numpy as np
import pyvips
from PIL import BmpImagePlugin, PpmImagePlugin

from kanpnp.io.metadata import XMP
from kanpnp.io.tiff_tags import TIFF_ERRORS, open_tiff
from kanpnp.utils.validation import check_size

# NumPy parses a .npy header as a Python literal, so a corrupt one can raise any of these.
NPY_HEADER_ERRORS = (IndexError, OverflowError, SyntaxError, TokenError, TypeError, ValueError)
MM_PER_UNIT = {2: 25.4, 3: 10.0}  # by TIFF ResolutionUnit


def decode_bmp(path: str | Path) -> pyvips.Image:
    """Decode a BMP file, with its resolution."""
    with _translate_errors(path, "BMP"):
        file = BmpImagePlugin.BmpImageFile(path)
    with file:
        check_size(str(path), file.height, file.width)
        with _translate_errors(path, "BMP"):
            array = np.asarray(file.convert("RGB") if file.mode == "P" else file)
    x_dpi, y_dpi = file.info.get("dpi", (0, 0))
    return _set_resolution(_wrap_array(array, path, "bmp"), x_dpi / 25.4, y_dpi / 25.4)


def decode_pgm(path: str | Path) -> pyvips.Image:
    """Decode a PGM file. Pillow scales its maximum value to 255 or 65535."""
    with _translate_errors(path, "PGM"):
        file = PpmImagePlugin.PpmImageFile(path)
    with file:
        check_size(str(path), file.height, file.width)
        dtype, offset = np.dtype("u1" if file.mode == "L" else "u2"), file.tile[0].offset
        with _translate_errors(path, "PGM"):
            array = np.asarray(file).astype(dtype)
    if re.match(rb"\s*P[25]\s", Path(path).read_bytes()[offset + array.nbytes :]):
        raise ValueError(f"{path} has several pictures; export a single one")
    return _wrap_array(array, path, "pgm")


def decode_npy(path: str | Path) -> pyvips.Image:
    """Decode an H x W, H x W x 1 or H x W x 3 array of real numbers."""
    try:  # memory mapping unpickles nothing, and allocates nothing for a corrupt shape
        array = np.lib.format.open_memmap(path, mode="r")
    except NPY_HEADER_ERRORS as error:
        raise ValueError(f"{path} is truncated, or not an array of numbers") from error
    if array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,)) or not array.size:
        raise ValueError(f"{path} has shape {array.shape}; it must be H x W, or H x W x 3 for RGB")
    check_size(str(path), array.shape[0], array.shape[1])
    return _wrap_array(array, path, "npy")


def decode_64_bit_tiff(path: str | Path) -> pyvips.Image:
    """Decode the first page, with the fields that the TIFF loader of libvips would set."""
    with open_tiff(path) as tiff:
        page = tiff.pages.first
        check_size(str(path), page.imagelength, page.imagewidth)
        with _translate_errors(path, "TIFF"):
            array = page.asarray().reshape(page.shaped)[:, 0]  # planes x H x W x samples
        array = array.transpose(1, 2, 0, 3).reshape(*array.shape[1:3], -1)
        if page.nodata:  # it may be beyond the range of float32
            array = np.where(np.abs(array) > 1e38, np.nan, array)
        image = _wrap_array(array, path, "tiff")
        for name, block in ((XMP, page.tags.valueof("XMP")), ("icc-profile-data", page.iccprofile)):
            if isinstance(block, bytes):
                image.set_type(pyvips.GValue.blob_type, name, block)
        orientation = int(page.tags.valueof("Orientation", 1))
        image.set_type(pyvips.GValue.gint_type, "orientation", orientation)
        if mm_per_unit := MM_PER_UNIT.get(page.resolutionunit):
            return _set_resolution(image, *np.divide(page.resolution, mm_per_unit))
        return image.copy(xres=page.resolution[0], yres=page.resolution[1])


@contextmanager
def _translate_errors(path: str | Path, format_name: str) -> Iterator[None]:
    try:
        yield
    except (*TIFF_ERRORS, ImportError, OSError, RuntimeError, SyntaxError, zlib.error) as error:
        raise ValueError(f"{path} cannot be decoded as {format_name}: {error}") from error


def _wrap_array(array: np.ndarray, path: str | Path, loader: str) -> pyvips.Image:
    """Types with no white level become float32, in their own unit."""
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{path} must contain real numbers, not {array.dtype}")
    if array.dtype.kind == "b":
        array = array * np.uint8(255)
    elif array.itemsize > 4:
        _check_fits_float32(array[np.isfinite(array)], path)
    dtype = f"u{array.itemsize}" if array.dtype.kind == "u" and array.itemsize <= 2 else "f4"
    image = pyvips.Image.new_from_array(np.array(array, dtype, order="C")).copy()
    image.set_type(pyvips.GValue.gstr_type, "vips-loader", loader)
    return image


def _check_fits_float32(values: np.ndarray, path: str | Path) -> None:
    low, high = (float(values.min()), float(values.max())) if values.size else (0, 0)
    peak = max(-low, high)
    if peak and (not 1e-30 < peak < 1e38 or 0 < high - low < 1e-5 * peak):
        raise ValueError(
            f"{path} has values from {low} to {high}, beyond float32 in range or precision; "
            "subtract their offset, or change their unit"
        )


def _set_resolution(image: pyvips.Image, x_per_mm: float, y_per_mm: float) -> pyvips.Image:
    if not (0 < x_per_mm < 1e6 and 0 < y_per_mm < 1e6):
        return image
    image = image.copy(xres=x_per_mm, yres=y_per_mm)
    image.set_type(pyvips.GValue.gstr_type, "resolution-unit", "in")
    return image
