"""Run the paper's experiments, and write runs.csv, the tables and the figures."""

import argparse
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from torch import Tensor

from kanpnp.baselines.pretrained import load_ffdnet
from kanpnp.cli.main import Parser, report_errors
from kanpnp.experiments.plan import FIGURES, TABLES
from kanpnp.experiments.report import format_table, save_figure
from kanpnp.experiments.runner import Experiment
from kanpnp.io.images import load_image
from kanpnp.io.writing import FORMATS
from kanpnp.settings import EFFORTS
from kanpnp.utils.filters import downsample
from kanpnp.utils.samples import sample_image
from kanpnp.utils.validation import check_integer

SAMPLE_NAMES = ("astronaut", "chelsea", "coffee")
MIN_IMAGE_SIZE, MAX_IMAGE_SIZE = 16, 768  # pixels per axis; larger images are downsampled
MAX_SCALE = 8  # of the super-resolution tasks


def make_parser() -> Parser:
    """Return the command-line parser."""
    parser = Parser(prog="python -m kanpnp.experiments", description=__doc__)
    add_argument = parser.add_argument
    add_argument("images", nargs="*", type=Path, help="files or directories (default: samples)")
    add_argument("--out", type=Path, default=Path("results"), help="directory (default: results)")
    add_argument("--tables", nargs="+", choices=list(TABLES), default=list(TABLES))
    add_argument("--only", nargs="+", metavar="METHOD", help="run only these methods")
    add_argument("--effort", choices=list(EFFORTS), default="normal")
    add_argument("--ffdnet", metavar="FILE", help="pretrained colour FFDNet weights")
    add_argument("--drunet", metavar="FILE", help='DRUNet weights, or "download"')
    add_argument("--device", help="cpu or cuda (default: cuda if available)")
    add_argument("--workers", type=int, default=1, help="parallel processes (default: 1)")
    add_argument("--no-figures", action="store_true")
    return parser


def load_images(sources: Sequence[Path]) -> dict[str, Tensor]:
    """Load the ground-truth images.

    Args:
        sources: Image files or directories of them. If empty, the sample images are used.

    Returns:
        1 x 3 x H x W images by name. H and W are multiples of MAX_SCALE, at most MAX_IMAGE_SIZE.
    """
    if not sources:
        return {name: sample_image(name) for name in SAMPLE_NAMES}
    images = {}
    for source in sources:
        paths = [source]
        if source.is_dir():
            paths = [p for p in sorted(source.glob("[!.]*")) if p.suffix.lower() in FORMATS]
        if not paths:
            raise ValueError(f"directory {source} contains no images")
        for path in paths:
            image = load_image(path)
            factor = max(1, max(image.shape[-2:]) / MAX_IMAGE_SIZE)
            image = downsample(image, factor).clamp(0, 1)
            height, width = (size // MAX_SCALE * MAX_SCALE for size in image.shape[-2:])
            if min(height, width) < MIN_IMAGE_SIZE:
                raise ValueError(
                    f"{path} is {height} x {width} pixels after resizing and cropping; "
                    f"height and width must be at least {MIN_IMAGE_SIZE}"
                )
            if path.name in images:
                raise ValueError(f"duplicate image name {path.name}; file names must be unique")
            images[path.name] = image[..., :height, :width].expand(1, 3, -1, -1).contiguous()
    return images


def run_experiments(args: argparse.Namespace) -> None:
    """Run what `args`, parsed by `make_parser`, selects, and write the results to `args.out`."""
    check_integer("workers", args.workers, 1)
    tables = {name: TABLES[name] for name in args.tables}
    methods = {method for table in tables.values() for method in table.all_methods}
    if unknown := set(args.only or ()) - methods:
        raise ValueError(f"--only: the selected tables have no method {', '.join(sorted(unknown))}")
    if args.ffdnet:
        load_ffdnet(args.ffdnet)  # reject invalid weights before the first run
    missing_requirements = {
        "ffdnet": not args.ffdnet and "--ffdnet FILE",
        "drunet": not args.drunet and "--drunet FILE",
        "bm3d": not find_spec("bm3d") and "the bm3d package",
    }
    for method in sorted(methods):
        if requirement := missing_requirements.get(method.partition(":")[0]):
            print(f"Skipping {method}: it requires {requirement}.")
            methods.remove(method)
    methods &= set(args.only or methods)

    images = load_images(args.images)
    pretrained_priors = {name: f"{name}:{getattr(args, name)}" for name in ("ffdnet", "drunet")}
    experiment = Experiment(images, args.out, args.effort, pretrained_priors, args.device)
    figures = {
        name: figure
        for name, figure in FIGURES.items()
        if figure.table_name in tables and not args.no_figures
    }
    table_runs = [run for table in tables.values() for run in table.list_runs([*images])]
    figure_runs = [run for figure in figures.values() for run in figure.list_runs([*images])]
    selected_runs = [run for run in table_runs if run.method in methods]
    experiment.execute_runs(selected_runs, figure_runs, args.workers)
    for name, table in tables.items():
        markdown = format_table(table, experiment)
        (args.out / f"table-{name}.md").write_text(markdown, encoding="utf-8")
        print(markdown)
    for name, figure in figures.items():
        save_figure(figure, experiment, args.out / f"{name}.png")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with `argv` (default: sys.argv[1:]), and return its exit status."""
    return report_errors(run_experiments, make_parser().parse_args(argv))


if __name__ == "__main__":
    sys.exit(main())
