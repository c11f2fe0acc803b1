"""Randomised robustness test: python benchmarks/sweep.py [--cases 300] [--seed 0] [--pool basic]

Each case samples an image, an operator, a noise model and a model mismatch. The exit status is 1
if any restoration has a lower PSNR than its input, beyond a tolerance.
"""

import argparse
import random
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import skimage.data
import torch
from sklearn.datasets import load_sample_image
from torch import Tensor

import kanpnp as kp
from kanpnp.operators.convolution import Convolution
from kanpnp.operators.kernels import rescale_kernel
from kanpnp.simulation.cameras import add_camera_noise, compress_jpeg, quantise_8bit
from kanpnp.simulation.images import render_image
from kanpnp.utils.filters import downsample, resize

LATENT_SIZE = 192  # height and width of the latent image
MARGIN = 12  # pixels of the latent image outside the field of view, on each edge
TOLERANCE_DB = 0.1  # the largest accepted PSNR loss relative to the input
IMAGE_NAMES = (
    "astronaut",
    "brick",
    "camera",
    "chelsea",
    "coffee",
    "coins",
    "gravel",
    "rocket",
    "immunohistochemistry",
    "stereo_motorcycle",
    "china.jpg",
    "flower.jpg",
)
OTHER_IMAGE_NAMES = ("cell", "clock", "colorwheel", "grass", "hubble_deep_field", "moon", "retina")
FIRST_UNSEEN_SEED = 10**7  # of procedural images that the estimators did not train on


@cache
def load_sample(name: str) -> Tensor:
    """Return the sample `name` as 1 x C x H x W, downsampled by 1.5 to suppress its own noise."""
    array = load_sample_image(name) if "." in name else getattr(skimage.data, name)()
    array = np.atleast_3d(array[0] if isinstance(array, tuple) else array)
    image = torch.tensor(array).permute(2, 0, 1)[None] / 255
    return downsample(image, 1.5).clamp(0, 1)


def make_shake_kernel(size: int = 13) -> Tensor:
    """Return the size x size PSF of a curved, accelerating camera trajectory."""
    t = torch.linspace(0, 1, 400) ** 1.7
    trajectory = torch.stack([size * 0.75 * t, size * 0.3 * torch.sin(4.5 * t)])
    row_weights, column_weights = (
        1 - (p - p.mean() + size // 2 - torch.arange(size)[:, None]).abs() for p in trajectory
    )
    kernel = row_weights.relu() @ column_weights.relu().T
    return kernel / kernel.sum()


def sample_correlated_noise(y: Tensor, factor: float) -> Tensor:
    """Return unit white Gaussian noise, upsampled by `factor` to the shape of `y`."""
    downsampled = downsample(y, factor)
    return resize(torch.randn_like(downsampled), y.shape[-2:])


def apply_poisson_noise(y: Tensor, peak_count: float) -> Tensor:
    """Return `y` with the shot noise of `peak_count` photons at y = 1, clipped to [0, 1]."""
    return (torch.poisson(peak_count * y.clamp(min=0)) / peak_count).clamp(0, 1)


def make_generator() -> np.random.Generator:
    """Return a NumPy generator that torch's global one seeds."""
    return np.random.default_rng(int(torch.randint(2**31, ())))


OPERATORS: dict[str, Convolution] = {
    "denoise": kp.Denoising(),
    "2x": kp.SuperResolution(2),
    "3x": kp.SuperResolution(3),
    "gaussian": kp.Blur(kp.gaussian_kernel(1.6)),
    "linear motion": kp.Blur(torch.ones(1, 9) / 9),
    "shake": kp.Blur(make_shake_kernel()),
    "mosaic": kp.BlurMosaic(),
    "blurred mosaic": kp.BlurMosaic(kp.gaussian_kernel(1.2)),
}
NOISE_MODELS: dict[str, Callable[[Tensor], Tensor]] = {
    "Gaussian 0.008": lambda y: quantise_8bit(y + 0.008 * torch.randn_like(y)),
    "Gaussian 0.05": lambda y: quantise_8bit(y + 0.05 * torch.randn_like(y)),
    "Poisson": lambda y: apply_poisson_noise(y, 500),
    "correlated": lambda y: quantise_8bit(y + 0.03 * sample_correlated_noise(y, 1.5)),
    "JPEG 60": lambda y: compress_jpeg(y, 60),
    "JPEG 90": lambda y: compress_jpeg(y + 0.005 * torch.randn_like(y), 90),
    "camera": lambda y: quantise_8bit(add_camera_noise(make_generator(), y)),
    "camera JPEG": lambda y: compress_jpeg(add_camera_noise(make_generator(), y, True), 95),
}
MISMATCHES = ("none", "none", "flipped kernel", "oversized kernel", "no blur", "saturation")


class Case(NamedTuple):
    """An observation and its ground truth."""

    label: str
    y: Tensor
    op: Convolution  # the assumed operator, which may differ from the one that generated y
    truth: Tensor

    def compute_psnr_gain(self, **options: Any) -> float:
        """Return the dB that `restore(**options)` gains over the better of y and interpolation."""
        baselines = [self.op.interpolate(self.y)] + [self.y] * (self.y.shape == self.truth.shape)
        restored = kp.restore(self.y, self.op, **options).image
        return kp.psnr(restored, self.truth) - max(kp.psnr(x, self.truth) for x in baselines)


class Pool(NamedTuple):
    """What `draw` chooses from, by position: any change here changes the case of every seed."""

    images: tuple[str, ...]
    tasks: tuple[str, ...]
    noise_models: tuple[str, ...]


BASIC_TASKS = (*OPERATORS, "gaussian", "shake")
POOLS = {
    "basic": Pool(IMAGE_NAMES, BASIC_TASKS, tuple(NOISE_MODELS)[:6]),
    "extended": Pool(
        (*OTHER_IMAGE_NAMES, *["procedural"] * len(OTHER_IMAGE_NAMES)),
        (*BASIC_TASKS, "denoise", "blind gaussian", "blind shake"),
        tuple(NOISE_MODELS),
    ),
}


def draw(seed: int, pool: str = "basic") -> Case:
    """Return the random case that `seed` determines."""
    rng, (images, tasks, noise_models) = random.Random(seed), POOLS[pool]
    name, task = rng.choice(images), rng.choice(tasks)
    op = assumed_op = OPERATORS[task.removeprefix("blind ")]
    # A mosaic is raw sensor data, so only the three spatially independent noise models apply.
    noise = rng.choice(noise_models[: None if op.mosaic is None else 3])
    mismatch = rng.choice(MISMATCHES) if op.scale == 1 and op.is_ill_conditioned else "none"
    if name == "procedural":
        image = render_image(np.random.default_rng(FIRST_UNSEEN_SEED + seed), 256)
    else:
        image = load_sample(name)
    top, left = (rng.randrange(size - LATENT_SIZE) for size in image.shape[-2:])
    latent = image[..., top : top + LATENT_SIZE, left : left + LATENT_SIZE]
    latent = latent if op.mosaic is None else latent.expand(1, 3, -1, -1)
    match mismatch:
        case "flipped kernel":
            assumed_op = op.with_kernel(op.kernel.flip(0, 1))
        case "oversized kernel":
            assumed_op = op.with_kernel(rescale_kernel(op.kernel, 1.5))
        case "no blur":
            op = op.with_kernel([[1.0]])
        case "saturation":
            latent = 1.4 * latent
    crop = slice(MARGIN // op.scale, -(MARGIN // op.scale))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        y = NOISE_MODELS[noise](op.A(latent)[..., crop, crop])
    truth = latent[..., MARGIN:-MARGIN, MARGIN:-MARGIN]
    label = f"{seed}: {name}, {task}, {noise} noise, mismatch: {mismatch}"
    return Case(label, y, kp.Blur() if task.startswith("blind") else assumed_op, truth)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0, help="seed of the first case")
    parser.add_argument("--pool", default="extended", choices=POOLS)
    parser.add_argument("--prior", default="kan")
    parser.add_argument("--effort", default="normal")
    args = parser.parse_args()
    gains = []
    for seed in range(args.seed, args.seed + args.cases):
        case = draw(seed, args.pool)
        gains.append(case.compute_psnr_gain(prior=args.prior, effort=args.effort))
        print(f"{gains[-1]:+6.2f} dB  {case.label}", flush=True)
    failure_count = sum(gain < -TOLERANCE_DB for gain in gains)
    print(f"{failure_count} of {len(gains)} cases are more than {TOLERANCE_DB} dB below the input.")
    print(f"PSNR gain: minimum {min(gains):+.2f} dB, median {np.median(gains):+.2f} dB.")
    raise SystemExit(failure_count > 0)


if __name__ == "__main__":
    main()
