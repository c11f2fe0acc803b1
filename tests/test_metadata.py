"""Metadata is applied and preserved, or reported as dropped."""

import struct
from io import BytesIO

import numpy as np
import pytest
import pyvips
import tifffile
import torch
from PIL import ExifTags, Image, ImageCms, PngImagePlugin

import kanpnp as kp
from kanpnp.cli import file_pipeline
from kanpnp.cli.main import main
from kanpnp.io.metadata import TEXT_TAGS
from kanpnp.io.tiff_tags import encode_exif, read_tags

Tag, IFD = ExifTags.Base, ExifTags.IFD
SUFFIXES = ["jpg", "png", "tif", "webp"]
DATE, COPYRIGHT = "2019:01:02 03:04:05", "(c) A school (all rights reserved)"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def upscale_file(source, target, **options):
    """Return the findings about the file, which follow the one about the noise."""
    result = kp.restore_file(source, target, kp.SuperResolution(2), prior="none", **options)
    return " ".join(result.findings[1:])


def write_tagged_photo(name, orientation=1, dpi=(300, 300), **options):
    exif = Image.Exif()
    exif.update({Tag.DateTime: DATE, Tag.Copyright: COPYRIGHT, Tag.Orientation: orientation})
    exif.update({Tag.XResolution: dpi[0], Tag.YResolution: dpi[1], Tag.ResolutionUnit: 2})
    exif.get_ifd(IFD.Exif)[Tag.DateTimeOriginal] = DATE
    exif.get_ifd(IFD.GPSInfo)[ExifTags.GPS.GPSLatitude] = (1.0, 2.0, 3.0)
    Image.new("RGB", (8, 6), "teal").save(name, exif=exif.tobytes(), dpi=dpi, **options)


def read_dpi(name):
    with Image.open(name) as image:
        exif = image.getexif()
        assert exif[Tag.ResolutionUnit] == 2
        dpi = float(exif[Tag.XResolution]), float(exif[Tag.YResolution])
        assert image.info.get("dpi", dpi)[0] == pytest.approx(dpi[0], abs=0.1)
    return dpi


@pytest.mark.parametrize("target", SUFFIXES)
@pytest.mark.parametrize("source", SUFFIXES)
def test_restore_file_preserves_print_size_date_and_copyright(source, target, capfd, caplog):
    write_tagged_photo(f"in.{source}", orientation=6, dpi=(300, 150))
    upscale_file(f"in.{source}", f"out.{target}")
    assert read_dpi(f"out.{target}") == pytest.approx((300, 600), abs=0.1)  # transposed
    with Image.open(f"out.{target}") as out:
        exif = out.getexif()
        assert (exif[Tag.DateTime], exif[Tag.Copyright]) == (DATE, COPYRIGHT)
        assert (out.size, exif.get(Tag.Orientation, 1)) == ((12, 16), 1)
    assert not capfd.readouterr().err
    assert not caplog.records


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_save_image_defaults_to_72_dpi(suffix):
    kp.save_image(torch.rand(1, 3, 4, 4), f"a.{suffix}")
    assert read_dpi(f"a.{suffix}") == pytest.approx((72, 72), abs=0.1)


@pytest.mark.parametrize("target", SUFFIXES)
@pytest.mark.parametrize("source", ["jpg", "tif"])
def test_restore_file_preserves_non_ascii_copyright(source, target):
    copyright_text, exif = "© École".encode(), Image.Exif()
    exif[Tag.Copyright] = copyright_text
    Image.new("L", (4, 4)).save("in.jpg", exif=exif)
    tifffile.imwrite(
        "in.tif", np.zeros((4, 4), "u1"), extratags=[(Tag.Copyright, "s", 0, copyright_text)]
    )
    upscale_file(f"in.{source}", f"out.{target}")
    with Image.open(f"out.{target}") as out:
        assert out.getexif()[Tag.Copyright].encode("latin-1") == copyright_text


def test_restore_file_preserves_imagej_calibration():
    counts, unit = np.full((8, 8), 900, np.uint16), {"unit": "um"}
    tifffile.imwrite("in.tif", counts, imagej=True, resolution=(6.25, 6.25), metadata=unit)
    assert not upscale_file("in.tif", "out.tif")
    with tifffile.TiffFile("out.tif") as out:
        assert out.imagej_metadata["unit"] == "um"
        assert (out.pages[0].resolution, out.pages[0].resolutionunit) == ((12.5, 12.5), 1)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_gps_tags_are_kept_on_request_or_stripped(suffix, capsys, working_directory):
    write_tagged_photo("in.jpg", xmp=b'<a exif:GPSLatitude="1,2.05N"/>')
    assert main(["upscale", "in.jpg", f"kept.{suffix}", "--prior=none", "--keep-location"]) == 0
    assert "location" not in capsys.readouterr().out
    with Image.open(f"kept.{suffix}") as kept:
        assert kept.getexif().get_ifd(IFD.GPSInfo)[ExifTags.GPS.GPSLatitude] == (1, 2, 3)
    assert main(["upscale", "in.jpg", f"stripped.{suffix}", "--prior=none", "--strip-tags"]) == 0
    assert "GPS" not in capsys.readouterr().out
    with Image.open(f"stripped.{suffix}") as stripped:
        assert not {IFD.GPSInfo, Tag.Copyright, Tag.DateTime} & set(stripped.getexif())
        assert not {"xmp", "XML:com.adobe.xmp"} & set(stripped.info)
    assert read_dpi(f"stripped.{suffix}") == pytest.approx((600, 600), abs=0.1)


def test_restore_file_updates_stale_tags():
    old = pyvips.Image.black(16, 16, bands=3).copy()
    old.set_type(pyvips.GValue.blob_type, "jpeg-thumbnail-data", old.jpegsave_buffer(keep="none"))
    old.set_type(pyvips.GValue.blob_type, "xmp-data", b'<a tiff:Orientation="6" dc:rights="x"/>')
    old.write_to_file("in.jpg")
    assert pyvips.Image.new_from_file("in.jpg").get_typeof("jpeg-thumbnail-data")
    upscale_file("in.jpg", "out.jpg")
    new = pyvips.Image.new_from_file("out.jpg")
    assert not new.get_typeof("jpeg-thumbnail-data")
    assert new.get("xmp-data") == b'<a tiff:Orientation="1" dc:rights="x"/>'
    assert new.get("exif-ifd2-PixelXDimension").startswith("32 ")


@pytest.mark.parametrize("target", SUFFIXES)
def test_restore_file_tolerates_corrupt_exif(target):
    write_tagged_photo("valid.jpg")
    exif = Image.open("valid.jpg").info["exif"]
    for index in range(6, len(exif), 5):
        for corrupt in (exif[:index], exif[:index] + b"\xff" + exif[index + 1 :]):
            Image.new("L", (4, 4), 90).save("in.jpg", exif=corrupt)
            upscale_file("in.jpg", f"out.{target}", overwrite=True, noise=0)
            assert kp.load_image(f"out.{target}").mean() == pytest.approx(90 / 255, abs=0.01)


@pytest.mark.parametrize(
    ("photometric", "samples", "extra_samples", "expected"),
    [
        ("rgb", (200, 100, 50, 0), ["unspecified"], (200, 100, 50)),
        ("minisblack", (200, 0), ["unspecified"], (200,)),
        ("minisblack", (200, 100, 50, 0), ["unspecified"] * 3, (200, 100, 50)),
        ("minisblack", (200, 51, 0), ["unassalpha", "unspecified"], (200, 51)),
        ("separated", (55, 155, 205, 0, 0), ["unspecified"], (200, 100, 50)),
    ],
)
def test_restore_file_drops_non_alpha_extra_sample(photometric, samples, extra_samples, expected):
    pixels = np.full((8, 8, len(samples)), samples, np.uint8)
    tifffile.imwrite("in.tif", pixels, photometric=photometric, extrasamples=extra_samples)
    assert "Not kept: a channel" in upscale_file("in.tif", "out.png")
    assert np.array_equal(np.atleast_3d(Image.open("out.png"))[8, 8], expected)


@pytest.mark.parametrize(
    ("dtype", "white_level"), [("u1", 255), ("u2", 65535), ("f2", 1), ("f4", 1)]
)
@pytest.mark.parametrize(
    ("photometric", "samples", "extra_samples", "displayed"),
    [
        ("miniswhite", [0.2], None, 0.8),
        ("miniswhite", [0.2, 0.6], ["unassalpha"], 0.88),
        ("minisblack", [0.2, 0.6], ["assocalpha"], 0.6),
        ("rgb", [0.2, 0.2, 0.2, 0.6], ["assocalpha"], 0.6),
    ],
)
def test_tiff_photometric_and_alpha_tags_are_applied(
    dtype, white_level, photometric, samples, extra_samples, displayed
):
    pixels = (white_level * np.full((8, 8, len(samples)), samples)).astype(dtype).squeeze()
    tifffile.imwrite("in.tif", pixels, photometric=photometric, extrasamples=extra_samples)
    upscale_file("in.tif", "out.tif")
    upscale_file("in.tif", "out.png")
    for name in ("in.tif", "out.tif", "out.png"):
        assert (kp.load_image(name) - displayed).abs().max() < 0.005


def test_min_is_white_counts_keep_values_and_tag():
    tifffile.imwrite("in.tif", np.full((8, 8), 900, np.float32), photometric="miniswhite")
    upscale_file("in.tif", "out.tif")
    with tifffile.TiffFile("out.tif") as out:
        assert out.pages[0].photometric == tifffile.PHOTOMETRIC.MINISWHITE
        assert out.asarray() == pytest.approx(900, rel=0.001)


def write_png(chunks, colour):
    info = PngImagePlugin.PngInfo()
    for name, data in chunks.items():
        info.add(name, data)
    Image.new("RGB" if len(colour) == 3 else "L", (8, 8), colour).save("in.png", pnginfo=info)


GAMMA_1, GAMMA_2_2 = struct.pack(">I", 100_000), struct.pack(">I", 45_455)
P3 = struct.pack(">8I", 31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000)
SRGB = struct.pack(">8I", 31270, 32900, 64000, 33000, 30000, 60000, 15000, 6000)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    ("chunks", "stored", "displayed"),
    [
        ({b"gAMA": GAMMA_1}, (55,), (128,)),
        ({b"gAMA": GAMMA_1}, (55, 13, 134), (128, 64, 192)),
        ({b"cICP": bytes([1, 8, 0, 1]), b"gAMA": GAMMA_2_2}, (55, 13, 134), (128, 64, 192)),
        ({b"cICP": bytes([12, 13, 0, 1])}, (200, 100, 50), (215, 93, 31)),
        ({b"cHRM": P3, b"gAMA": GAMMA_2_2}, (200, 100, 50), (215, 93, 31)),
        ({b"cHRM": SRGB, b"gAMA": GAMMA_2_2}, (200, 100, 10), (200, 100, 10)),
        ({b"sRGB": b"\0", b"gAMA": GAMMA_1}, (200, 100, 10), (200, 100, 10)),
    ],
)
def test_png_colour_chunks_preserve_appearance(
    chunks, stored, displayed, suffix, working_directory
):
    write_png(chunks, stored)
    upscale_file("in.png", f"out.{suffix}")
    for name in ("in.png", f"out.{suffix}"):
        colour = 255 * kp.load_image(name)[0, :, 4, 4]
        assert (colour - torch.tensor(displayed)).abs().max() < (1.1 if "jpg" not in name else 3.1)
    with Image.open(f"out.{suffix}") as out:
        if suffix == "png":
            content = (working_directory / "out.png").read_bytes()
            assert all(
                0 < content.find(n + data) < content.find(b"IDAT") for n, data in chunks.items()
            )
            assert np.array_equal(np.atleast_3d(out)[4, 4], stored)
        elif stored != displayed and "icc_profile" in out.info:  # cross-check with Pillow
            profile, srgb = BytesIO(out.info["icc_profile"]), ImageCms.createProfile("sRGB")
            converted = ImageCms.profileToProfile(out, profile, srgb, outputMode="RGB")
            assert np.abs(np.asarray(converted, int) - displayed).max() <= 3


def test_hdr_input_requires_png_output(working_directory, monkeypatch):
    perceptual_quantiser = bytes([9, 16, 0, 1])
    write_png({b"cICP": perceptual_quantiser}, (90, 90, 90))
    upscale_file("in.png", "out.png")
    assert b"cICP" + perceptual_quantiser in (working_directory / "out.png").read_bytes()
    monkeypatch.setattr(file_pipeline, "restore", pytest.fail)
    with pytest.raises(ValueError, match=r"HDR .* PNG to PNG"):
        upscale_file("in.png", "out.jpg")


def test_png_text_chunks_preserve_unicode():
    info = PngImagePlugin.PngInfo()
    info.add_text("Copyright", "© École")
    info.add_itxt("Title", "写真", zip=True)
    Image.new("L", (4, 4)).save("in.png", pnginfo=info)
    assert not upscale_file("in.png", "out.png")
    assert Image.open("out.png").text == {"Copyright": "© École", "Title": "写真"}
    assert upscale_file("in.png", "out.jpg") == "Not kept: the PNG text chunks."


def test_animation_is_reported_or_rejected():
    frames = [Image.new("L", (4, 4), level) for level in (50, 200)]
    for suffix in ("png", "webp"):
        frames[0].save(f"in.{suffix}", save_all=True, append_images=frames[1:])
    assert "Not kept: the animation" in upscale_file("in.png", "out.png")
    assert Image.open("out.png").n_frames == 1
    with pytest.raises(ValueError, match="2 pages"):
        upscale_file("in.webp", "other.png")


def test_jpeg_trailers_are_reported_as_dropped():
    hdr = (pyvips.Image.black(16, 16, bands=3) + 2.0).copy(interpretation="scrgb")
    hdr.uhdrsave("hdr.jpg")
    assert upscale_file("hdr.jpg", "a.jpg") == "Not kept: the HDR gain map."
    write_tagged_photo("motion.jpg", xmp=b'<a GCamera:MotionPhoto="1" hdrgm:Version="1.0"/>')
    assert "gain map; the motion photo's video" in upscale_file("motion.jpg", "b.jpg")
    assert Image.open("b.jpg").info["xmp"] == b"<a/>"  # no references to the dropped data


def test_dropped_metadata_is_reported_in_one_finding():
    tifffile.imwrite("in.tif", np.full((4, 4, 4), 30_000, np.uint16), photometric="rgb")
    assert upscale_file("in.tif", "a.jpg") == "Not kept: more than 8 bits per sample; transparency."
    assert not upscale_file("in.tif", "a.png")
    write_tagged_photo("in.jpg")
    assert upscale_file("in.jpg", "b.tif").startswith("Not kept: EXIF tags other than the date")
    assert "GPS" not in upscale_file("in.jpg", "c.tif")


@pytest.mark.parametrize("text", ["a", "abc", "abcd", "写真 © École"])  # up to 4 bytes are inline
def test_encode_exif_round_trips_all_text_tags(text):
    expected = dict.fromkeys(TEXT_TAGS, text)
    assert read_tags(encode_exif(expected)) == expected


@pytest.mark.parametrize(
    "options",
    [{"imagej": True, "truncate": True}, {"truncate": True}, {"volumetric": True}],
    ids=["ImageJ", "tifffile", "ImageDepth"],
)
def test_stack_in_one_page_is_rejected(options):
    tifffile.imwrite("in.tif", np.zeros((3, 8, 8), "u2"), photometric="minisblack", **options)
    with tifffile.TiffFile("in.tif") as tiff:
        assert len(tiff.pages) == 1
    with pytest.raises(ValueError, match=r"in\.tif is a stack of 3 planes"):
        upscale_file("in.tif", "out.tif")


def test_extracted_plane_loses_stack_description():
    description = "ImageJ=1.54\nimages=3\nslices=3\nunit=um\n"
    tifffile.imwrite("in.tif", np.zeros((64, 64), "u2"), description=description, metadata=None)
    upscale_file("in.tif", "out.tif", noise=0)
    assert read_tags("out.tif")["ImageDescription"] == "ImageJ=1.54\nunit=um"


@pytest.mark.parametrize("subifd_count", [0, 1])
@pytest.mark.parametrize(
    ("is_preview", "expected"), [(False, "Not kept: the pages after the first."), (True, "")]
)
def test_small_second_page_is_reported_unless_preview(is_preview, expected, subifd_count):
    with tifffile.TiffWriter("in.tif") as writer:
        writer.write(np.zeros((8, 8), "u1"), subifds=subifd_count)
        writer.write(np.zeros((4, 4), "u1"), subfiletype=int(is_preview))
    assert upscale_file("in.tif", "out.tif") == expected


def test_second_picture_is_reported():
    first, second = (Image.new("L", (8, 8), level) for level in (50, 200))
    first.save("in.jpg", "MPO", save_all=True, append_images=[second])
    assert upscale_file("in.jpg", "out.jpg") == "Not kept: the pictures after the first."
    first.save("in.png", save_all=True, append_images=[second], default_image=True)
    assert "Not kept: the animation" in upscale_file("in.png", "out.png")
