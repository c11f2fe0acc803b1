"""CT and MRI reconstruction versus oracle-tuned TV: python benchmarks/instruments.py

Each operator defines only A and A_adjoint, and `restore` receives no other information.
"""

import argparse
import time
import warnings

import skimage.data
import torch
from skimage.util import img_as_float32
from torch import Tensor

import kanpnp as kp
from kanpnp.baselines.classical import TV_STRENGTH, denoise_tv
from kanpnp.utils.filters import resize

IMAGE_NAMES = ("camera", "astronaut", "coins", "chelsea", "shepp_logan_phantom")


class RadonTransform:
    """Pixel-driven parallel-beam projection, with linear interpolation between detector bins.

    Args:
        size: The height and width of the 1 x 1 x size x size image.
        angles: The projection angles in radians.
        bin_count: The number of detector bins. The sinogram is len(angles) x bin_count.
    """

    def __init__(self, size: int, angles: Tensor, bin_count: int) -> None:
        grid, angles = torch.arange(size) - (size - 1) / 2, angles.view(-1, 1, 1)
        offsets = (grid * angles.cos() - grid[:, None] * angles.sin()).flatten(1)
        positions = offsets + (bin_count - 1) / 2
        bins = torch.stack([positions.floor(), positions.floor() + 1])
        weights = (1 - (positions - bins).abs()) * ((bins >= 0) & (bins < bin_count))
        rows = bins.clamp(0, bin_count - 1).long() + bin_count * torch.arange(len(angles))[:, None]
        indices = torch.stack([rows.flatten(), torch.arange(size**2).expand_as(rows).flatten()])
        shape = len(angles) * bin_count, size**2
        with warnings.catch_warnings(action="ignore"):  # torch warns that CSR support is in beta
            matrix = torch.sparse_coo_tensor(indices, weights.flatten(), shape)
            self.matrix, self.transposed = matrix.to_sparse_csr(), matrix.t().to_sparse_csr()
        self.size, self.bin_count = size, bin_count

    def A(self, x: Tensor) -> Tensor:
        return (self.matrix @ x.flatten()).view(-1, self.bin_count)

    def A_adjoint(self, y: Tensor) -> Tensor:
        return (self.transposed @ y.flatten()).view(1, 1, self.size, self.size)


class MaskedFourier:
    """Single-coil MRI: the orthonormal 2-D FFT, sampled where the H x W `mask` is true."""

    def __init__(self, mask: Tensor) -> None:
        self.mask = mask

    def A(self, x: Tensor) -> Tensor:
        return self.mask * torch.fft.fft2(x, norm="ortho")

    def A_adjoint(self, y: Tensor) -> Tensor:
        return torch.fft.ifft2(self.mask * y, norm="ortho")


def make_operators(size: int) -> dict[str, tuple[RadonTransform | MaskedFourier, float]]:
    """Return (operator, noise standard deviation) by label, for size x size images."""
    uniform = torch.rand(size, size, generator=torch.Generator().manual_seed(0))
    frequencies = torch.fft.fftfreq(size).abs()
    line_mask = (frequencies < 0.04) | (uniform[0] < 0.2)
    point_mask = uniform < 0.05 / torch.hypot(frequencies[:, None], frequencies)
    radon = RadonTransform(size, torch.arange(30) * torch.pi / 30, bin_count=size * 3 // 2)
    return {
        "CT, 30 views": (radon, 0.1),
        "CT, noisy": (radon, 1.0),
        "MRI, 27% of lines": (MaskedFourier(line_mask.expand(size, -1)), 0.01),
        "MRI, 17% of points": (MaskedFourier(point_mask), 0.04),
    }


def load_greyscale_image(name: str, size: int) -> Tensor:
    """Return a square crop of the scikit-image sample `name`, resized to 1 x 1 x size x size."""
    image = torch.tensor(img_as_float32(getattr(skimage.data, name)()))
    image = image.mean(2) if image.ndim == 3 else image
    square = image[None, None, : min(image.shape), : min(image.shape)]
    return resize(square, (size, size)).clamp(0, 1)


def compute_oracle_tv_psnr(
    y: Tensor, op: RadonTransform | MaskedFourier, truth: Tensor, initial_image: Tensor
) -> float:
    """Solve min |A x - y|^2 / 2 + weight TV(x) over x in [0, 1] by FISTA, for several weights.

    Args:
        y: The measurements.
        op: The forward operator A.
        truth: The 1 x 1 x H x W ground truth, which selects the weight.
        initial_image: FISTA's first iterate, with the shape of `truth`.

    Returns:
        The highest PSNR in dB.
    """
    eigenvector = torch.rand_like(truth)
    for _ in range(20):  # power iteration for |A^T A|
        eigenvector = op.A_adjoint(op.A(eigenvector / eigenvector.norm())).real
    step_size = 1 / eigenvector.norm().item()

    def evaluate_weight(weight: float) -> float:
        x = extrapolated = initial_image
        for step in range(300):
            v = extrapolated - step_size * op.A_adjoint(op.A(extrapolated) - y).real
            x, previous = denoise_tv(v, weight / TV_STRENGTH, steps=6).clamp(0, 1), x
            extrapolated = x + step / (step + 3) * (x - previous)
        return kp.psnr(x, truth)

    # Line search over powers of 2: halve the weight, then double it, until the PSNR decreases.
    initial_weight = 3e-3 if isinstance(op, MaskedFourier) else 2e-4
    psnrs = {0: evaluate_weight(initial_weight)}
    for direction in (-1, 1):
        exponent = 0
        while psnrs[exponent] == max(psnrs.values()) and abs(exponent) < 7:
            exponent += direction
            psnrs[exponent] = evaluate_weight(initial_weight * 2.0**exponent)
    return max(psnrs.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=160, help="image height and width in pixels")
    parser.add_argument("--images", nargs="+", default=IMAGE_NAMES)
    parser.add_argument("--effort", default="normal")
    parser.add_argument("--only", default="", help="run the operators whose label has this prefix")
    args = parser.parse_args()
    print("| Operator | Image | No prior | Tuned TV | KAN | Seconds |\n|---|---|---|---|---|---|")
    for label, (op, noise) in make_operators(args.side).items():
        for name in args.images if label.startswith(args.only) else ():
            torch.manual_seed(0)
            truth = load_greyscale_image(name, args.side)
            noiseless = op.A(truth)
            y = noiseless + noise * torch.randn_like(noiseless) * getattr(op, "mask", 1)
            wiener, start_time = kp.restore(y, op, prior="none").image, time.perf_counter()
            kan_psnr = kp.psnr(kp.restore(y, op, effort=args.effort).image, truth)
            seconds = time.perf_counter() - start_time
            tv_psnr = compute_oracle_tv_psnr(y, op, truth, wiener)
            row = kp.psnr(wiener, truth), tv_psnr, kan_psnr, seconds
            print(f"| {label} | {name} |", *(f"{value:.2f} |" for value in row), flush=True)


if __name__ == "__main__":
    main()
