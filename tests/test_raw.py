"""Camera RAW, with DNG files from a simulated camera."""

import struct
import sys

import numpy as np
import pytest
import tifffile
import torch
from PIL import ExifTags, Image

import kanpnp as kp
from kanpnp.cli import raw_pipeline
from kanpnp.cli.main import main
from kanpnp.io.raw import read_raw

rawpy = pytest.importorskip("rawpy")

SRGB_TO_XYZ = np.array(
    [[0.412456, 0.357576, 0.180438], [0.212673, 0.715152, 0.072175], [0.019334, 0.119192, 0.950304]]
)
FROM_SRGB = np.array([[0.65, 0.3, 0.05], [0.1, 0.7, 0.2], [0.03, 0.27, 0.7]])
NEUTRAL = np.array([0.45, 1, 0.6])  # the sensor's response to white light
BLACK_LEVELS, WHITE_LEVEL = (500, 520, 540, 560), 15_000
X_TRANS = "GGRGGBGGBGGRBRGRBGGGBGGRGGRGGBRBGBRG"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def encode_rationals(values):
    return [part for value in np.ravel(values) for part in (round(10_000 * value), 10_000)]


def write_dng(
    name,
    scene,
    pattern="RGGB",
    exposure=0.5,
    noise=0.0,
    orientation=1,
    saturation=WHITE_LEVEL,
    defects=(),
    extra_tags=(),
):
    """Write the DNG of an sRGB `scene`. Each photosite saturates at the count `saturation`."""
    srgb = scene[0].permute(1, 2, 0).double().numpy()
    linear = np.where(srgb < 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)
    period = round(len(pattern) ** 0.5)
    colours = np.reshape(["RGB".index(letter) for letter in pattern], (period, period))
    rows, columns = np.indices(linear.shape[:2])
    signal = (exposure * NEUTRAL * (linear @ FROM_SRGB.T))[
        rows, columns, colours[rows % period, columns % period]
    ]
    signal += noise * np.sqrt(signal + 0.005) * np.random.default_rng(0).normal(size=signal.shape)
    counts = (
        signal * (WHITE_LEVEL - BLACK_LEVELS[0])
        + np.reshape(BLACK_LEVELS, (2, 2))[rows % 2, columns % 2]
    )
    for index, count in defects:
        counts[index] = count
    from_xyz = NEUTRAL[:, None] * FROM_SRGB @ np.linalg.inv(SRGB_TO_XYZ)
    tags = [
        ("DNGVersion", "B", 4, (1, 4, 0, 0)),
        ("Make", "s", 0, "Simulated"),
        ("Model", "s", 0, "Camera"),
        ("Copyright", "s", 0, "A school"),
        ("Orientation", "H", 1, orientation),
        ("CFARepeatPatternDim", "H", 2, (period, period)),
        (33422, "B", period**2, colours.ravel().tolist()),  # CFAPattern, a name that two tags have
        ("BlackLevelRepeatDim", "H", 2, (2, 2)),
        ("BlackLevel", "H", 4, BLACK_LEVELS),
        ("WhiteLevel", "H", 1, WHITE_LEVEL),
        ("ColorMatrix1", "2i", 9, encode_rationals(from_xyz)),
        ("AsShotNeutral", "2I", 3, encode_rationals(NEUTRAL)),
        *extra_tags,
    ]
    tifffile.imwrite(
        name, counts.round().clip(0, saturation).astype("u2"), photometric="cfa", extratags=tags
    )


def develop_with_libraw(name, as_shot=True):
    with rawpy.imread(name) as raw:
        pixels = raw.postprocess(use_camera_wb=as_shot, gamma=(2.4, 12.92), output_bps=16)
    return torch.tensor(pixels / 65535).permute(2, 0, 1)[None].float()


def develop_with_kanpnp(name, *options):
    assert main(["demosaic", name, "out.png", "--overwrite", *(options or ["--prior=none"])]) == 0
    return kp.load_image("out.png")


def make_chart():
    """Return a chart with patches of 22 x 22 pixels, one of them white, with lens blur."""
    colours = 0.15 + 0.75 * torch.rand(1, 3, 3, 4)
    colours[..., 1, 1] = 1
    sharp = colours.repeat_interleave(22, 2).repeat_interleave(22, 3)
    return kp.Blur(kp.gaussian_kernel(1.2)).A(sharp)


def average_patches(image):
    return image.unfold(2, 22, 22).unfold(3, 22, 22)[..., 8:14, 8:14].mean((4, 5))


@pytest.mark.parametrize("pattern", ["RGGB", "BGGR", "GRBG", "GBRG"])
def test_demosaic_colours_match_scene_and_libraw(pattern):
    write_dng("a.dng", scene := make_chart(), pattern)
    actual = average_patches(develop_with_kanpnp("a.dng"))
    # Automatic exposure depends on the brightest pixels, which fringes raise slightly.
    for expected in (average_patches(scene), average_patches(develop_with_libraw("a.dng"))):
        assert actual.mean().item() == pytest.approx(expected.mean().item(), rel=0.03)
        assert (actual * expected.mean() / actual.mean() - expected).abs().max() < 0.01
    assert Image.open("out.png").getexif()[ExifTags.Base.Copyright] == "A school"


@pytest.mark.parametrize("orientation", range(1, 9))
def test_demosaic_applies_orientation_at_odd_dimensions(orientation, photo):
    write_dng("a.dng", photo[..., :63, :81], "GRBG", orientation=orientation)
    assert kp.psnr(develop_with_kanpnp("a.dng"), develop_with_libraw("a.dng")) > 28


@pytest.mark.parametrize(
    "saturation", [WHITE_LEVEL, 13_000]
)  # many sensors saturate below their white level
def test_demosaic_renders_saturated_highlights_white(saturation):
    scene = torch.full((1, 3, 64, 64), 0.2)
    scene[..., 16:48, 16:48] = 1
    write_dng(
        "a.dng", scene, exposure=1.5, saturation=saturation
    )  # green clips, and red and blue do not
    assert develop_with_kanpnp("a.dng")[..., 22:42, 22:42].min() > 0.99


def test_demosaic_keeps_noisy_shadows_neutral_and_limits_gain():
    write_dng("a.dng", torch.full((1, 3, 96, 96), 0.03), noise=0.03)
    grey = 1.055 * (raw_pipeline.MAX_GAIN * 0.5 * 0.03 / 12.92) ** (1 / 2.4) - 0.055
    assert develop_with_kanpnp("a.dng").mean((0, 2, 3)).tolist() == pytest.approx(
        [grey] * 3, abs=0.015
    )


@pytest.mark.slow
@pytest.mark.parametrize(("noise", "gain"), [(0.005, 1), (0.03, 3)])
def test_demosaic_psnr_exceeds_libraw(noise, gain):
    write_dng("a.dng", scene := kp.sample_image(), noise=noise)

    def compute_psnr(image):  # compensates for automatic exposure
        return kp.psnr(image * scene.mean() / image.mean(), scene)

    assert (
        compute_psnr(develop_with_kanpnp("a.dng", "--effort=fast"))
        > compute_psnr(develop_with_libraw("a.dng")) + gain
    )


def test_demosaic_deblurs_linear_intensities(monkeypatch, capsys):
    calls = []

    def record_restore(y, op, **options):
        calls.append((y, op))
        return kp.restore(y, op, **options)

    monkeypatch.setattr(raw_pipeline, "restore", record_restore)
    write_dng("a.dng", make_chart(), "GBRG")
    develop_with_kanpnp("a.dng", "--kernel=gaussian:0.6", "--noise=0.01", "--prior=none")
    ((y, op),) = calls
    assert torch.equal(y, read_raw("a.dng").mosaic)
    assert (op.pattern, op.kernel.shape) == ("GBRG", (7, 7))
    assert "kernel check" not in capsys.readouterr().out


def test_demosaic_defaults_to_libraw_matrix_and_daylight_balance():
    counts = (20_000 * kp.BlurMosaic().A(make_chart())[0, 0].numpy() ** 2).astype("u2")
    tags = [("Make", "s", 0, "NIKON CORPORATION"), ("Model", "s", 0, "NIKON D700")]
    tags += [("CFARepeatPatternDim", "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2))]
    tifffile.imwrite("a.nef", counts, photometric="cfa", extratags=tags)
    assert not torch.allclose(read_raw("a.nef").to_srgb, torch.eye(3), atol=0.1)
    actual, expected = (
        average_patches(develop_with_kanpnp("a.nef")),
        average_patches(develop_with_libraw("a.nef", as_shot=False)),
    )
    assert (actual * expected.mean() / actual.mean() - expected).abs().max() < 0.02


def test_demosaic_converts_raw_directory_to_16_bit_png(working_directory):
    write_dng("A.DNG", make_chart())
    assert main(["demosaic", ".", "out", "--prior=none"]) == 0
    assert (working_directory / "out/A.png").read_bytes()[24] == 16


def test_demosaic_reports_unsupported_raw_in_one_line(working_directory, capsys, monkeypatch):
    write_dng("valid.dng", make_chart())
    write_dng("fuji.dng", make_chart(), X_TRANS)
    write_dng("quad.dng", make_chart(), "RRGGRRGGGGBBGGBB")
    dng = [("DNGVersion", "B", 4, (1, 4, 0, 0)), ("Make", "s", 0, "Simulated")]
    for name, shape in (("mono.dng", (48, 48)), ("linear.dng", (48, 48, 3))):
        samples, layout = np.ones(shape, "u2"), "contig" if len(shape) == 3 else None
        tifffile.imwrite(
            name, samples, photometric="linear_raw", planarconfig=layout, extratags=dng
        )
    (working_directory / "truncated.dng").write_bytes(
        (working_directory / "valid.dng").read_bytes()[:3000]
    )
    (working_directory / "empty.dng").touch()

    def capture_error(command):
        assert main([*command.split(), "out.png"]) == 1
        assert not (working_directory / "out.png").exists()
        (line,) = capsys.readouterr().err.splitlines()
        return line

    for name in ("fuji", "quad", "mono", "linear"):
        assert f"{name}.dng is not a Bayer mosaic" in capture_error(f"demosaic {name}.dng")
    (working_directory / "other.dng").write_bytes(bytes(100_000))
    assert "other.dng is not in a RAW format" in capture_error("demosaic other.dng")
    for name in ("truncated", "empty"):
        assert f"{name}.dng is damaged" in capture_error(f"demosaic {name}.dng")
    assert "missing.dng" in capture_error("demosaic missing.dng")
    assert "kanpnp demosaic" in capture_error("upscale valid.dng")
    monkeypatch.setitem(sys.modules, "rawpy", None)
    assert "pip install rawpy" in capture_error("demosaic valid.dng")


def test_read_raw_finds_colour_matrix_that_rawpy_does_not_expose(monkeypatch):
    write_dng("a.dng", make_chart())
    with rawpy.imread("a.dng") as raw:
        expected = torch.from_numpy(raw.color_matrix[:, :3])

    class RawWithoutMatrices(rawpy.RawPy):  # as for the Kodak DC50
        color_matrix, rgb_xyz_matrix = np.zeros((3, 4)), np.zeros((4, 3))

    monkeypatch.setattr(rawpy, "RawPy", RawWithoutMatrices)
    with rawpy.imread("a.dng") as raw:
        assert not raw.color_matrix.any()
    torch.testing.assert_close(read_raw("a.dng").to_srgb, expected, atol=1e-3, rtol=0)


def encode_opcode(opcode, *parameters):
    header = struct.pack(">5I", 1, opcode, 0x01030000, 0, 4 * len(parameters))
    data = header + struct.pack(f">{len(parameters)}I", *parameters)
    return [("OpcodeList1", 7, len(data), data)]


@pytest.mark.parametrize(
    ("count", "has_column", "tags"),
    [
        (0, False, []),
        (BLACK_LEVELS[0], False, []),
        (9999, True, encode_opcode(4, 9999, 0)),
        (9000, True, encode_opcode(5, 0, 2, 1, 33, 33, 10, 55, 50, 12, 60, 13)),
    ],
    ids=["zero", "black", "FixBadPixelsConstant", "FixBadPixelsList"],
)
def test_demosaic_fills_dead_pixels(count, has_column, tags):
    scene = 0.3 + 0.7 * make_chart()
    active_area = [("ActiveArea", "H", 4, (2, 4, 66, 88))]
    write_dng("intact.dng", scene, extra_tags=active_area)
    indices = [(33, 33), (10, 55), *[np.s_[50:60, 12]] * has_column]
    defects = [(index, count) for index in indices]
    write_dng("dead.dng", scene, defects=defects, extra_tags=tags + active_area)
    difference = develop_with_kanpnp("dead.dng") - develop_with_kanpnp("intact.dng")
    assert difference.abs().max() < 2 / 255


@pytest.mark.parametrize("orientation", [1, 6])
def test_demosaic_applies_default_crop(orientation, photo):
    tags = [("ActiveArea", "H", 4, (2, 4, 64, 80))]
    write_dng("whole.dng", photo[..., :64, :80], extra_tags=tags)
    tags += [("DefaultCropOrigin", "H", 2, (5, 8)), ("DefaultCropSize", "2I", 2, (61, 1, 100, 2))]
    write_dng("crop.dng", photo[..., :64, :80], orientation=orientation, extra_tags=tags)
    expected = develop_with_kanpnp("whole.dng")[..., 8:58, 5:66]
    expected = expected if orientation == 1 else expected.rot90(-1, (2, 3))
    actual = develop_with_kanpnp("crop.dng")
    assert actual.shape == expected.shape
    assert kp.psnr(actual * expected.mean() / actual.mean(), expected) > 35
