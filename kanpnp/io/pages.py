"""Detection of the planes, pages and pictures of a file, of which only the first is decoded."""

import warnings
from contextlib import suppress
from pathlib import Path

from PIL import JpegImagePlugin

from kanpnp.io.tiff_tags import TIFF_ERRORS, open_tiff

MP_ENTRIES = 0xB002  # the tag that lists the pictures of a multi-picture JPEG (MPO)


def count_tiff_planes(path: str | Path) -> int:
    """Return the number of planes in the first page. ImageJ can store a whole stack there."""
    with suppress(*TIFF_ERRORS), open_tiff(path) as tiff:
        page = tiff.pages.first
        if len(tiff.pages) > 1 or page.is_ome:  # an OME series may be in other files
            return page.imagedepth
        return page.imagedepth * tiff.series[0].size // page.size
    return 1


def count_tiff_pages(path: str | Path) -> int:
    """Return the number of pages, with SubIFDs but without those tagged as previews."""
    with suppress(*TIFF_ERRORS), open_tiff(path) as tiff:
        others = [*tiff.pages[1:], *(tiff.pages.first.pages or [])]
        return 1 + sum(not page.aspage().is_reduced for page in others)
    return 1


def count_jpeg_pictures(path: str | Path) -> int:
    """Return the number of pictures in a JPEG, without those tagged as previews."""
    with (
        open(path, "rb") as file,
        warnings.catch_warnings(action="ignore"),  # about malformed EXIF
        suppress(OSError, SyntaxError, ValueError),  # libvips reports a damaged file
    ):
        if index := getattr(JpegImagePlugin.jpeg_factory(file), "mpinfo", None):
            return sum("Thumb" not in entry["Attribute"]["MPType"] for entry in index[MP_ENTRIES])
    return 1
