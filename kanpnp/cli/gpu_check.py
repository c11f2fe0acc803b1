"""`kanpnp check-gpu`: compare the PSNR and run time on the GPU and the CPU."""

import time
from argparse import Namespace

import torch
from torch import Tensor

from kanpnp.operators.convolution import Blur, BlurMosaic, Convolution, SuperResolution
from kanpnp.operators.kernels import gaussian_kernel
from kanpnp.restoration import restore
from kanpnp.utils.devices import choose_device
from kanpnp.utils.metrics import psnr
from kanpnp.utils.samples import sample_image

# In dB. Training amplifies rounding errors, so two devices differ about as much as two seeds.
PSNR_TOLERANCE = 0.25


def check_gpu(args: Namespace) -> None:
    """Print the comparison. Raise ValueError if the GPU disagrees or is not deterministic."""
    if not torch.cuda.is_available():
        raise ValueError(
            "torch finds no GPU; on Colab, choose one under Runtime > Change runtime type"
        )
    gpu, ground_truth = choose_device(args.device or "cuda"), sample_image()
    tasks = {
        "upscale": SuperResolution(2),
        "deblur": Blur(gaussian_kernel(1.6)),
        "demosaic": BlurMosaic(gaussian_kernel(1)),
    }

    def time_restore(
        y: Tensor, op: Convolution, device: torch.device | str
    ) -> tuple[Tensor, float]:
        start = time.perf_counter()
        image = restore(y, op, prior=args.prior, effort=args.effort, device=device).image
        return image, time.perf_counter() - start

    print(f"torch {torch.__version__}, prior {args.prior}, effort {args.effort}")
    print(f"{'':10}{'CPU':>18}{'GPU':>18}{'GPU, run 2':>12}")
    failures = []
    for name, op in tasks.items():
        y = op.A(ground_truth)
        y += 0.01 * torch.randn(y.shape, generator=torch.Generator().manual_seed(0))
        cpu_image, cpu_seconds = time_restore(y, op, "cpu")
        gpu_image, first_seconds = time_restore(y, op, gpu)
        second_image, second_seconds = time_restore(y, op, gpu)
        expected, actual = psnr(cpu_image, ground_truth), psnr(gpu_image, ground_truth)
        print(
            f"{name:10}{expected:7.2f} dB{cpu_seconds:6.1f} s"
            f"{actual:7.2f} dB{first_seconds:6.1f} s{second_seconds:10.1f} s"
        )
        if abs(actual - expected) > PSNR_TOLERANCE:
            failures.append(f"{name} differs by {actual - expected:+.2f} dB")
        if not torch.equal(gpu_image, second_image):
            failures.append(f"{name} is not deterministic")
    if failures:
        raise ValueError(f"on the GPU, {' and '.join(failures)}; use --device cpu")
    print(f"The GPU agrees with the CPU within {PSNR_TOLERANCE} dB, and is deterministic.")
