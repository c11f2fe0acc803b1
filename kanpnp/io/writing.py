"""Writing of image files: TIFF with tifffile, which can write any tag, and others with libvips."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyvips
import tifffile
import torch

from kanpnp.io.atomic_write import check_destination, write_atomically
from kanpnp.io.image_data import ImageData
from kanpnp.io.interrupts import run_interruptibly
from kanpnp.io.metadata import DEFAULT_DPI, EXIF, XMP, Metadata
from kanpnp.io.png_chunks import insert_chunks
from kanpnp.io.png_colour import resolve_profile
from kanpnp.io.tiff_tags import encode_exif


class Format(NamedTuple):
    """The capabilities of a file format, and the encoder options."""

    max_bits: int
    supports_alpha: bool
    supports_grey: bool
    max_dimension: int
    options: dict[str, Any]


PNG = Format(16, True, True, 10_000_000, {})
TIFF = Format(32, True, True, 10_000_000, {"compression": "deflate", "metadata": None})
JPEG = Format(8, False, True, 65_500, {"Q": 95})
WEBP = Format(8, True, False, 16_383, {"lossless": True})
NPY = Format(32, False, True, 2**31, {})
FORMATS = {".png": PNG, ".tif": TIFF, ".tiff": TIFF, ".webp": WEBP, ".jpg": JPEG, ".jpeg": JPEG}
OUTPUT_FORMATS = FORMATS | {".npy": NPY}
STRIP_PIXELS = 2**20  # pixels converted at a time, so that no full-size float copy is made


def check_image_destination(path: str | Path, size: tuple[int, int], overwrite: bool) -> None:
    """Raise the error that `write_image` would raise for `path` and a (height, width) `size`."""
    _check_dimensions(path, size)
    check_destination(path, overwrite)


def get_format(path: str | Path) -> Format:
    """Return the format that the suffix of `path` selects."""
    file_format = OUTPUT_FORMATS.get(Path(path).suffix.lower())
    if file_format is None:
        raise ValueError(f"{path} must end in one of {', '.join(OUTPUT_FORMATS)}")
    return file_format


def get_output_profile(image_data: ImageData, file_format: Format) -> bytes | None:
    """Return the ICC profile to embed. Outside PNG, it also replaces the colour chunks."""
    if file_format is PNG:
        return image_data.profile
    is_grey = image_data.pixels.shape[1] == 1
    return resolve_profile(image_data.metadata.colour_chunks, image_data.profile, is_grey)


def write_image_data(
    image_data: ImageData, path: str | Path, overwrite: bool, source: str | Path | None = None
) -> None:
    """Write an image file atomically.

    Args:
        image_data: the contents. Whatever the format does not support is dropped.
        path: the output file, whose suffix selects the format.
        overwrite: whether to replace an existing file.
        source: a file whose permissions are the upper limit for those of `path`.
    """
    _, _, height, width = image_data.pixels.shape
    _check_dimensions(path, (height, width))
    file_format, metadata = get_format(path), image_data.metadata
    profile = get_output_profile(image_data, file_format)
    with write_atomically(path, overwrite, source) as temporary_path:
        samples = _convert_to_samples(
            image_data, min(image_data.bits, file_format.max_bits), file_format.supports_alpha
        )
        if file_format is TIFF:
            _write_tiff(samples, profile, metadata, temporary_path)
        elif file_format is NPY:
            with temporary_path.open("wb") as file:  # given a path, NumPy appends .npy to .NPY
                np.save(file, samples if samples.shape[2] > 1 else samples[..., 0])
        else:
            _write_with_libvips(samples, profile, metadata, temporary_path)
        if file_format is PNG and (chunks := metadata.colour_chunks + metadata.text_chunks):
            insert_chunks(temporary_path, chunks)


def _write_tiff(samples: np.ndarray, profile: bytes | None, metadata: Metadata, path: Path) -> None:
    band_count = samples.shape[2]
    grey_photometric = "miniswhite" if metadata.white_is_zero else "minisblack"
    tags: list[Any] = [(name, "s", 0, text.encode()) for name, text in metadata.text_tags.items()]
    if xmp := metadata.blocks.get(XMP):
        tags.append(("XMP", "B", len(xmp), xmp))
    if metadata.no_data is not None:
        tags.append(("GDAL_NODATA", "s", 0, f"{metadata.no_data:.17g}"))
    tifffile.imwrite(
        path,
        samples if band_count > 1 else samples[..., 0],
        photometric="rgb" if band_count > 2 else grey_photometric,
        extrasamples=["unassalpha"] if band_count in (2, 4) else None,
        predictor=samples.dtype != np.float32,
        bigtiff=samples.nbytes > 3e9,  # classic TIFF is limited to 4 GB
        iccprofile=profile,
        resolution=metadata.resolution,
        resolutionunit="inch" if metadata.in_inches else "none",
        extratags=tags,
        **TIFF.options,
    )


def _write_with_libvips(
    samples: np.ndarray, profile: bytes | None, metadata: Metadata, path: Path
) -> None:
    file_format, is_grey = get_format(path), samples.shape[2] < 3
    interpretations = ("grey16", "rgb16") if samples.dtype == np.uint16 else ("b-w", "srgb")
    image = pyvips.Image.new_from_array(samples, interpretation=interpretations[not is_grey])
    image = _attach_metadata(image, metadata)
    if profile:
        image.set_type(pyvips.GValue.blob_type, "icc-profile-data", profile)
    try:
        if (
            profile and is_grey and not file_format.supports_grey
        ):  # an RGB file needs an RGB profile
            image = image.icc_transform("srgb", embedded=True)
        # libvips would parse brackets in a file name as options.
        target, suffix = pyvips.Target.new_to_file(os.fsencode(path)), path.suffix.lower()
        run_interruptibly(
            lambda: image.write_to_target(target, suffix, **file_format.options), image
        )
    except pyvips.Error as error:
        raise OSError(" ".join(error.detail.split())) from error


def _attach_metadata(image: pyvips.Image, metadata: Metadata) -> pyvips.Image:
    for name, block in ({EXIF: encode_exif(metadata.text_tags)} | metadata.blocks).items():
        image.set_type(pyvips.GValue.blob_type, name, block)
    # Setting EXIF also sets the input's orientation, thumbnail and resolution, which are stale.
    image.set_type(pyvips.GValue.gint_type, "orientation", 1)
    image.remove("jpeg-thumbnail-data")
    x_dpi, y_dpi = metadata.resolution if metadata.in_inches else DEFAULT_DPI
    return image.copy(xres=x_dpi / 25.4, yres=y_dpi / 25.4)


def _check_dimensions(path: str | Path, size: tuple[int, int]) -> None:
    file_format = get_format(path)
    if max(size) > file_format.max_dimension:
        raise ValueError(
            f"{path} would have {size[1]} x {size[0]} pixels, too large for its format, whose "
            f"maximum dimension is {file_format.max_dimension}; use PNG or TIFF"
        )


def _convert_to_samples(image_data: ImageData, bits: int, with_alpha: bool) -> np.ndarray:
    """Return the H x W x bands array to encode. Integer samples are clipped to their range."""
    _, channel_count, height, width = image_data.pixels.shape
    with_alpha = with_alpha and image_data.alpha is not None
    dtype = {8: np.uint8, 16: np.uint16, 32: np.float32}[bits]
    samples: np.ndarray = np.empty((height, width, channel_count + with_alpha), dtype)
    row_count = STRIP_PIXELS // width + 1
    for top in range(0, height, row_count):
        strip = image_data.pixels[..., top : top + row_count, :].detach().float()
        strip = strip if bits == 32 else strip.clamp(0, 1)
        if image_data.alpha is not None:
            alpha = image_data.alpha[..., top : top + row_count, :].clamp(0, 1)
            if with_alpha:
                strip = torch.cat([strip, alpha], 1)
            else:
                strip = ImageData(strip, alpha).composite_over_white()
        if bits < 32:
            strip = (strip * (2**bits - 1)).round()
        samples[top : top + row_count] = strip[0].permute(1, 2, 0).cpu().numpy()
    return samples
