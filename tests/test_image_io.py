import gzip
from io import BytesIO

import numpy as np
import pytest
import pyvips
import tifffile
import torch
from PIL import Image, ImageCms, ImageOps

import kanpnp as kp
from kanpnp.io.masks import load_mask
from kanpnp.utils import validation


def convert_to_tensor(image):
    return torch.tensor(np.atleast_3d(image) / 255).float().permute(2, 0, 1)[None]


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(("name", "bits"), [("a.png", 8), ("b [1].PNG", 16), ("c.tif", 16)])
def test_save_image_round_trip_clips_and_rounds(tmp_path, channels, name, bits):
    image = 1.4 * torch.rand(1, channels, 5, 1) - 0.2
    kp.save_image(image, tmp_path / name, bits=bits)
    assert (kp.load_image(tmp_path / name) - image.clamp(0, 1)).abs().max() < 0.51 / (2**bits - 1)
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_load_image_applies_exif_orientation(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    pixels = np.random.default_rng(0).integers(256, size=(8, 16), dtype=np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.jpg", exif=exif)
    expected = convert_to_tensor(ImageOps.exif_transpose(Image.open(tmp_path / "a.jpg")))
    torch.testing.assert_close(kp.load_image(tmp_path / "a.jpg"), expected, atol=0.01, rtol=0)


def test_load_image_applies_icc_profile(tmp_path, photo):
    kp.save_image(photo, tmp_path / "srgb.png")
    wide = pyvips.Image.new_from_file(tmp_path / "srgb.png").icc_transform("p3")
    wide.write_to_file(tmp_path / "p3.png")
    assert kp.psnr(convert_to_tensor(Image.open(tmp_path / "p3.png")), photo) < 42
    assert kp.psnr(kp.load_image(tmp_path / "p3.png"), photo) > 48


def test_load_image_matches_pillow_for_cmyk_without_profile(tmp_path):
    Image.new("CMYK", (8, 8), (200, 20, 90, 60)).save(tmp_path / "a.jpg")
    expected = convert_to_tensor(Image.open(tmp_path / "a.jpg").convert("RGB"))
    torch.testing.assert_close(kp.load_image(tmp_path / "a.jpg"), expected, atol=0.01, rtol=0)


def test_load_image_composites_over_white(tmp_path):
    Image.new("RGBA", (2, 2), (255, 0, 0, 51)).save(tmp_path / "a.png")
    assert kp.load_image(tmp_path / "a.png")[0, :, 0, 0].tolist() == pytest.approx([1, 0.8, 0.8])


def test_load_image_rejects_invalid_files(tmp_path, photo, monkeypatch):
    kp.save_image(photo, tmp_path / "valid.png")
    (tmp_path / "truncated.png").write_bytes((tmp_path / "valid.png").read_bytes()[:5000])
    (tmp_path / "empty.png").touch()
    page = Image.new("L", (4, 4))
    page.save(tmp_path / "stack.tif", save_all=True, append_images=[page])
    for name, message in [
        ("truncated.png", "damaged"),
        ("empty.png", "damaged"),
        ("stack.tif", "2 pages"),
    ]:
        with pytest.raises(ValueError, match=f"{name} .*{message}"):
            kp.load_image(tmp_path / name)
    Image.new("I", (4, 4), 60_000).save(tmp_path / "wide.tif")
    with pytest.raises(ValueError, match="from 60000 to 60000, but the white level must be 1"):
        kp.load_image(tmp_path / "wide.tif")
    monkeypatch.setattr(validation, "MAX_PIXELS", 100)
    with pytest.raises(ValueError, match="limit"):
        kp.load_image(tmp_path / "valid.png")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("a.DNG", "camera RAW"),
        ("a.tga", "TGA, which is not supported"),
        ("a.tif", "unsupported variant.*LZMA"),
    ],
)
def test_load_image_names_unsupported_format(tmp_path, name, message):
    if name == "a.tga":
        Image.new("L", (4, 4)).save(tmp_path / name)
    else:  # a RAW file is often a TIFF whose first page is a thumbnail
        compression = "lzma" if name == "a.tif" else None
        tifffile.imwrite(tmp_path / name, np.ones((4, 4), np.uint8), compression=compression)
    with pytest.raises(ValueError, match=f"{name} is .*{message}"):
        kp.load_image(tmp_path / name)


@pytest.mark.parametrize(("name", "file_format"), [("a.jpg", "MPO"), ("a.tif", "TIFF")])
def test_load_image_ignores_preview_page(tmp_path, name, file_format):
    photo, preview = Image.new("L", (33, 24), 200), Image.new("L", (17, 12))
    photo.save(tmp_path / name, file_format, save_all=True, append_images=[preview])
    assert Image.open(tmp_path / name).n_frames == 2
    torch.testing.assert_close(kp.load_image(tmp_path / name), convert_to_tensor(photo))


def test_load_image_accepts_malformed_jpeg_and_rejects_truncated_jpeg(tmp_path, photo):
    kp.save_image(photo, tmp_path / "a.jpg")
    data = bytearray((tmp_path / "a.jpg").read_bytes())
    data[data.index(b"\xff\xda") + 12] = 0  # "invalid SOS parameters", as Samsung phones write
    (tmp_path / "a.jpg").write_bytes(data)
    assert kp.psnr(kp.load_image(tmp_path / "a.jpg"), photo) > 35
    (tmp_path / "a.jpg").write_bytes(data[: len(data) // 2])
    with pytest.raises(ValueError, match="damaged"):
        kp.load_image(tmp_path / "a.jpg")


@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "NaN"), (np.inf, "infinity"), (255, "from 0 to 255")]
)
def test_load_image_rejects_invalid_floats(tmp_path, value, message):
    levels = np.zeros((4, 4), np.float32)
    levels[2, 1] = value
    tifffile.imwrite(tmp_path / "a.tif", levels)
    with pytest.raises(ValueError, match=f"a.tif .*{message}"):
        kp.load_image(tmp_path / "a.tif")


def test_load_image_applies_profile_to_floats_and_cmyk(tmp_path, photo):
    kp.save_image(photo, tmp_path / "srgb.png")
    image = pyvips.Image.new_from_file(tmp_path / "srgb.png")
    wide = image.icc_transform("p3", depth=16)
    floats, profile = (wide.numpy() / 65535).astype(np.float32), wide.get("icc-profile-data")
    tifffile.imwrite(tmp_path / "float.tif", floats, photometric="rgb", iccprofile=profile)
    assert kp.psnr(kp.load_image(tmp_path / "float.tif"), photo) > 50
    image.icc_transform("cmyk").write_to_file(tmp_path / "cmyk.tif")
    cmyk = Image.open(tmp_path / "cmyk.tif")
    cmyk_profile, srgb_profile = BytesIO(cmyk.info["icc_profile"]), ImageCms.createProfile("sRGB")
    expected = ImageCms.profileToProfile(
        cmyk, cmyk_profile, srgb_profile, renderingIntent=1, outputMode="RGB"
    )
    assert kp.psnr(kp.load_image(tmp_path / "cmyk.tif"), convert_to_tensor(expected)) > 40


def test_save_image_requires_overwrite_for_existing_file(tmp_path, photo):
    path = tmp_path / "a.png"
    path.write_text("original")
    with pytest.raises(FileExistsError):
        kp.save_image(photo, path)
    assert path.read_text() == "original"
    kp.save_image(photo, path, overwrite=True)
    torch.testing.assert_close(kp.load_image(path), photo)


SVG = b"""<svg xmlns="http://www.w3.org/2000/svg" width="16" height="16">
<rect width="16" height="16"/><rect x="2" y="2" width="12" height="12" fill="white"/></svg>"""


def encode_unsupported(file_format):
    if file_format in ("svg", "svgz"):
        return SVG if file_format == "svg" else gzip.compress(SVG)
    pixels = np.pad(np.full((12, 12), 255, np.uint8), 2)
    if file_format in ("pdf", "gif", "ppm"):
        Image.fromarray(pixels).convert("RGB").save(file := BytesIO(), file_format)
        return file.getvalue()
    if file_format == "avif":  # only the header
        return b"\0\0\0\x14ftypavif\0\0\0\0avif" + bytes(40)
    target = pyvips.Target.new_to_memory()
    pyvips.Image.new_from_array(pixels).matrixsave_target(target)
    return target.get("blob")


def denoise_file(path):
    return kp.restore_file(path, path.with_name("out.png"), kp.Denoising(), prior="none")


@pytest.mark.parametrize("file_format", ["svg", "svgz", "pdf", "gif", "avif", "ppm", "matrix"])
@pytest.mark.parametrize("load", [kp.load_image, kp.load_kernel, load_mask, denoise_file])
def test_unsupported_content_reaches_no_loader(tmp_path, monkeypatch, load, file_format):
    content = encode_unsupported(file_format)
    monkeypatch.setattr(pyvips.Operation, "call", lambda name, *_, **__: pytest.fail(name))
    for name in ("a.png", "a.jpg", "a.tif", "a.webp", f"a.{file_format}", "a"):
        if file_format == "matrix" and load is kp.load_kernel and name in ("a.matrix", "a"):
            continue  # parsed as a text table
        (tmp_path / name).write_bytes(content)
        with pytest.raises(ValueError, match=name):
            load(tmp_path / name)


@pytest.mark.parametrize(
    "signature", [b"\x89PNG\r\n\x1a\n", b"\xff\xd8", b"II*\0", b"RIFF0000WEBP"]
)
def test_load_image_does_not_fall_back_to_another_loader(tmp_path, signature):
    (tmp_path / "a.png").write_bytes(signature + SVG)
    with pytest.raises(ValueError, match="damaged"):
        kp.load_image(tmp_path / "a.png")


def test_load_image_leaves_other_pyvips_loaders_enabled(tmp_path):
    (tmp_path / "a.png").write_bytes(SVG)
    with pytest.raises(ValueError, match="not a PNG, JPEG, TIFF or WebP"):
        kp.load_image(tmp_path / "a.png")
    assert pyvips.Image.new_from_buffer(SVG, "").max() == 255


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp"])
def test_load_image_selects_loader_by_content(tmp_path, photo, suffix):
    kp.save_image(photo, path := tmp_path / f"a.{suffix}")
    expected = kp.load_image(path)
    for name in ("b.png", "b.svg", "b"):
        path = path.rename(tmp_path / name)
        assert torch.equal(kp.load_image(path), expected)


@pytest.mark.parametrize("byteorder", ["<", ">"])
@pytest.mark.parametrize("bigtiff", [False, True])
def test_load_image_accepts_all_tiff_signatures(tmp_path, byteorder, bigtiff):
    pixels = np.arange(16, dtype=np.uint8).reshape(4, 4)
    tifffile.imwrite(tmp_path / "a.tif", pixels, byteorder=byteorder, bigtiff=bigtiff)
    torch.testing.assert_close(kp.load_image(tmp_path / "a.tif"), convert_to_tensor(pixels))
