"""Nine simulated degradations and their metrics. docs/results.md describes them."""

import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

import kanpnp as kp
from kanpnp.operators.base import HasAdjoint
from kanpnp.operators.convolution import Convolution

MARGIN = 16  # pixels of the latent image outside the field of view, on each edge


@dataclass(frozen=True)
class Trial:
    """One observation, the arguments that `restore` receives with it, and its PSNR function."""

    y: Tensor
    op: Convolution | HasAdjoint
    metric: Callable[[Tensor], float]
    noise: float | None = None

    def run_restore(self, **options: Any) -> tuple[kp.Result, float, float]:
        """Call `restore` with `options`, and return its result, PSNR and wall time in seconds."""
        start_time = time.perf_counter()
        result = kp.restore(self.y.contiguous(), self.op, noise=self.noise, **options)
        seconds = time.perf_counter() - start_time
        return result, self.metric(result.image), seconds


@dataclass(frozen=True)
class Task:
    """A degradation. With periodic boundaries it is exact; otherwise noisy and 8-bit."""

    op: Convolution
    noise: float = 0.0  # standard deviation
    bicubic: bool = False  # downsample with an external bicubic resizer instead of `op.A`

    @property
    def is_periodic(self) -> bool:
        return self.op.boundary == "periodic"

    def simulate_observation(self, path: Path) -> tuple[Tensor, Tensor]:
        """Return the observation of the image at `path`, and its 1 x 3 x H x W ground truth."""
        truth = kp.load_image(path).expand(1, 3, -1, -1)
        multiple = self.op.scale if self.bicubic else 8
        height, width = (size // multiple * multiple for size in truth.shape[-2:])
        truth = truth[..., :height, :width]
        y = self._downsample_bicubic(truth, path) if self.bicubic else self.op.A(truth.double())
        if self.is_periodic:
            return y.float(), truth
        rng = np.random.default_rng(zlib.crc32(path.stem.encode()))
        noise = torch.from_numpy(rng.normal(size=(*y.shape[2:], y.shape[1]))).permute(2, 0, 1)
        y = ((y + self.noise * noise).clamp(0, 1) * 255).round().float() / 255
        crop = slice(None) if self.bicubic else slice(MARGIN, -MARGIN)
        return y[..., crop, crop], truth[..., crop, crop]

    def _downsample_bicubic(self, truth: Tensor, path: Path) -> Tensor:
        """Load the data set's own low-resolution file if it exists, or resize with Pillow."""
        published_path = path.parent / f"x{self.op.scale}" / path.name
        if published_path.exists():
            return kp.load_image(published_path)
        image = Image.fromarray((truth[0].permute(1, 2, 0) * 255).round().byte().numpy())
        size = image.width // self.op.scale, image.height // self.op.scale
        downsampled = np.array(image.resize(size, Image.Resampling.BICUBIC))
        return torch.from_numpy(downsampled).permute(2, 0, 1)[None] / 255

    def make_trial(self, path: Path) -> Trial:
        """Return this task's trial for the image at `path`."""
        y, truth = self.simulate_observation(path)
        luma = self.bicubic and self.noise == 0  # the super-resolution literature's convention
        metric = partial(kp.psnr, truth=truth, luma=luma, border=luma * self.op.scale)
        return Trial(y, self.op, metric, 0 if self.is_periodic else None)


def make_simulated_tasks(shake_kernel: Tensor) -> dict[str, Task]:
    """Return the nine tasks by name. `shake_kernel` is the 2-D PSF of "photo-deblur"."""
    sr_kernel, joint_kernel = kp.gaussian_kernel(3, size=5), kp.gaussian_kernel(5, size=15)
    return {
        **{f"bicubic-x{s}": Task(kp.SuperResolution(s), bicubic=True) for s in (2, 4)},
        **{f"paper-x{s}": Task(kp.SuperResolution(s, sr_kernel, "periodic")) for s in (2, 4, 8)},
        "paper-joint": Task(kp.BlurMosaic(joint_kernel, boundary="periodic")),
        "photo-x2": Task(kp.SuperResolution(2), noise=0.02, bicubic=True),
        "photo-deblur": Task(kp.Blur(shake_kernel), noise=0.01),
        "photo-joint": Task(kp.BlurMosaic(kp.gaussian_kernel(1, size=7)), noise=0.01),
    }
