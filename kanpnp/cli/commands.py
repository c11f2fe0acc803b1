"""The implementations of the subcommands."""

import time
from argparse import Namespace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from kanpnp.cli.file_lists import FileBatch
from kanpnp.cli.file_pipeline import restore_file
from kanpnp.cli.messages import (
    USER_ERRORS,
    escape_unprintable,
    print_error,
    translate_memory_errors,
)
from kanpnp.io.images import save_image
from kanpnp.io.kernels import centre_on_blocks, check_kernel_destination, load_kernel, save_kernel
from kanpnp.io.masks import check_mask_is_not_copy, load_mask
from kanpnp.io.priors import SAVABLE, check_prior_destination, save_prior
from kanpnp.io.writing import check_image_destination
from kanpnp.operators.convolution import Blur, BlurMosaic, Convolution, Denoising, SuperResolution
from kanpnp.operators.inpainting import Inpainting
from kanpnp.restoration import restore
from kanpnp.settings import EFFORTS
from kanpnp.utils.metrics import psnr
from kanpnp.utils.samples import SIDE, sample_image
from kanpnp.utils.validation import check_choice


def restore_files(args: Namespace) -> None:
    """Run upscale, deblur, demosaic, denoise or inpaint on each file of `args.input`."""
    op, batch = _build_operator(args), FileBatch(args.input, args.output)
    check_choice("effort", args.effort, EFFORTS)  # reported once, not per file
    if (args.save_prior or args.save_kernel) and len(batch.sources) > 1:
        raise ValueError("--save-prior and --save-kernel require a single input file")
    if args.save_prior:
        check_choice("with --save-prior, --prior", args.prior, SAVABLE)
    if batch.has_output_directory:
        batch.output.mkdir(parents=True, exist_ok=True)
    if args.save_prior:
        check_prior_destination(args.save_prior, args.overwrite)
    if args.save_kernel:
        check_kernel_destination(args.save_kernel, args.overwrite)
        if batch.contains_path(Path(args.save_kernel)):
            raise ValueError(f"--save-kernel would replace the image {args.save_kernel}")
    if batch.skipped:
        names = ", ".join(map(escape_unprintable, batch.skipped))
        print(f"Skipped, as subdirectories or files with no image suffix: {names}")
    failure_count = 0
    for source in batch.sources:
        try:
            with translate_memory_errors():
                _restore_and_report(source, batch.reserve_target(source), op, args)
        except USER_ERRORS as error:
            if len(batch.sources) == 1:
                raise
            failure_count += 1
            print_error(error if str(source) in str(error) else f"{source}: {error}")
    if failure_count:
        raise ValueError(f"{failure_count} of {len(batch.sources)} files failed")


def _restore_and_report(source: Path, target: Path, op: Convolution, args: Namespace) -> None:
    start = time.perf_counter()
    if isinstance(op, Inpainting):
        check_mask_is_not_copy(args.mask, source, op.known)
    result = restore_file(
        source,
        target,
        op,
        overwrite=args.overwrite,
        strip_tags=args.strip_tags,
        keep_location=args.keep_location,
        **_get_restore_options(args),
    )
    if args.save_prior:
        save_prior(result.prior, args.save_prior, overwrite=args.overwrite)
    if args.save_kernel:
        save_kernel(args.save_kernel, result.kernel, overwrite=args.overwrite)
    height, width = result.image.shape[-2:]
    seconds = time.perf_counter() - start
    name = escape_unprintable(target)
    print(f"{name}: {width} x {height}, noise {result.noise:.2g}, {seconds:.0f} s")
    for finding in result.findings:
        print(finding)
    if any(finding.startswith("The kernel") for finding in result.findings):  # it was overruled
        print("To disable the kernel check, pass --noise.")
    print(result.diagnosis, flush=True)


def run_demo(args: Namespace) -> None:
    """Print the PSNR of 2x upscaling of a sample photo, and save the images to `args.output`."""
    ground_truth, op, options = sample_image(), SuperResolution(2), _get_restore_options(args)
    if args.output:
        check_image_destination(args.output, (SIDE, 4 * SIDE), args.overwrite)
    y = op.A(ground_truth)
    images = {
        "bicubic": op.interpolate(y),
        "no prior": restore(y, op, **dict(options, prior="none")).image,
        args.prior: restore(y, op, **options).image,
    }
    print("A sample photo, downsampled 2x and restored (RGB PSNR):")
    for name, image in images.items():
        print(f"  {name:10}{psnr(image, ground_truth):.2f} dB")
    if args.output:
        comparison = torch.cat([*images.values(), ground_truth], dim=-1)
        save_image(comparison, args.output, overwrite=args.overwrite)
        name = escape_unprintable(args.output)
        print(f"{name}: {', '.join(images)} and the original, from the left")


def _build_operator(args: Namespace) -> Convolution:
    if args.command == "inpaint":
        return Inpainting(load_mask(args.mask))
    if args.command == "denoise":
        return Denoising()
    kernel = None if args.kernel is None else load_kernel(args.kernel)
    if args.command == "upscale":
        return _build_upscaling_operator(args.scale, kernel)
    if args.command == "demosaic":
        return BlurMosaic(kernel, args.pattern)
    return Blur(kernel)


def _build_upscaling_operator(scale: int, kernel: Tensor | None) -> Convolution:
    """With or without a kernel, the output is aligned with the input."""
    bicubic = SuperResolution(scale)  # validates `scale`
    return bicubic if kernel is None else SuperResolution(scale, centre_on_blocks(kernel, scale))


def _get_restore_options(args: Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in ("prior", "effort", "noise", "seed", "device")}
