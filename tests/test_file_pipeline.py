"""`restore_file` preserves a file's contents, as read by Pillow and tifffile."""

import struct
import zlib

import numpy as np
import pytest
import pyvips
import tifffile
import torch
from PIL import Image
from torch.nn import functional as F

import kanpnp as kp
from kanpnp import registry
from kanpnp.cli import file_pipeline
from kanpnp.io.image_data import ImageData
from kanpnp.io.png_colour import resolve_profile
from kanpnp.io.reading import read_image_data
from kanpnp.io.writing import write_image_data
from kanpnp.optim.admm import solve_pnp

UPSCALE_2X = kp.SuperResolution(2)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def upscale_file(source, target, **options):
    return kp.restore_file(source, target, UPSCALE_2X, **{"prior": "none", **options})


def load_profile(name):
    return pyvips.Operation.call("profile_load", name)


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp"])
def test_restore_file_preserves_wide_gamut_colour_and_profile(suffix):
    Image.new("RGB", (8, 8), (0, 255, 0)).save("in.png", icc_profile=load_profile("p3"))
    upscale_file("in.png", f"out.{suffix}")
    with Image.open(f"out.{suffix}") as out:
        assert out.info["icc_profile"] == load_profile("p3")
        assert np.abs(np.asarray(out, int) - (0, 255, 0)).max() <= 1


@pytest.mark.parametrize("suffix", ["png", "webp"])
def test_restore_file_preserves_appearance_with_grey_profile(suffix):
    linear = resolve_profile([(b"gAMA", (100_000).to_bytes(4))], None, is_grey=True)
    Image.new("L", (8, 8), 55).save("in.png", icc_profile=linear)
    upscale_file("in.png", f"out.{suffix}")
    assert Image.open(f"out.{suffix}").mode == ("L" if suffix == "png" else "RGB")
    for name in ("in.png", f"out.{suffix}"):
        assert (kp.load_image(name) - 128 / 255).abs().max() < 0.005  # linear 55 is sRGB 128


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("unit", [1, 4000, 1e-12])
def test_restore_file_preserves_float_range_and_unit(channels, unit):
    levels = np.full((40, 8, channels), 0.123456, np.float32)
    levels[:8], levels[-8:] = 2.5, -0.5
    levels *= unit
    levels[..., 3:] = 1
    photometric = "minisblack" if channels == 1 else "rgb"
    tifffile.imwrite("in.tif", levels.squeeze(), photometric=photometric)
    result = upscale_file("in.tif", "out.tif")
    out = np.atleast_3d(tifffile.imread("out.tif"))
    assert (out.dtype, out.shape) == (np.float32, (80, 16, channels))
    assert np.array_equal(out[..., :3], result.image[0].permute(1, 2, 0))
    assert out[[4, 40, 76], 8, 0] / unit == pytest.approx([2.5, 0.123456, -0.5], abs=0.02)


def test_restore_file_rejects_out_of_range_floats_for_png(working_directory):
    tifffile.imwrite("photo.tif", np.linspace(-0.02, 1.02, 64, dtype=np.float32).reshape(8, 8))
    upscale_file("photo.tif", "photo.png")
    assert read_image_data("photo.png").bits == 16
    tifffile.imwrite("counts.tif", np.linspace(0, 2.5, 64, dtype=np.float32).reshape(8, 8))
    with pytest.raises(ValueError, match=r"from 0 to 2.5, .* write a TIFF"):
        upscale_file("counts.tif", "counts.png")
    assert not (working_directory / "counts.png").exists()


@pytest.mark.slow
def test_restore_file_does_not_clip_float_peaks():
    sky, op = torch.zeros(1, 1, 64, 64), kp.Blur(kp.gaussian_kernel(1.5))
    sky[..., 20:22, 30:32], sky[..., 44, 12] = 1, 0.5
    y = op.A(sky) + 3e-4 * torch.randn_like(sky)
    tifffile.imwrite("in.tif", (y / y.max())[0, 0].numpy())
    kp.restore_file("in.tif", "out.tif", op, effort="fast")
    out = tifffile.imread("out.tif")
    assert out.max() > 2.5
    assert out[12:30, 22:40].sum() == pytest.approx(4 / y.max().item(), rel=0.1)


@pytest.mark.parametrize("bits", [10, 12, 14])
@pytest.mark.usefixtures("minimal_effort")
def test_restore_file_psnr_is_independent_of_sensor_bit_depth(bits, photo):
    op, ground_truth = kp.BlurMosaic(kp.gaussian_kernel(0.8)), photo[..., :64, :64]
    y = (op.A(ground_truth) + 0.01 * torch.randn(1, 1, 64, 64)).clamp(0, 1)[0, 0].numpy()
    scores = []
    for white_level in (2**bits - 1, 65535):
        tifffile.imwrite("in.tif", (y * white_level).round().astype(np.uint16))
        kp.restore_file("in.tif", "out.tif", op, overwrite=True)
        out = torch.tensor(tifffile.imread("out.tif") / white_level).permute(2, 0, 1)[None]
        scores.append(kp.psnr(out.float(), ground_truth))
    assert scores[0] > scores[1] - 0.1


@pytest.mark.parametrize("colour", [(1, 0.8, 0.1), (0, 0, 0), (1, 1, 1)])
def test_restore_file_sharpens_alpha_without_fringes(colour):
    axis = torch.arange(64.0) - 32
    disc = (torch.hypot(axis[:, None], axis) < 18).float()[None, None]
    op, foreground = kp.Blur(kp.gaussian_kernel(1.5)), torch.tensor(colour).view(1, 3, 1, 1).float()
    alpha = op.A(disc)
    write_image_data(
        ImageData(foreground.where(alpha > 0.002, 0.5), alpha), "in.png", overwrite=False
    )
    kp.restore_file("in.png", "out.png", op, prior="tv", effort="fast")
    out = read_image_data("out.png")
    assert kp.psnr(out.alpha, disc) > kp.psnr(alpha, disc) + 3
    assert ((out.pixels - foreground) * out.alpha).square().mean().sqrt() < 0.01
    assert out.alpha[..., 26:38, 26:38].min() == 1
    assert out.alpha[..., :6, :].max() == 0


def test_restore_file_trains_once_for_colour_and_alpha(monkeypatch):
    problems = []

    def build_solver(problem, settings, generator):
        problems.append(problem)
        box = torch.eye(3)[..., None, None].expand(3, 3, 3, 3) / 9
        return lambda tile: solve_pnp(
            tile, lambda x, _: F.conv2d(F.pad(x, [1] * 4, "replicate"), box), settings
        )

    monkeypatch.setitem(registry.PRIOR_REGISTRY, "kan", build_solver)
    write_image_data(ImageData(torch.rand(1, 3, 8, 8), torch.rand(1, 1, 8, 8)), "in.png", False)
    upscale_file("in.png", "out.png", prior="kan")
    assert len(problems) == 1
    assert Image.open("out.png").mode == "RGBA"


def encode_png_header(width, height):
    """Return a PNG with no pixel data, which cannot be decoded."""

    def encode_chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return (
        b"\x89PNG\r\n\x1a\n" + encode_chunk(header) + encode_chunk(b"IDAT") + encode_chunk(b"IEND")
    )


@pytest.mark.parametrize(
    ("size", "scale", "target", "message"),
    [
        ((60_000, 60_000), 1, "out.png", r"in.png has 60000 x 60000 pixels, .* limit"),
        ((4000, 3000), 8, "out.png", r"result for in.png has 32000 x 24000 pixels, .* limit"),
        ((8192, 1), 2, "out.webp", r"out.webp would have 16384 x 2 pixels, too large"),
        ((1, 32_751), 2, "out.jpg", r"out.jpg would have 2 x 65502 pixels, too large"),
    ],
)
def test_restore_file_rejects_oversized_image_from_header(
    working_directory, size, scale, target, message
):
    (working_directory / "in.png").write_bytes(encode_png_header(*size))
    with pytest.raises(ValueError, match=message):
        kp.restore_file("in.png", target, kp.SuperResolution(scale))


def test_restore_file_rejects_unwritable_target_before_training(monkeypatch):
    monkeypatch.setattr(file_pipeline, "restore", pytest.fail)
    Image.new("L", (4, 4)).save("in.png")
    with pytest.raises(FileNotFoundError, match="cannot write"):
        upscale_file("in.png", "missing/out.png")


def test_restore_file_preserves_target_created_during_training(working_directory):
    def denoise(x, sigma):
        (working_directory / "out.png").write_text("concurrent")
        return x

    Image.new("L", (4, 4)).save("in.png")
    with pytest.raises(FileExistsError):
        upscale_file("in.png", "out.png", prior=denoise)
    assert (working_directory / "out.png").read_text() == "concurrent"


def write_star_field(name, white_level, dtype):
    """Write stars that peak at 0.8 of `white_level`. Return the operator and the peak's flux."""
    sky, op = torch.zeros(1, 1, 64, 64), kp.Blur(kp.gaussian_kernel(1.5))
    sky[..., 20:22, 30:32], sky[..., 44, 12] = 1, 0.5
    sky *= 0.78 / op.A(sky).max()
    y = white_level * (op.A(sky) + 0.02 + 0.003 * torch.randn_like(sky))
    tifffile.imwrite(name, y[0, 0].numpy().astype(dtype))
    return op, white_level * sky[..., 20:22, 30:32].sum().item()


@pytest.mark.slow
def test_restore_file_writes_floats_when_counts_overflow_16_bits():
    op, flux = write_star_field("in.tif", 65535, np.uint16)
    result = kp.restore_file("in.tif", "out.tif", op, effort="fast")
    out = tifffile.imread("out.tif")
    assert out.max() > 1.5 * 65535
    assert np.median(out) == pytest.approx(0.02 * 65535, rel=0.05)
    assert (out - np.median(out))[12:30, 22:40].sum() == pytest.approx(flux, rel=0.1)
    assert "has floats, in the same unit" in result.findings[-1]


@pytest.mark.parametrize(("white_level", "dtype"), [(255, "u1"), (65535, "u2"), (1, "f4")])
def test_restore_file_reports_clipped_peaks(white_level, dtype):
    op, _ = write_star_field("in.tif", white_level, dtype)
    result = kp.restore_file("in.tif", "out.png", op, prior="none")
    assert kp.load_image("out.png").max() == 1
    assert f"Peaks above {white_level} were clipped" in " ".join(result.findings)


@pytest.mark.parametrize("peak", [0.98, 1])
def test_restore_file_keeps_photo_at_16_bits(photo, peak):
    grey = photo[0, 0].numpy()
    tifffile.imwrite("in.tif", (65535 * peak * grey / grey.max()).astype(np.uint16))
    upscale_file("in.tif", "out.tif")
    assert tifffile.imread("out.tif").dtype == np.uint16


@pytest.mark.parametrize(
    ("dtype", "channels", "offset"), [("u2", 1, 0), ("u2", 3, 0), ("u2", 1, 500), ("u1", 1, 0)]
)
def test_restore_file_does_not_round_low_counts(photo, dtype, channels, offset):
    rate = 2 * photo[:, :channels, :64, :64]
    counts = torch.poisson(rate) + offset
    tifffile.imwrite("in.tif", counts[0].permute(1, 2, 0).squeeze().numpy().astype(dtype))
    kp.restore_file("in.tif", "out.tif", kp.Denoising(), prior="none")
    out = torch.from_numpy(np.atleast_3d(tifffile.imread("out.tif"))).permute(2, 0, 1)[None]
    expected = kp.restore(counts, kp.Denoising(), prior="none", clip=False).image
    scores = [kp.psnr((image - offset) / 2, rate / 2) for image in (out, expected, out.round())]
    assert scores[0] > max(scores[1] - 0.1, scores[2] + 1)
    result = kp.restore_file("in.tif", "out.png", kp.Denoising(), prior="none")
    assert "rounded to whole levels" in result.findings[-1]
