"""Messages about data that the output file drops."""

from pathlib import Path

from kanpnp.io.image_data import ImageData
from kanpnp.io.metadata import EXIF, IPTC, OTHER_EXIF
from kanpnp.io.writing import JPEG, NPY, PNG, TIFF, get_format


def describe_dropped_metadata(image_data: ImageData, target: str | Path) -> list[str]:
    """Return the finding about what writing `image_data` to `target` drops, if anything."""
    file_format, metadata = get_format(target), image_data.metadata
    has_transparency = image_data.alpha is not None and bool(image_data.alpha.min() < 1)
    has_tags = bool(image_data.profile or metadata.text_tags or metadata.blocks)
    is_unsupported = {
        "the tags and the colour profile": has_tags and file_format is NPY,
        f"more than {file_format.max_bits} bits per sample": image_data.bits > file_format.max_bits,
        "transparency": has_transparency and not file_format.supports_alpha,
        OTHER_EXIF: EXIF in metadata.blocks and file_format is TIFF,
        "the IPTC tags": IPTC in metadata.blocks and file_format is not JPEG,
        "the PNG text chunks": bool(metadata.text_chunks) and file_format is not PNG,
    }
    dropped = [*metadata.dropped, *filter(is_unsupported.get, is_unsupported)]
    return [f"Not kept: {'; '.join(dropped)}."] if dropped else []
