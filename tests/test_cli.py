import os
import re
import shutil
import signal
import subprocess
import sys
import time
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from PIL import Image
from skimage.registration import phase_cross_correlation

import kanpnp as kp
from kanpnp.cli import file_pipeline
from kanpnp.cli.main import main
from kanpnp.io.reading import read_image_data
from kanpnp.settings import EFFORTS

pytestmark = pytest.mark.usefixtures("minimal_effort")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch, photo):
    monkeypatch.chdir(tmp_path)
    kp.save_image(photo[..., :40, :48], "colour.png")
    kp.save_image(kp.BlurMosaic(pattern="BGGR").A(photo[..., :40, :48]), "mosaic.png")
    return tmp_path


@pytest.mark.parametrize(
    ("command", "op"),
    [
        ("upscale colour.png out.png --scale 3", kp.SuperResolution(3)),
        ("deblur colour.png out.png --kernel gaussian:0.8", kp.Blur(kp.gaussian_kernel(0.8))),
        ("denoise colour.png out.png", kp.Denoising()),
        ("demosaic mosaic.png out.png --pattern bggr", kp.BlurMosaic(pattern="BGGR")),
    ],
)
def test_command_output_matches_restore(command, op):
    assert main([*command.split(), "--seed", "4", "--noise", "0.01"]) == 0
    expected = kp.restore(kp.load_image(command.split()[1]), op, seed=4, noise=0.01).image
    assert (kp.load_image("out.png") - expected).abs().max() < 0.51 / 255


@pytest.mark.parametrize("scale", [2, 3, 4])
@pytest.mark.parametrize("kernel", ["gaussian", "even.npy", "off_centre.npy"])
def test_upscale_with_kernel_is_aligned_with_input(scale, kernel):
    ground_truth, sigma = kp.sample_image()[..., :192, :192], 0.4 * scale
    np.save("even.npy", np.ones((scale, scale)))
    np.save("off_centre.npy", np.pad(kp.gaussian_kernel(sigma), ((4, 0), (0, 2))))
    kernel = f"gaussian:{sigma}" if kernel == "gaussian" else kernel
    op = kp.SuperResolution(scale)
    kp.save_image(op.A(ground_truth), "small.png")
    command = f"upscale small.png large.png --scale {scale} --kernel {kernel} --prior none"
    assert main(command.split()) == 0
    large = kp.load_image("large.png")
    shift, _, _ = phase_cross_correlation(
        ground_truth[0, 1].numpy(), large[0, 1].numpy(), upsample_factor=50, normalization=None
    )
    assert np.abs(shift).max() < 0.1
    assert kp.psnr(large, ground_truth) > kp.psnr(
        op.interpolate(op.A(ground_truth)).clamp(0, 1), ground_truth
    )


def test_deblur_prints_findings(capsys):
    kp.save_image(kp.sample_image() + 0.05 * torch.randn(1, 3, 256, 256), "noisy.png")
    assert main(["deblur", "noisy.png", "out.png", "--kernel=gaussian:2", "--prior=none"]) == 0
    _, noise, kernel, hint, _ = capsys.readouterr().out.splitlines()
    assert noise.startswith(("Found white noise of 0.04", "Found white noise of 0.05"))
    assert "does not fit" in kernel
    assert "--noise" in hint


def test_demosaic_accepts_three_channel_mosaic():
    y = kp.load_image("mosaic.png")
    kp.save_image(y.expand(1, 3, -1, -1), "equal.png")
    kp.save_image(y * kp.BlurMosaic(pattern="BGGR").masks(y), "sparse.png")
    for name in ("mosaic", "equal", "sparse"):
        assert main(["demosaic", f"{name}.png", f"{name}.tif", "--pattern", "BGGR"]) == 0
        assert torch.equal(kp.load_image(f"{name}.tif"), kp.load_image("mosaic.tif"))


def test_upscale_preserves_bit_depth_channels_and_alpha():
    Image.fromarray(np.full((6, 6), 1234, np.uint16)).save("16bit.png")
    Image.new("LA", (6, 6), (200, 51)).save("alpha.png")
    for name in ("16bit", "alpha"):
        assert main(["upscale", f"{name}.png", f"{name}2.png"]) == 0
    assert np.array_equal(Image.open("16bit2.png"), np.full((12, 12), 1234))
    assert np.array_equal(Image.open("alpha2.png"), np.full((12, 12, 2), (200, 51)))
    assert main(["upscale", "alpha.png", "alpha.jpg"]) == 0
    assert read_image_data("alpha.jpg").pixels.mean() == pytest.approx(244 / 255, abs=0.01)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("upscale missing.png out.png", "missing.png"),
        ("upscale colour.png colour.png", "colour.png exists"),
        ("upscale colour.png missing/out.png", "cannot write missing"),
        ("upscale colour.png out.gif", "out.gif must end in"),
        ("upscale colour.png out.png --scale 9", "scale"),
        ("upscale colour.png out.png --effort max", "effort"),
        ("upscale colour.png out.png --device tpu", "device"),
        ("deblur colour.png out.png --kernel gaussian:wide", "kernel gaussian:wide"),
        ("deblur colour.png out.png --kernel gaussian:1e308", "kernel gaussian:1e308"),
        ("deblur colour.png out.png --kernel 1.6", "gaussian:SIGMA"),
        ("demosaic colour.png out.png", "full colour"),
        ("upscale colour.png mosaic.png out.png", "require an output directory"),
        ("upscale colour.png colour.png mosaic.png --overwrite", "require an output directory"),
        ("upscale colour.png . --overwrite", "colour.png is an input"),
    ],
)
def test_main_prints_one_line_and_changes_no_file_on_user_error(
    command, message, capsys, working_directory
):
    before = {path: path.read_bytes() for path in working_directory.iterdir()}
    assert main(command.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert {path: path.read_bytes() for path in working_directory.iterdir()} == before


def list_file_names(directory):
    return sorted(path.name for path in directory.iterdir())


def test_batch_continues_after_invalid_file(working_directory, capsys):
    (working_directory / "a phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic" + bytes(40))
    for name in ("broken.png", "notes.txt", "._colour.png"):
        (working_directory / name).write_text("no image")
    Image.new("L", (4, 4)).save("flat.jfif")
    Image.new("L", (4, 4)).save("icon.gif")
    assert main(["upscale", ".", "new/out", "--prior=none"]) == 1
    assert list_file_names(working_directory / "new/out") == [
        "colour.png",
        "flat.png",
        "mosaic.png",
    ]
    output = capsys.readouterr()
    assert output.out.splitlines()[0].endswith("no image suffix: notes.txt")
    heic, broken, gif, total = output.err.splitlines()
    assert "a phone.HEIC is HEIC, which is not supported" in heic
    assert "broken.png is not a PNG" in broken
    assert "icon.gif is GIF, which is not supported" in gif
    assert "3 of 6 files failed" in total


@pytest.mark.parametrize(
    "exhaust_memory",
    [
        lambda: torch.empty(2**60, dtype=torch.uint8),
        lambda: np.empty(2**60, np.uint8),
        lambda: bytearray(2**60),
        Mock(side_effect=torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")),
        Mock(side_effect=RuntimeError("cuFFT error: CUFFT_ALLOC_FAILED")),
    ],
)
def test_batch_continues_after_out_of_memory_error(
    exhaust_memory, working_directory, capsys, monkeypatch
):
    def fake_restore(y, op, **options):
        return exhaust_memory() if y.shape[1] == 3 else kp.restore(y, op, **options)

    monkeypatch.setattr(file_pipeline, "restore", fake_restore)
    assert main(["upscale", "colour.png", "mosaic.png", "out", "--prior=none"]) == 1
    assert list_file_names(working_directory / "out") == ["mosaic.png"]
    assert "colour.png: out of memory" in capsys.readouterr().err
    assert main(["upscale", "colour.png", "single.png"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "out of memory" in line


def test_check_gpu_fails_without_gpu(capsys, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert main(["check-gpu"]) == 1
    assert "no GPU" in capsys.readouterr().err


def test_batch_writes_to_output_directory(working_directory):
    assert main(["upscale", "colour.png", "mosaic.png", "both", "--prior=none"]) == 0
    assert main(["upscale", "colour.png", "--prior=none", "one/"]) == 0
    assert list_file_names(working_directory / "both") == ["colour.png", "mosaic.png"]
    assert (working_directory / "one/colour.png").read_bytes() == (
        working_directory / "both/colour.png"
    ).read_bytes()


def test_batch_rejects_output_name_collision(working_directory, capsys):
    (working_directory / "other").mkdir()
    shutil.copy("mosaic.png", "other/COLOUR.png")
    assert main(["upscale", "colour.png", "other", "out", "--prior=none", "--overwrite"]) == 1
    assert "have the same output" in capsys.readouterr().err
    assert list_file_names(working_directory / "out") == ["colour.png"]
    assert Image.open("out/colour.png").mode == "RGB"


def test_overwrite_replaces_input_file():
    assert main(["upscale", "colour.png", "colour.png", "--prior=none", "--overwrite"]) == 0
    assert Image.open("colour.png").size == (96, 80)


@pytest.mark.skipif(sys.platform != "linux", reason="requires non-UTF-8 file names")
def test_main_escapes_unprintable_file_names(working_directory, capsys):
    name = os.fsdecode(b"caf\xe9\n\x1b[2J[Q=1].png")
    os.rename("colour.png", name)
    assert main(["upscale", name, "out/", "--prior=none"]) == 0
    assert list_file_names(working_directory / "out") == [name]
    assert capsys.readouterr().out.startswith(r"out/caf\udce9\n\x1b[2J[Q=1].png: 96 x 80")


# Runs the command with a random result, whose encoding lasts long enough to receive a signal.
SLOW_WRITE_SCRIPT = """
import signal, sys, torch, kanpnp
from dataclasses import replace
from kanpnp.cli import main, file_pipeline
signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs start with it ignored
signal.signal(signal.SIGHUP, signal.SIG_DFL)
result = kanpnp.restore(torch.rand(1, 3, 4, 4), kanpnp.Denoising(), prior="none", noise=0)
file_pipeline.restore = lambda *_, **__: replace(result, image=torch.rand(1, 3, 4000, 4000))
sys.exit(main.main(["upscale", "colour.png", "mosaic.png", "out"]))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize(
    ("name", "status", "message"),
    [("SIGINT", 130, "kanpnp: interrupted\n"), ("SIGTERM", 143, ""), ("SIGHUP", 129, "")],
)
def test_signal_during_write_exits_and_leaves_no_file(working_directory, name, status, message):
    command = [sys.executable, "-c", SLOW_WRITE_SCRIPT]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as child:
        while child.poll() is None and not is_write_started(working_directory / "out"):
            time.sleep(0.01)
        child.send_signal(signal.Signals[name])
        assert child.stderr.read() == message
    assert child.returncode == status
    assert list_file_names(working_directory / "out") == []


def is_write_started(directory):
    try:
        return any(path.stat().st_size for path in directory.glob(".*/*.png"))
    except FileNotFoundError:  # check_destination creates and removes a temporary file too
        return False


@pytest.mark.slow
def test_demo_wiener_baseline_exceeds_bicubic(capsys):
    assert main(["demo", "comparison.png"]) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines() if "dB" in line]
    bicubic, wiener, _ = (float(tokens[-2]) for tokens in lines)
    assert wiener > bicubic
    torch.testing.assert_close(kp.load_image("comparison.png")[..., -256:], kp.sample_image())


def test_help_lists_choices_without_importing_torch():
    command = [sys.executable, "-X", "importtime", "-m", "kanpnp", "upscale", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    tokens = set(re.findall(r"\w+", process.stdout))
    assert {*EFFORTS, "kan", "certified", "paper", "none"} <= tokens
    assert "torch" not in process.stderr
