"""Reading of image files, with libvips as the main decoder."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyvips
import torch

from kanpnp.io.decoders import decode_64_bit_tiff, decode_bmp, decode_npy, decode_pgm
from kanpnp.io.image_data import ImageData
from kanpnp.io.interrupts import run_interruptibly
from kanpnp.io.metadata import Metadata, read_metadata
from kanpnp.io.pages import count_tiff_pages, count_tiff_planes
from kanpnp.io.png_colour import resolve_profile
from kanpnp.io.tiff_tags import Tags, read_tags
from kanpnp.utils.validation import check_size

# The only libvips loaders that may parse a file, with their file signatures. The format detection
# of libvips would also run its SVG, PDF and other loaders, and blocking those is process-wide.
LOADER_SIGNATURES = {
    "pngload_source": rb"\x89PNG\r\n\x1a\n",
    "jpegload_source": rb"\xff\xd8",
    "tiffload_source": rb"II[*+]\0|MM\0[*+]",  # + is BigTIFF
    "webpload_source": rb"(?s)RIFF.{4}WEBP",
}
DECODER_SIGNATURES = {decode_bmp: rb"BM", decode_pgm: rb"P[25]\s", decode_npy: rb"\x93NUMPY"}
# The libvips errors about valid files, such as a TIFF with LZMA compression or 12-bit samples.
UNSUPPORTED_VARIANT = r"(?i)[^:\n]*(support|implemented|whole number of bytes|must be \d+.bit).*"
BIT_DEPTHS = {"uchar": 8, "ushort": 16, "float": 32}
RAW_SUFFIXES = (
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".iiq", ".kdc", ".mos"),
    *(".mrw", ".nef", ".nrw", ".orf", ".pef", ".raf", ".rw2", ".rwl", ".sr2", ".srw", ".x3f"),
)
UNSUPPORTED_SUFFIXES = (
    *(".avif", ".czi", ".dcm", ".exr", ".fit", ".fits", ".gif", ".hdr", ".heic", ".heif"),
    *(".jp2", ".jxl", ".lif", ".nd2", ".nii", ".ppm", ".psd", ".tga"),
)
FLOAT_RANGE = (-2, 3)  # values outside it imply a white level other than 1
MAX_OVERSHOOT = 0.1  # beyond [0, 1], from noise or sharpening in a float photo
MIN_IS_WHITE, ASSOCIATED_ALPHA = 0, 1  # TIFF PhotometricInterpretation and ExtraSamples values


def read_size(path: str | Path) -> tuple[int, int]:
    """Return the (height, width) after orientation, without decoding the pixels."""
    with open_image(path) as (image, _):
        return image.height, image.width


def read_image_data(path: str | Path, srgb: bool = False) -> ImageData:
    """Decode an image file and apply its orientation.

    Args:
        path: a PNG, JPEG, TIFF, WebP, BMP, PGM or .npy file.
        srgb: whether to convert for display: to sRGB, with floats clipped to [0, 1] and no
            metadata. Otherwise the colour space and the float values, even NaN, are preserved.

    Returns:
        The file's contents, with integer samples scaled to [0, 1].
    """
    with open_image(path) as (image, metadata):
        if image.format == "float" and srgb:
            _check_finite(image, path)
            image = _clip_floats(image, path)
        # Inversion would change the samples that have the no-data value.
        is_invertible = srgb or metadata.no_data is None
        if metadata.white_is_zero and is_invertible and _is_in_unit_range(image):
            image, metadata = _invert_grey(image), replace(metadata, white_is_zero=False)
        if not srgb:
            return replace(_decode_image(image), metadata=metadata)
        if profile := resolve_profile(metadata.colour_chunks, _get_profile(image), image.bands < 3):
            image = image.copy()
            image.set_type(pyvips.GValue.blob_type, "icc-profile-data", profile)
            return _decode_image(_convert_to_srgb(image))
        return _decode_image(_remove_profile(image))


def read_samples(path: str | Path) -> ImageData:
    """Decode a file of measurements, such as a PSF, with no range check or colour profile."""
    with open_image(path) as (image, _):
        return replace(_decode_image(image), profile=None)


@contextmanager
def open_image(path: str | Path) -> Iterator[tuple[pyvips.Image, Metadata]]:
    """Validate the header. Decoding is lazy, so libvips errors in the block are translated too."""
    with open(path, "rb") as file:
        signature = file.read(12)
    if Path(path).suffix.lower() in RAW_SUFFIXES:  # many are TIFFs whose first page is a thumbnail
        raise ValueError(f"{path} is camera RAW; develop it first, with kanpnp demosaic")
    try:
        tags = read_tags(path) if re.match(LOADER_SIGNATURES["tiffload_source"], signature) else {}
        image = _load_first_page(path, signature, tags)
        if tags and (plane_count := count_tiff_planes(path)) > 1:
            raise ValueError(f"{path} is a stack of {plane_count} planes; export a single plane")
        metadata = read_metadata(image, path, tags)
        image = _convert_to_grey_or_rgb(image.autorot())
        if "complex" in image.format:
            raise ValueError(f"{path} has complex samples; it must contain real numbers")
        if image.format == "uint" and tags.get("PhotometricInterpretation") == MIN_IS_WHITE:
            image = image.invert()  # undoes the inversion by libvips, since the unit is preserved
        if image.format not in BIT_DEPTHS:  # signed and 32-bit integers have no white level
            image = image.cast("float")
        if image.bands > 4:
            raise ValueError(f"{path} has {image.bands} channels; it must be grey or colour")
        yield _apply_tiff_tags(image, metadata, tags)
    except pyvips.Error as error:
        reason = re.search(UNSUPPORTED_VARIANT, error.detail)
        problem = f"is an unsupported variant of its format ({reason[0].strip()})" if reason else ""
        raise ValueError(f"{path} {problem or 'is damaged'}") from error


def _load_first_page(path: str | Path, signature: bytes, tags: Tags) -> pyvips.Image:
    for decode, pattern in DECODER_SIGNATURES.items():
        if re.match(pattern, signature):
            return decode(path)
    if np.max(tags.get("BitsPerSample", 0)) >= 64:
        if (page_count := count_tiff_pages(path)) > 1:
            raise ValueError(f"{path} has {page_count} pages; export a single page")
        return decode_64_bit_tiff(path)
    loader = next((name for name, s in LOADER_SIGNATURES.items() if re.match(s, signature)), None)
    if loader is None:
        raise ValueError(f"{path} {_describe_unknown_format(path, signature)}")
    image = _call_loader(loader, path)
    check_size(str(path), image.height, image.width)
    page_count = image.get_n_pages()
    for index in range(1, page_count):
        page = _call_loader(loader, path, page=index)
        if page.width * page.height > image.width * image.height / 2:  # not a preview
            raise ValueError(f"{path} has {page_count} pages; export a single page")
    return image


def _call_loader(loader: str, path: str | Path, **options: int) -> pyvips.Image:
    # libvips would parse brackets in a file name as options, and use the name as a cache key.
    source = pyvips.Source.new_from_file(os.fsencode(path))
    # By default a corrupt TIFF decodes to wrong pixels. "warning" rejects many phones' JPEGs.
    return pyvips.Operation.call(loader, source, fail_on="error", memory=True, **options)


def _describe_unknown_format(path: str | Path, signature: bytes) -> str:
    if not signature:
        return "is damaged: it has 0 bytes"
    if (suffix := Path(path).suffix.lower()) in UNSUPPORTED_SUFFIXES:
        return f"is {suffix[1:].upper()}, which is not supported; export it as PNG, JPEG or TIFF"
    return "is not a PNG, JPEG, TIFF or WebP image, nor a BMP, PGM or .npy file"


def _apply_tiff_tags(
    image: pyvips.Image, metadata: Metadata, tags: Tags
) -> tuple[pyvips.Image, Metadata]:
    """libvips ignores ExtraSamples, and applies min-is-white only to integer samples."""
    extra_samples = tags.get("ExtraSamples", ())
    first_extra = image.bands - len(extra_samples)
    alpha_bands = [band for band, code in enumerate(extra_samples, first_extra) if code][:1]
    if extra_samples == (ASSOCIATED_ALPHA,) and image.format == "float" and image.bands == 2:
        # libvips unpremultiplied with a maximum alpha of 255, or 65535 for half floats.
        image = image / [65535 if image.interpretation == "grey16" else 255, 1]
    # GDAL tags the green and blue of an RGB image as extra samples of a grey one.
    colour_count = 3 if min([*alpha_bands, image.bands]) >= 3 else 1
    if extra_samples and colour_count + len(alpha_bands) < image.bands:
        colour = image[:colour_count]
        image = colour.bandjoin(image[alpha_bands[0]]) if alpha_bands else colour
        description = "a channel that is neither colour nor alpha"
        metadata = replace(metadata, dropped=(*metadata.dropped, description))
    is_min_white = tags.get("PhotometricInterpretation") == MIN_IS_WHITE
    return image, replace(metadata, white_is_zero=is_min_white and image.format == "float")


def _is_in_unit_range(image: pyvips.Image) -> bool:
    return bool(image.min() >= -MAX_OVERSHOOT and image.max() <= 1 + MAX_OVERSHOOT)


def _invert_grey(image: pyvips.Image) -> pyvips.Image:
    return (1 - image[0]).bandjoin(image[1]) if image.bands == 2 else 1 - image


def _check_finite(image: pyvips.Image, path: str | Path) -> None:
    is_finite = (image - image) == 0  # libvips statistics skip NaN, or fail on it
    if not run_interruptibly(is_finite.min, image):
        raise ValueError(f"{path} contains NaN or infinity; replace those pixels")


def _clip_floats(image: pyvips.Image, path: str | Path) -> pyvips.Image:
    minimum, maximum = image.min(), image.max()
    if minimum < FLOAT_RANGE[0] or maximum > FLOAT_RANGE[1]:
        raise ValueError(
            f"{path} has floats from {minimum:g} to {maximum:g}, but the white level must be 1; "
            "divide them by it, such as by 255, or use restore_file, which preserves any range"
        )
    return image.clamp(min=0, max=1)


def _get_profile(image: pyvips.Image) -> bytes | None:
    return image.get("icc-profile-data") if image.get_typeof("icc-profile-data") else None


def _convert_to_grey_or_rgb(image: pyvips.Image) -> pyvips.Image:
    if image.interpretation in ("lab", "labs", "labq"):
        return _remove_profile(image.colourspace("srgb"))
    if image.interpretation != "cmyk":
        return image
    if _get_profile(image):
        return _convert_to_srgb(image)
    white_level, reflectance = 255 if image.format == "uchar" else 65535, image.invert()
    rgb = (reflectance[:3] * reflectance[3] / white_level).rint().cast(image.format)  # ideal inks
    return rgb.bandjoin(image[4:]) if image.bands > 4 else rgb


def _convert_to_srgb(image: pyvips.Image) -> pyvips.Image:
    is_grey = image.bands < 3
    if image.format == "float":  # icc_transform does not assume a white level of 1 for floats
        image = (image * 65535).rint().cast("ushort")
        image = image.copy(interpretation="grey16" if is_grey else "rgb16")
    converted = image.icc_transform("srgb", embedded=True, depth=BIT_DEPTHS[image.format])
    return _remove_profile(converted[2:] if is_grey else converted)


def _remove_profile(image: pyvips.Image) -> pyvips.Image:
    image = image.copy()
    image.remove("icc-profile-data")
    return image


def _decode_image(image: pyvips.Image) -> ImageData:
    array = run_interruptibly(image.numpy, image).reshape(image.height, image.width, image.bands)
    bands = torch.from_numpy(array.transpose(2, 0, 1).astype(np.float32, order="C"))[None]
    bits = BIT_DEPTHS[image.format]
    if bits < 32:
        bands /= 2**bits - 1
    if image.bands in (2, 4):
        return ImageData(bands[:, :-1], bands[:, -1:], bits, _get_profile(image))
    return ImageData(bands, None, bits, _get_profile(image))
