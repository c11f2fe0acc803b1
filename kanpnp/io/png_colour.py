"""Conversion of PNG gAMA, cHRM and cICP chunks to an ICC profile, which libvips can apply."""

import struct
from collections.abc import Iterable, Sequence

import numpy as np

from kanpnp.io.png_chunks import Chunk

# cICP code points, from ITU-T H.273. Values are the xy chromaticities of white, R, G and B.
SRGB_PRIMARIES, SRGB_CURVE = 1, 13
PRIMARIES = {
    SRGB_PRIMARIES: (0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06),
    9: (0.3127, 0.329, 0.708, 0.292, 0.17, 0.797, 0.131, 0.046),  # BT.2020
    12: (0.3127, 0.329, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06),  # Display P3
}
# Transfer functions: an exponent g, or (g, a, b, c, d) for (a v + b)^g, and c v where v < d.
CURVES: dict[int, tuple[float, ...]] = {
    SRGB_CURVE: (2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045),
    **dict.fromkeys((1, 6, 14, 15), (1 / 0.45, 1 / 1.099, 0.099 / 1.099, 1 / 4.5, 0.081)),
    4: (2.2,),
    5: (2.8,),
    8: (1.0,),
}
D50 = np.array([0.9642, 1, 0.8249])  # the ICC white point, in XYZ
BRADFORD = np.array(  # from XYZ to cone responses, for chromatic adaptation
    [[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]]
)


def resolve_profile(chunks: Iterable[Chunk], embedded: bytes | None, is_grey: bool) -> bytes | None:
    """Select the colour description by PNG's precedence: cICP, ICC profile, sRGB, gAMA and cHRM.

    Args:
        chunks: the colour chunks; empty for other formats.
        embedded: the embedded ICC profile, if any.
        is_grey: whether the image has one colour channel.

    Returns:
        The effective ICC profile, or None for sRGB.
    """
    chunk_data = dict(chunks)
    primaries: Sequence[float] = PRIMARIES[SRGB_PRIMARIES]
    curve = CURVES[SRGB_CURVE]
    if len(codes := chunk_data.get(b"cICP", b"")) == 4:
        if codes[0] in PRIMARIES and codes[1] in CURVES and codes[3]:  # [3]: full-range flag
            primaries, curve = PRIMARIES[codes[0]], CURVES[codes[1]]
        elif embedded:
            return embedded
        else:
            raise ValueError(
                "HDR or video colour signatures (cICP) are supported only from PNG to PNG"
            )
    elif embedded or b"sRGB" in chunk_data:
        return embedded
    else:
        # Most encoders write sRGB as a gamma of 1 / 2.2 with rounded primaries.
        if (gamma := int.from_bytes(chunk_data.get(b"gAMA", b"")[:4]) / 1e5) > 0.01:
            curve = curve if abs(2.2 * gamma - 1) < 0.02 else (1 / gamma,)
        if len(chunk_data.get(b"cHRM", b"")) == 32:
            chromaticities = np.frombuffer(chunk_data[b"cHRM"], ">u4") / 1e5
            if chromaticities[1] > 0 and not np.allclose(chromaticities, primaries, atol=0.002):
                primaries = chromaticities.tolist()
    if (primaries, curve) == (PRIMARIES[SRGB_PRIMARIES], CURVES[SRGB_CURVE]):
        return None
    return _encode_profile(primaries, curve, is_grey)


def _encode_profile(primaries: Sequence[float], curve: Sequence[float], is_grey: bool) -> bytes:
    """Return an ICC v4 display profile: header, tag table and tag data."""
    curve_tag = struct.pack(">4s4xH2x", b"para", 0 if len(curve) == 1 else 3) + _encode_fixed_point(
        curve
    )
    tags = {
        b"desc": _encode_text("From a PNG"),
        b"cprt": _encode_text("CC0 "),
        b"wtpt": _encode_xyz(D50),
    }
    if is_grey:
        tags[b"kTRC"] = curve_tag
    else:
        for channel, colour in zip(
            (b"r", b"g", b"b"), _compute_xyz_matrix(primaries).T, strict=True
        ):
            tags |= {channel + b"XYZ": _encode_xyz(colour), channel + b"TRC": curve_tag}
    table, offset = struct.pack(">I", len(tags)), 132 + 12 * len(tags)
    for name, data in tags.items():
        table += struct.pack(">4sII", name, offset, len(data))
        offset += len(data)
    signatures = b"mntr" + (b"GRAY" if is_grey else b"RGB ") + b"XYZ "
    header = struct.pack(">I4xI12s12x4s28x", offset, 0x04300000, signatures, b"acsp")
    return (header + _encode_fixed_point(D50)).ljust(128, b"\0") + table + b"".join(tags.values())


def _compute_xyz_matrix(primaries: Sequence[float]) -> np.ndarray:
    """Return the matrix from linear RGB to XYZ, with Bradford adaptation to D50."""
    x, y = np.reshape(primaries, (4, 2)).T
    xyz = np.stack([x, y, 1 - x - y])
    white_point, rgb = xyz[:, 0] / y[0], xyz[:, 1:]
    gains = BRADFORD @ D50 / (BRADFORD @ white_point)
    adaptation = np.linalg.solve(BRADFORD, np.diag(gains) @ BRADFORD)
    return adaptation @ (rgb * np.linalg.solve(rgb, white_point))


def _encode_fixed_point(numbers: Iterable[float]) -> bytes:
    return (np.fromiter(numbers, float) * 2**16).round().astype(">i4").tobytes()


def _encode_xyz(colour: np.ndarray) -> bytes:
    return b"XYZ \0\0\0\0" + _encode_fixed_point(colour)


def _encode_text(text: str) -> bytes:
    """`len(text)` must be even, to keep the next tag 4-byte aligned."""
    header = struct.pack(">4s4xII4sII", b"mluc", 1, 12, b"enUS", 2 * len(text), 28)
    return header + text.encode("utf-16-be")
