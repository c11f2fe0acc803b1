"""Removal of the location from EXIF, XMP and IPTC tags, and from PNG text chunks."""

import re
import struct
from dataclasses import replace
from xml.dom import expatbuilder
from xml.parsers.expat import ExpatError

import pyvips

from kanpnp.io.metadata import EXIF, IPTC, XMP, Metadata

LOCATION_NAME = re.compile(
    r"(?i)gps|\bgeo|latitude|longitude|altitude|\b(lat|lon|lng)\b|location|place|address|street"
    r"|city|province|\bstate|country|coverage|contactinfo|licensor|makernote"
)
# Vendors store coordinates under names of their own, so other XMP namespaces are removed.
STANDARD_XMP_NAME = re.compile(
    r"(xmlns|xml|x|rdf|dc|cc|x[am]p(Rights|MM)?|st(Evt|Ref)|tiff|exif(EX)?|aux|photoshop"
    r"|Iptc4xmp(Core|Ext)|plus|GPano):"
)
# The libvips fields of the GPS directory, the vendor's block, and embedded XMP and IPTC.
EXIF_LOCATION_FIELD = re.compile(r"exif-ifd(3-|\d-(MakerNote|XMLPacket|IPTC|ImageResources))")
# In record 2: content location, city, sublocation, state, country and contact.
IPTC_LOCATION_DATASETS = (26, 27, 90, 92, 95, 100, 101, 118)
IPTC_HEADER = b"Photoshop 3.0\x008BIM\x04\x04\0\0"  # an unnamed Photoshop resource of type IPTC


def remove_location(metadata: Metadata) -> Metadata:
    """Return `metadata` without the tags that may contain a location; equal if it has none."""
    filters = {EXIF: _filter_exif, XMP: _filter_xmp, IPTC: _filter_iptc}
    blocks = {name: filters[name](block) for name, block in metadata.blocks.items()}
    return replace(
        metadata,
        blocks={name: block for name, block in blocks.items() if block},
        text_chunks=tuple(
            (chunk_type, data)
            for chunk_type, data in metadata.text_chunks
            if not LOCATION_NAME.search(data.partition(b"\0")[0].decode("latin-1"))
        ),
    )


def _filter_exif(block: bytes) -> bytes:
    """libvips parses EXIF into fields, and a saver serialises only the fields that remain."""
    image = pyvips.Image.black(1, 1).copy()
    image.set_type(pyvips.GValue.blob_type, EXIF, block)
    names = list(filter(EXIF_LOCATION_FIELD.match, image.get_fields()))
    if not names:
        return block
    for name in names:
        image.remove(name)
    return pyvips.Image.webpload_buffer(image.webpsave_buffer()).get(EXIF)


def _filter_xmp(block: bytes) -> bytes:
    def is_removed(name: str) -> bool:
        is_private = not STANDARD_XMP_NAME.match(name) or LOCATION_NAME.search(name)
        return bool(is_private) and not name.startswith("xmlns")

    try:
        root = expatbuilder.parseString(block.rstrip(b"\0"), namespaces=False).documentElement
        assert root is not None
        original, descendants = root.toxml(), root.getElementsByTagName("*")
    except (ExpatError, LookupError, RecursionError, ValueError):  # its contents are unknown
        return b""
    for element in (root, *descendants):
        for name in filter(is_removed, list(element.attributes.keys())):
            element.removeAttribute(name)
        if element is not root and element.parentNode and is_removed(element.tagName):
            element.parentNode.removeChild(element)
    return block if root.toxml() == original else root.toxml().encode()


def _filter_iptc(block: bytes) -> bytes:
    """Other Photoshop resources may hold copies of EXIF and XMP, so only IPTC is retained."""
    resource = re.search(rb"(?s)8BIM\x04\x04(?:\0\0|.[^\0]+\0)(.{4})", block)
    if resource is None:
        return b""
    data = block[resource.end() :][: int.from_bytes(resource[1])]
    datasets, offset = b"", 0
    while len(header := data[offset : offset + 5]) == 5 and header[0] == 0x1C:
        _, record, number, length = struct.unpack(">BBBH", header)
        if length >= 0x8000:  # the extended form, for binary data
            break
        if record != 2 or number not in IPTC_LOCATION_DATASETS:
            datasets += data[offset : offset + 5 + length]
        offset += 5 + length
    return IPTC_HEADER + len(datasets).to_bytes(4) + datasets + bytes(len(datasets) % 2)
