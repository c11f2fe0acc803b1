"""Image metadata: resolution, EXIF, XMP and IPTC tags, and PNG chunks."""

import math
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import pyvips

from kanpnp.io.pages import count_jpeg_pictures, count_tiff_pages
from kanpnp.io.png_chunks import ANIMATION_CHUNK, COLOUR_CHUNKS, TEXT_CHUNKS, Chunk, read_chunks
from kanpnp.io.tiff_tags import Tags, read_tags

DEFAULT_DPI = 72.0, 72.0  # what viewers assume; the default of libvips is 25.4
TEXT_TAGS = ("DateTime", "Artist", "Copyright", "Make", "Model", "ImageDescription")
EXIF, XMP, IPTC = "exif-data", "xmp-data", "iptc-data"  # libvips field names
# Data that phones append to a JPEG, and the XMP properties that refer to it.
GAIN_MAP = "the HDR gain map"
TRAILER_PATTERNS = {
    GAIN_MAP: rb"hdrgm:Version|HDRGainMap|urn:iso:std:iso:ts:21496",
    "the motion photo's video": rb"Camera:(MotionPhoto|MicroVideo)(=.|>)1|MotionPhoto_Data",
}
TRAILER_XMP = rb'(?s)<Container:Directory.*?</Container:Directory>|\s(hdrgm|G?Camera):\w+="[^"]*"'
IMAGEJ_STACK_KEYS = r"(?m)^(images|channels|slices|frames|hyperstack)=.*\n?"
OTHER_EXIF = "EXIF tags other than the date, author, copyright and camera"


@dataclass(frozen=True)
class Metadata:
    resolution: tuple[float, float] = DEFAULT_DPI  # horizontal and vertical pixels per unit
    in_inches: bool = True  # an ImageJ TIFF defines its own unit in ImageDescription
    text_tags: dict[str, str] = field(default_factory=dict)  # keys from TEXT_TAGS
    blocks: dict[str, bytes] = field(default_factory=dict)  # serialised EXIF, XMP and IPTC
    text_chunks: tuple[Chunk, ...] = ()  # PNG only
    colour_chunks: tuple[Chunk, ...] = ()  # PNG only
    white_is_zero: bool = False  # a float TIFF tagged min-is-white
    no_data: float | None = None  # the sample value that marks a missing pixel in a TIFF
    dropped: tuple[str, ...] = ()  # descriptions of the file's contents that were not read

    def scale_resolution(self, scale: int) -> Self:
        """Return a copy that preserves the print size of an image upscaled by `scale`."""
        return replace(self, resolution=(scale * self.resolution[0], scale * self.resolution[1]))

    def strip_tags(self) -> Self:
        """Return a copy with only the fields that affect rendering."""
        return replace(self, text_tags={}, blocks={}, text_chunks=())


def read_metadata(image: pyvips.Image, path: str | Path, tags: Tags) -> Metadata:
    """Read the metadata of an image file.

    Args:
        image: the image as loaded, before its orientation is applied.
        path: its file.
        tags: the file's TIFF tags; empty for other formats.

    Returns:
        The metadata that is valid after the orientation is applied.
    """
    field_names, loader = image.get_fields(), image.get("vips-loader")
    blocks = {name: image.get(name) for name in (EXIF, XMP, IPTC) if name in field_names}
    if XMP in blocks:
        xmp = re.sub(rb"(tiff:Orientation(=.|>))\d", rb"\g<1>1", blocks[XMP])
        blocks[XMP] = re.sub(TRAILER_XMP, b"", xmp)
    if tags:
        blocks.pop(IPTC, None)  # TIFF and JPEG store IPTC in different containers
    text_tags = _extract_text_tags(tags or read_tags(blocks.get(EXIF, b"")))
    metadata = Metadata(text_tags=text_tags, blocks=blocks, dropped=_list_dropped_tags(tags))
    metadata = replace(metadata, no_data=_parse_no_data(tags))
    metadata = _add_resolution(metadata, image, is_tiff=bool(tags))
    if loader.startswith("png"):
        return _add_png_chunks(metadata, list(read_chunks(path)))
    if loader.startswith("jpeg"):
        content = Path(path).read_bytes()
        trailers = [name for name, regex in TRAILER_PATTERNS.items() if re.search(regex, content)]
        if count_jpeg_pictures(path) > 1 + (GAIN_MAP in trailers):
            trailers.append("the pictures after the first")
        return replace(metadata, dropped=tuple(trailers))
    if tags and count_tiff_pages(path) > 1:
        return replace(metadata, dropped=(*metadata.dropped, "the pages after the first"))
    return metadata


def extract_raw_metadata(tags: Tags) -> Metadata:
    """Return the metadata of a camera RAW file from its TIFF tags, which may be empty."""
    dropped = OTHER_EXIF if tags else "the EXIF tags"
    return Metadata(text_tags=_extract_text_tags(tags), dropped=(dropped,))


def _parse_no_data(tags: Tags) -> float | None:
    """Return GDAL's no-data value as a float32 sample has it; NaN if it is beyond that range."""
    try:
        value = float(str(tags["GDAL_NODATA"]).replace(",", "."))
    except (KeyError, ValueError):
        return None
    with np.errstate(over="ignore"):
        value = float(np.float32(value))
    return value if math.isfinite(value) else math.nan


def _list_dropped_tags(tags: Tags) -> tuple[str, ...]:
    is_present = {
        "the IPTC tags": "IPTCNAA" in tags,
        OTHER_EXIF: "ExifTag" in tags or "GPSTag" in tags,
        "the map coordinates (GeoTIFF)": "GeoKeyDirectoryTag" in tags,
        "the Photoshop layers": "ImageSourceData" in tags,
        "the OME description": "<OME" in str(tags.get("ImageDescription")),
    }
    return tuple(filter(is_present.get, is_present))


def _extract_text_tags(tags: Tags) -> dict[str, str]:
    values = {name: tags.get(name) for name in TEXT_TAGS}
    if isinstance(exif := tags.get("ExifTag"), dict):  # DateTime is the modification time
        values["DateTime"] = exif.get("DateTimeOriginal") or values["DateTime"]
    # tifffile and OME descriptions contain the input shape, which readers would apply.
    if re.match(r'(?s)\{"shape"|.*<OME', str(values["ImageDescription"])):
        del values["ImageDescription"]
    elif str(description := values["ImageDescription"]).startswith("ImageJ="):
        # A plane that another program extracted may still have the description of its stack.
        values["ImageDescription"] = re.sub(IMAGEJ_STACK_KEYS, "", str(description))
    return {name: text for name, text in values.items() if text and isinstance(text, str)}


def _add_resolution(metadata: Metadata, image: pyvips.Image, is_tiff: bool) -> Metadata:
    loader = image.get("vips-loader")
    if loader.startswith("webp") and EXIF in metadata.blocks:  # webpload resets the resolution
        image = image.copy()
        image.set(EXIF, metadata.blocks[EXIF])
    in_inches = bool(image.get_typeof("resolution-unit")) or loader.startswith(("png", "jpeg"))
    x, y = ((25.4 if in_inches else 1) * value for value in (image.xres, image.yres))
    if not (in_inches or is_tiff) or not (1e-6 < x < 1e8 and 1e-6 < y < 1e8):
        return metadata
    is_transposed = image.get_typeof("orientation") and image.get("orientation") > 4
    return replace(metadata, resolution=(y, x) if is_transposed else (x, y), in_inches=in_inches)


def _add_png_chunks(metadata: Metadata, chunks: list[Chunk]) -> Metadata:
    # XMP, which libvips copies, and legacy EXIF, whose orientation would be stale.
    excluded = (b"XML:com.adobe.xmp", b"Raw profile type")
    return replace(
        metadata,
        text_chunks=tuple(
            chunk
            for chunk in chunks
            if chunk[0] in TEXT_CHUNKS and not chunk[1].startswith(excluded)
        ),
        colour_chunks=tuple(chunk for chunk in chunks if chunk[0] in COLOUR_CHUNKS),
        dropped=("the animation frames after the first",) * (ANIMATION_CHUNK in dict(chunks)),
    )
