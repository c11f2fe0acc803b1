"""A result discloses neither the location of its source, nor its pixels to other users."""

import os
import stat
import struct
import sys
from pathlib import Path

import pytest
import pyvips
from PIL import ExifTags, Image, IptcImagePlugin, PngImagePlugin

import kanpnp as kp

Tag, IFD = ExifTags.Base, ExifTags.IFD
XMP = b"""<?xpacket begin="" id="W5M0MpCehiHzreSzNTczkc9d"?><x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF><rdf:Description exif:GPSLatitude="SECRET" photoshop:City='SECRET' drone:Lt="SECRET"
 xmp:Rating="5"><Iptc4xmpCore:Location>SECRET Street 1</Iptc4xmpCore:Location>
<Iptc4xmpExt:LocationCreated><rdf:Bag><rdf:li>SECRET</rdf:li></rdf:Bag></Iptc4xmpExt:LocationCreated>
<Iptc4xmpCore:CreatorContactInfo Iptc4xmpCore:CiAdrExtadr="SECRET"/>
<dc:rights><rdf:Alt><rdf:li xml:lang="en">A school</rdf:li></rdf:Alt></dc:rights>
</rdf:Description></rdf:RDF></x:xmpmeta><?xpacket end="w"?>"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def denoise_file(source, target, **options):
    result = kp.restore_file(source, target, kp.Denoising(), prior="none", noise=0, **options)
    return " ".join(result.findings)


@pytest.mark.parametrize("target", ["out.jpg", "out.png", "out.tif", "out.webp"])
@pytest.mark.parametrize("source", ["in.jpg", "in.webp"])
def test_location_is_removed_from_exif_and_xmp(source, target):
    exif = Image.Exif()
    exif[Tag.Copyright] = "© École".encode()
    exif.get_ifd(IFD.Exif).update({Tag.MakerNote: b"SECRET", Tag.ISOSpeedRatings: 800})
    exif.get_ifd(IFD.GPSInfo).update({2: (1.0, 2.0, 3.0), 18: "SECRET"})
    Image.new("RGB", (8, 8)).save(source, exif=exif.tobytes(), xmp=XMP)
    assert "--keep-location" in denoise_file(source, target)
    assert b"SECRET" not in Path(target).read_bytes()
    xmp = pyvips.Image.new_from_buffer(Path(target).read_bytes(), "").get("xmp-data")
    assert b"SECRET" not in xmp
    assert b'xmp:Rating="5"' in xmp
    assert b'<rdf:li xml:lang="en">A school' in xmp
    with Image.open(target) as out:
        exif = out.getexif()
        assert not exif.get_ifd(IFD.GPSInfo)
        assert exif[Tag.Copyright].encode("latin-1").decode() == "© École"
        assert target == "out.tif" or exif.get_ifd(IFD.Exif)[Tag.ISOSpeedRatings] == 800


def test_malformed_xmp_is_removed():
    Image.new("L", (8, 8)).save("in.jpg", xmp=XMP[:300])
    assert "--keep-location" in denoise_file("in.jpg", "out.jpg")
    assert b"SECRET" not in Path("out.jpg").read_bytes()


def test_location_is_removed_from_iptc():
    fields = {90: b"SECRET", 116: b"A school", 92: b"SECRET Street"}
    data = b"".join(struct.pack(">BBBH", 28, 2, n, len(text)) + text for n, text in fields.items())
    block = b"Photoshop 3.0\x008BIM\x04\x04\0\0" + len(data).to_bytes(4) + data
    image = pyvips.Image.black(8, 8).copy()
    image.set_type(pyvips.GValue.blob_type, "iptc-data", block + b"8BIM\x04\x24\0\0\0\0\0\6SECRET")
    image.jpegsave("in.jpg")
    denoise_file("in.jpg", "out.jpg")
    assert b"SECRET" not in Path("out.jpg").read_bytes()
    assert IptcImagePlugin.getiptcinfo(Image.open("out.jpg")) == {(2, 116): b"A school"}
    denoise_file("in.jpg", "kept.jpg", keep_location=True)
    assert IptcImagePlugin.getiptcinfo(Image.open("kept.jpg"))[2, 90] == b"SECRET"


def test_location_is_removed_from_png_text():
    info = PngImagePlugin.PngInfo()
    for keyword in ("exif:GPSLatitude", "Location", "Author"):
        info.add_text(keyword, "text")
    Image.new("L", (8, 8)).save("in.png", pnginfo=info)
    denoise_file("in.png", "out.png")
    assert Image.open("out.png").text == {"Author": "text"}


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX modes")
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o777])
def test_result_mode_is_no_wider_than_source_mode(mode):
    Image.new("L", (8, 8)).save("in.png")
    os.chmod("in.png", mode)
    Path("existing.png").touch()
    expected = mode & os.stat("existing.png").st_mode
    for target in ("new.png", "existing.png"):
        denoise_file("in.png", target, overwrite=target == "existing.png")
        assert stat.S_IMODE(os.stat(target).st_mode) == expected
