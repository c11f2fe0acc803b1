"""TIFF tags, which libvips does not expose. EXIF and most RAW formats use the TIFF structure."""

import logging
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import Any

import tifffile
from PIL import ExifTags, Image

type Tags = dict[str, Any]

EXIF_PREFIX = b"Exif\0\0"
TIFF_ERRORS = (IndexError, TypeError, ValueError, struct.error)  # what tifffile raises on bad data


@contextmanager
def open_tiff(file: str | Path | BytesIO) -> Iterator[tifffile.TiffFile]:
    """Open `file` with tifffile, whose log messages are suppressed in the block."""
    tifffile.logger().addFilter(_reject_log_record)
    try:
        with tifffile.TiffFile(file) as tiff:
            yield tiff
    finally:
        tifffile.logger().removeFilter(_reject_log_record)


def read_tags(source: str | Path | bytes) -> Tags:
    """Return the first page's tags by name, from a path or an EXIF block; {} if not a TIFF."""
    file = BytesIO(source.removeprefix(EXIF_PREFIX)) if isinstance(source, bytes) else source
    try:
        with open_tiff(file) as tiff:
            return {tag.name: tag.value for tag in tiff.pages.first.tags}
    except TIFF_ERRORS:
        return {}


def read_sensor_tags(path: str | Path) -> Tags:
    """Return the tags of a RAW file's mosaic, which may be a SubIFD of a preview; {} if none."""
    with suppress(*TIFF_ERRORS), open_tiff(path) as tiff:
        for page in (tiff.pages.first, *(tiff.pages.first.pages or [])):
            tags = {tag.name: tag.value for tag in page.aspage().tags}
            if tags.get("PhotometricInterpretation") == tifffile.PHOTOMETRIC.CFA:
                return tags
    return {}


def encode_exif(text_tags: dict[str, str]) -> bytes:
    """Return an EXIF block with `text_tags` in UTF-8. libvips would convert them to ASCII."""
    exif = Image.Exif()
    exif.update({ExifTags.Base[name]: text.encode() for name, text in text_tags.items()})
    return exif.tobytes()


def _reject_log_record(_: logging.LogRecord) -> bool:
    """tifffile warns about EXIF blocks, which have no pixel data, and about vendor tags."""
    return False
