"""Markdown tables and figures from the records in runs.csv."""

import re
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean, stdev

from matplotlib.figure import Figure
from torch import Tensor
from torch.nn import functional as F

from kanpnp.experiments.plan import FigureSpec, TableSpec
from kanpnp.experiments.runner import Experiment, Record
from kanpnp.io.images import load_image

INSET_SIZE = 48  # pixels


def format_table(table: TableSpec, experiment: Experiment) -> str:
    """Return `table` as Markdown. A row that lacks a record in `experiment` is "not measured"."""
    records, image_names = experiment.read_records(), list(experiment.images)[: table.max_images]
    caption = [f"RGB PSNR in dB / RGB SSIM, at effort `{experiment.effort}`."]
    if table.seed_count > 1:
        caption.append(
            f"Means over {table.seed_count} seeds; ± is the standard deviation across seeds."
        )
    if table.crop_size:
        caption.append(f"Centre crops of {table.crop_size} x {table.crop_size} pixels.")
    lines = [f"# {table.title}", "", " ".join(caption)]
    escaped_names = [re.sub(r"([^\w .])", r"\\\1", name) for name in image_names]
    for task in table.tasks:
        header = [task, *escaped_names, "mean", "seconds"]
        lines += ["", _format_row(header), "|---" * len(header) + "|"]
        for method in table.all_methods:
            keys = [
                [experiment.compute_key(run) for run in table.list_cell_runs(name, task, method)]
                for name in image_names
            ]
            if not all(key in records for cell in keys for key in cell):
                lines.append(_format_row([method, "not measured", *[""] * (len(image_names) + 1)]))
                continue
            cells = [[records[key] for key in cell] for cell in keys]
            seconds = fmean(float(record["seconds"]) for cell in cells for record in cell)
            metrics = [_format_metrics([cell]) for cell in cells]
            lines.append(_format_row([method, *metrics, _format_metrics(cells), f"{seconds:.1f}"]))
    return "\n".join(lines) + "\n"


def _format_metrics(cells: list[list[Record]]) -> str:
    """Format the mean PSNR and SSIM of images x seeds records, with PSNR's std across seeds."""
    psnrs, ssims = (
        [fmean(float(record[column]) for record in seed) for seed in zip(*cells, strict=True)]
        for column in ("psnr_rgb", "ssim_rgb")
    )
    deviation = f" ± {stdev(psnrs):.2f}" if len(psnrs) > 1 else ""
    return f"{fmean(psnrs):.2f}{deviation} / {fmean(ssims):.3f}"


def _format_row(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def save_figure(figure: FigureSpec, experiment: Experiment, path: Path) -> None:
    """Plot the ground truth and an inset of each result that `experiment` has saved, to `path`."""
    runs, records = figure.list_runs(list(experiment.images)), experiment.read_records()
    truth = experiment.get_ground_truth(runs[0])
    panels = {"truth": truth}
    for run in runs:
        if (image_path := experiment.get_image_path(run)).exists():
            psnr = float(records[experiment.compute_key(run)]["psnr_rgb"])
            panels[f"{run.method}, {psnr:.1f} dB"] = load_image(image_path)
    _plot_insets(truth, panels, f"{runs[0].image}, {figure.task}").savefig(path, dpi=80)


def _plot_insets(truth: Tensor, panels: Mapping[str, Tensor], title: str) -> Figure:
    """Crop each panel to the window where `truth` has the largest mean high-pass magnitude."""
    size = min(INSET_SIZE, *truth.shape[-2:])
    high_pass = truth - F.avg_pool2d(truth, 3, 1, 1, count_include_pad=False)
    magnitude = F.avg_pool2d(high_pass.abs(), size, 1)
    top, left = divmod(int(magnitude.sum(1).argmax()), magnitude.shape[-1])
    row_count = len(panels) // 5 + 1
    figure = Figure(figsize=(11, 2.45 * row_count), layout="constrained")
    overview_ax, *inset_axes = figure.subplots(row_count, 5).flat
    for ax in (overview_ax, *inset_axes):
        ax.axis("off")
    overview_ax.imshow(truth[0].permute(1, 2, 0).numpy())
    overview_ax.indicate_inset((left, top, size, size), edgecolor="yellow", alpha=1)
    overview_ax.set_title(title, parse_math=False)
    for ax, (name, image) in zip(inset_axes, panels.items(), strict=False):
        inset = image[0, :, top : top + size, left : left + size]
        ax.imshow(inset.permute(1, 2, 0).numpy(), interpolation="nearest")
        ax.set_title(name)
    return figure
