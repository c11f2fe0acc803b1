"""Argument parsing and the entry point. torch is imported lazily, so that --help is fast."""

import argparse
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from kanpnp.cli.messages import (
    USER_ERRORS,
    escape_unprintable,
    print_error,
    translate_memory_errors,
)

KERNEL_HELP = "the blur: gaussian:SIGMA, or a .npy file, an image or a text table"
PRIOR_HELP = "kan (default), certified, paper, none, a baseline such as tv, or a saved FILE.npz"


class Parser(argparse.ArgumentParser):
    """An argument parser whose errors are one line, without the usage text."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {escape_unprintable(message)}\n")


def make_parser() -> Parser:
    """Return the parser of the `kanpnp` command and its subcommands."""
    parser = Parser(prog="kanpnp", description="Restore an image with a KAN trained on it alone.")
    commands = parser.add_subparsers(dest="command", required=True)
    upscale = commands.add_parser("upscale", help="upscale an image")
    upscale.add_argument("--scale", type=int, default=2, help="1 to 8 (default: 2)")
    upscale.add_argument("--kernel", help=f"{KERNEL_HELP} (default: bicubic)")
    deblur = commands.add_parser("deblur", help="remove a known or unknown blur")
    deblur.add_argument("--kernel", help=f"{KERNEL_HELP} (default: estimated)")
    demosaic = commands.add_parser("demosaic", help="develop camera RAW, or a Bayer mosaic")
    demosaic.add_argument(
        "--pattern",
        type=str.upper,
        default="RGGB",
        help="RGGB (default), BGGR, GRBG or GBRG; ignored for RAW files",
    )
    demosaic.add_argument("--kernel", help=f"{KERNEL_HELP} (default: none)")
    denoise = commands.add_parser("denoise", help="remove noise, with an estimated noise model")
    inpaint = commands.add_parser("inpaint", help="fill in scratches, text or missing pixels")
    inpaint.add_argument("--mask", required=True, help="an image: black if missing, else white")
    demo = commands.add_parser("demo", help="downsample a sample photo, restore it and compare")
    demo.add_argument("output", nargs="?", help="file for the comparison image (default: none)")
    check_gpu = commands.add_parser("check-gpu", help="compare the GPU with the CPU, and time both")

    for command in (upscale, deblur, demosaic):
        command.add_argument("--save-kernel", metavar="FILE", help="save the kernel, for --kernel")
    parser.set_defaults(save_kernel=None)
    for command in (upscale, deblur, demosaic, denoise, inpaint):
        command.add_argument(
            "input", nargs="+", help="PNG, JPEG, TIFF, WebP, BMP, PGM or .npy files, or directories"
        )
        command.add_argument(
            "output", help="a file, whose suffix selects the format, or a directory"
        )
        command.add_argument("--save-prior", metavar="FILE.npz", help="save the prior, for --prior")
        command.add_argument(
            "--strip-tags", action="store_true", help="copy no date, author, camera or location"
        )
        command.add_argument(
            "--keep-location", action="store_true", help="copy GPS coordinates and addresses"
        )
    for command in (upscale, deblur, demosaic, denoise, inpaint, demo, check_gpu):
        command.add_argument("--effort", default="normal", help="fast, normal (default) or best")
        command.add_argument("--prior", default="kan", help=PRIOR_HELP)
        command.add_argument("--device", help="cpu or cuda (default: cuda if available)")
    for command in (upscale, deblur, demosaic, denoise, inpaint, demo):
        command.add_argument(
            "--noise", type=float, help="standard deviation, for white level 1 (default: estimated)"
        )
        command.add_argument("--seed", type=int, default=0, help="default: 0")
        command.add_argument("--overwrite", action="store_true", help="replace an existing output")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv` (default: `sys.argv[1:]`), and return its exit status."""
    return report_errors(_dispatch_command, make_parser().parse_args(argv))


def _dispatch_command(args: argparse.Namespace) -> None:
    from kanpnp.cli import commands, gpu_check

    handlers = {"demo": commands.run_demo, "check-gpu": gpu_check.check_gpu}
    handlers.get(args.command, commands.restore_files)(args)


def report_errors(command: Callable[[argparse.Namespace], None], args: argparse.Namespace) -> int:
    """Run `command(args)`. Return 0, 1 after printing a user error, or 130 if interrupted."""
    try:
        with translate_memory_errors():
            command(args)
    except USER_ERRORS as error:
        print_error(error)
        return 1
    except KeyboardInterrupt:
        print("kanpnp: interrupted", file=sys.stderr)
        return 130
    return 0
