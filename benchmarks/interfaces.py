"""Run time and peak memory by output size: python benchmarks/interfaces.py 0.25 2.5"""

import argparse
import os
import subprocess
import sys
import time
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import skimage.data
import torch
from PIL import Image

import kanpnp as kp
from kanpnp.operators.base import HasAdjoint
from kanpnp.operators.convolution import Convolution
from kanpnp.utils.padding import pad_symmetric

KERNEL = "gaussian:1.2"
BLUR = kp.Blur(kp.load_kernel(KERNEL))
# Each command's arguments, and the forward operator that generates its input.
COMMANDS = {
    "upscale": (["upscale"], kp.SuperResolution(2)),
    "deblur": (["deblur", "--kernel", KERNEL], BLUR),
    "blind": (["deblur"], BLUR),
    "demosaic": (["demosaic"], kp.BlurMosaic()),
    "inpaint": (["inpaint", "--mask"], kp.Denoising()),
}


def simulate_observation(op: Convolution, megapixels: float, greyscale: bool) -> Image.Image:
    """Degrade a sample image with `op` and noise, and tile it to a 4:3 aspect ratio.

    Args:
        op: The forward operator.
        megapixels: The size of the restored image, which is `op.scale` times larger per axis.
        greyscale: Average the colour channels, unless `op` has a mosaic.

    Returns:
        The 8-bit observation.
    """
    image = torch.from_numpy(skimage.data.coffee()).permute(2, 0, 1)[None] / 255
    image = image.mean(1, keepdim=True) if greyscale and op.mosaic is None else image
    y = op.A(pad_symmetric(image, 0, 400, 0, 600))
    y += 0.01 * torch.randn(y.shape, generator=torch.Generator().manual_seed(0))
    pixels = (255 * y[0].clamp(0, 1)).round().byte().permute(1, 2, 0).numpy()
    height, width = (round((megapixels * 1e6 / 12) ** 0.5 * n / op.scale) for n in (3, 4))
    tiled = np.pad(pixels, [(0, height), (0, width), (0, 0)], mode="wrap")
    return Image.fromarray(tiled[:height, :width].squeeze())


def measure_command(arguments: list[str]) -> str:
    """Run `kanpnp *arguments`, and format its wall time (with start-up and I/O) and peak RSS."""
    start_time = time.perf_counter()
    command = [sys.executable, "-m", "kanpnp", *arguments]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        raise SystemExit(f"kanpnp {arguments} exited with {os.waitstatus_to_exitcode(status)}")
    return f"{time.perf_counter() - start_time:.1f} s, {usage.ru_maxrss / 2**20:.1f} GB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("megapixels", nargs="+", type=float)
    parser.add_argument("--effort", default="fast")
    parser.add_argument("--commands", nargs="+", default=list(COMMANDS), choices=list(COMMANDS))
    parser.add_argument("--priors", nargs="+", default=["kan"])
    parser.add_argument("--grey", action="store_true")
    parser.add_argument("--python", action="store_true", help="time kp.restore instead of the CLI")
    args = parser.parse_args()
    with TemporaryDirectory() as directory:
        input_path, output_path, mask_path = (
            str(Path(directory, f"{name}.png")) for name in ("in", "out", "mask")
        )
        for megapixels, command, prior in product(args.megapixels, args.commands, args.priors):
            arguments, op = COMMANDS[command]
            image = simulate_observation(op, megapixels, args.grey)
            image.save(input_path, compress_level=1)
            # 3 of every 50 columns are missing.
            mask = np.tile(np.arange(image.width) % 50 > 2, (image.height, 1))
            Image.fromarray(mask).save(mask_path)
            if args.python:
                ops: dict[str, HasAdjoint] = {"blind": kp.Blur(), "inpaint": kp.Inpainting(mask)}
                y, start_time = kp.load_image(input_path), time.perf_counter()
                kp.restore(y, ops.get(command, op), prior=prior, effort=args.effort)
                summary = f"{time.perf_counter() - start_time:.1f} s"
            else:
                options = ["--overwrite", "--effort", args.effort, "--prior", prior]
                arguments = [*arguments, mask_path] if command == "inpaint" else arguments
                summary = measure_command([*arguments, *options, input_path, output_path])
            print(f"{command:9}{prior:10}{megapixels:6} MP: {summary}", flush=True)


if __name__ == "__main__":
    main()
