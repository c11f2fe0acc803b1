"""Tasks on public data sets, with real or simulated degradations. See docs/results.md."""

import io
import zlib
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from scipy import ndimage
from tasks import MARGIN, Trial
from torch import Tensor

import kanpnp as kp


def make_camera_noise_trial(path: Path) -> Trial:
    """Denoise the real photograph at `path`. The ground truth is the mean of many frames."""
    truth = kp.load_image(path.with_name(path.name.replace("_real", "_mean")))
    return Trial(kp.load_image(path), kp.Denoising(), partial(kp.psnr, truth=truth))


def make_white_noise_trial(path: Path) -> Trial:
    """Add unclipped white Gaussian noise of known sigma 25/255 to the image at `path`."""
    truth, sigma = kp.load_image(path), 25 / 255
    y = _apply_random_transform(truth, path, lambda rng, x: rng.normal(x, sigma))
    return Trial(y, kp.Denoising(), partial(kp.psnr, truth=truth), sigma)


def make_poisson_deblur_trial(path: Path) -> Trial:
    """Blur the image at `path`, and apply Poisson noise with 400 photons at the white level."""
    op, latent = kp.Blur(kp.gaussian_kernel(1.6, size=11)), 0.8 * kp.load_image(path)
    blurred = _crop_margin(op.A(latent)).relu()
    y = _apply_random_transform(blurred, path, lambda rng, x: rng.poisson(400 * x) / 400)
    return Trial(y.clamp(0, 1), op, partial(kp.psnr, truth=_crop_margin(latent)))


def make_jpeg_deblur_trial(path: Path) -> Trial:
    """Blur the image at `path`, add noise of sigma 0.005, and compress at JPEG quality 85."""

    def compress_with_noise(rng: np.random.Generator, x: np.ndarray) -> np.ndarray:
        pixels, buffer = (255 * rng.normal(x, 0.005)).round().clip(0, 255), io.BytesIO()
        Image.fromarray(pixels.astype(np.uint8)).save(buffer, "JPEG", quality=85)
        return np.asarray(Image.open(buffer)) / 255

    op, latent = kp.Blur(kp.gaussian_kernel(2, size=15)), kp.load_image(path)
    y = _apply_random_transform(_crop_margin(op.A(latent)), path, compress_with_noise)
    return Trial(y, op, partial(kp.psnr, truth=_crop_margin(latent)))


def make_camera_shake_trial(path: Path, blind: bool) -> Trial:
    """Deblur the real photograph at `path`, with its measured kernel unless `blind`."""
    stem = str(path).removesuffix("_blurred.png")
    op = kp.Blur(None if blind else np.load(f"{stem}_kernel.npy"))
    metric = partial(_compute_aligned_psnr, truth=kp.load_image(f"{stem}_sharp.png"))
    return Trial(kp.load_image(path), op, metric)


def make_demosaicing_trial(path: Path) -> Trial:
    """Sample the image at `path` on a Bayer pattern, without blur or noise."""
    op, truth = kp.BlurMosaic(), kp.load_image(path)
    return Trial(op.A(truth), op, partial(kp.psnr, truth=truth))


def make_inpainting_trial(path: Path) -> Trial:
    """Observe a random 30% of the pixels of the image at `path`."""
    truth = kp.load_image(path)
    uniform = _apply_random_transform(truth[:, :1], path, lambda rng, x: rng.random(x.shape))
    op = kp.Inpainting(uniform < 0.3)
    return Trial(op.A(truth), op, partial(kp.psnr, truth=truth))


# Each task's glob pattern and trial factory.
DATASET_TASKS: dict[str, tuple[str, Callable[[Path], Trial]]] = {
    "camera-noise": ("nam/*_real.*", make_camera_noise_trial),
    "white-noise": ("set12/*.png", make_white_noise_trial),
    "photon-deblur": ("set5/*.png", make_poisson_deblur_trial),
    "jpeg-deblur": ("set5/*.png", make_jpeg_deblur_trial),
    "shake-known": ("levin/*_blurred.png", partial(make_camera_shake_trial, blind=False)),
    "shake-blind": ("levin/*_blurred.png", partial(make_camera_shake_trial, blind=True)),
    "demosaic": ("mcmaster/*.png", make_demosaicing_trial),
    "inpaint": ("set5/*.png", make_inpainting_trial),
}
PUBLISHED_PSNR = {
    "white-noise": "BM3D 29.97, WNNM 30.28, FFDNet 30.43, DRUNet 30.94",
    "shake-known": "Levin 32.73",
    "shake-blind": "Pan 31.73, Wen 32.44",
    "demosaic": "DeepJoint 39.14, DPIR 39.39",
}


def _crop_margin(image: Tensor) -> Tensor:
    return image[..., MARGIN:-MARGIN, MARGIN:-MARGIN]


def _apply_random_transform(
    image: Tensor, path: Path, transform: Callable[[np.random.Generator, np.ndarray], np.ndarray]
) -> Tensor:
    """Apply `transform` to `image` as an H x W x C array, with a generator seeded by path.stem."""
    rng = np.random.default_rng(zlib.crc32(path.stem.encode()))
    transformed = transform(rng, image[0].permute(1, 2, 0).double().numpy())
    return torch.from_numpy(transformed).permute(2, 0, 1)[None].float().contiguous()


def _compute_aligned_psnr(image: Tensor, truth: Tensor) -> float:
    """Maximise PSNR over subpixel translations, as Levin et al. do: the pair is not registered."""

    def compute_psnr(shift: np.ndarray) -> float:
        shifted = ndimage.shift(image.numpy()[0, 0], shift, order=1)
        return kp.psnr(torch.from_numpy(shifted)[None, None], truth, border=15)

    best_shift = np.zeros(2)
    for offsets in (np.arange(-10, 11), np.arange(-4, 5) / 4):
        best_shift = max(best_shift + np.array([*product(offsets, offsets)]), key=compute_psnr)
    return compute_psnr(best_shift)
