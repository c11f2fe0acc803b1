"""Reading and writing of the PNG chunks that libvips ignores or corrupts."""

import os
import struct
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

type Chunk = tuple[bytes, bytes]  # type and data

COLOUR_CHUNKS = (b"cICP", b"sRGB", b"gAMA", b"cHRM", b"mDCV", b"cLLI")
TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt")  # libvips would write their UTF-8 as Latin-1
ANIMATION_CHUNK = b"fdAT"  # pixels of a frame other than the default image
SIGNATURE_LENGTH, IHDR_LENGTH = 8, 25


def read_chunks(path: str | Path) -> Iterator[Chunk]:
    """Yield the colour, text and animation chunks of a PNG file whose CRC is valid."""
    with open(path, "rb") as file:
        file.seek(SIGNATURE_LENGTH)
        while len(header := file.read(8)) == 8 and header[4:] != b"IEND":
            length, chunk_type = struct.unpack(">I4s", header)
            if chunk_type in (*COLOUR_CHUNKS, *TEXT_CHUNKS, ANIMATION_CHUNK):
                data = file.read(length)
                if file.read(4) == _compute_crc(chunk_type, data):
                    yield chunk_type, data
            else:
                file.seek(length + 4, os.SEEK_CUR)


def insert_chunks(path: Path, chunks: Iterable[Chunk]) -> None:
    """Insert `chunks` into a PNG file after IHDR, since colour chunks must precede IDAT."""
    content, offset = path.read_bytes(), SIGNATURE_LENGTH + IHDR_LENGTH
    with path.open("wb") as file:
        file.write(content[:offset])
        for chunk_type, data in chunks:
            header = struct.pack(">I4s", len(data), chunk_type)
            file.write(header + data + _compute_crc(chunk_type, data))
        file.write(memoryview(content)[offset:])


def _compute_crc(chunk_type: bytes, data: bytes) -> bytes:
    return zlib.crc32(chunk_type + data).to_bytes(4)
