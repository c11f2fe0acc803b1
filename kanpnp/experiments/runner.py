"""Execute runs, and append their results to a CSV file from which a later call resumes."""

import csv
import hashlib
import multiprocessing
import time
from collections.abc import Iterable, Mapping
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from kanpnp.experiments.plan import TASKS, Run
from kanpnp.io.images import save_image
from kanpnp.restoration import restore
from kanpnp.utils.metrics import psnr, ssim

Record = dict[str, str]
# The key includes the pixel digest and the effort, so changing either invalidates a record.
KEY_COLUMNS = (*Run._fields, "digest", "effort")
METRIC_COLUMNS = ("psnr_rgb", "ssim_rgb", "psnr_luma", "psnr_rgb_of_denoised_truth", "seconds")
COLUMNS = (*KEY_COLUMNS, *METRIC_COLUMNS, "settings")


@dataclass(frozen=True)
class Experiment:
    """The inputs, options and output directory that a set of runs shares."""

    images: Mapping[str, Tensor]  # 1 x 3 x H x W ground truths by name
    output_directory: Path
    effort: str
    pretrained_priors: Mapping[str, str]  # the `prior=` value for "ffdnet" and "drunet"
    device: str | None

    @property
    def csv_path(self) -> Path:
        return self.output_directory / "runs.csv"

    def get_ground_truth(self, run: Run) -> Tensor:
        """Return the 1 x 3 x H x W image of `run`, centre-cropped if `run.crop` is nonzero."""
        image = self.images[run.image]
        top, left = (max(0, size - run.crop) // 2 for size in image.shape[-2:])
        return image[..., top : top + run.crop, left : left + run.crop] if run.crop else image

    def compute_key(self, run: Run) -> tuple[str, ...]:
        """Return the values of KEY_COLUMNS for `run`."""
        pixels = (self.get_ground_truth(run) * 255).round().byte().numpy().tobytes()
        return (*map(str, run), hashlib.sha256(pixels).hexdigest()[:10], self.effort)

    def get_image_path(self, run: Run) -> Path:
        """Return the path at which the restored image of `run` is cached for the figures."""
        return self.output_directory / "restored" / f"{'-'.join(self.compute_key(run)[1:])}.png"

    def read_records(self) -> dict[tuple[str, ...], Record]:
        """Return the rows of runs.csv by key, or {} if the file does not exist."""
        if not self.csv_path.exists():
            return {}
        with self.csv_path.open(newline="", encoding="utf-8-sig") as file:
            reader = csv.DictReader(file)
            if (columns := tuple(reader.fieldnames or ())) != COLUMNS:
                raise ValueError(
                    f"{self.csv_path} has columns {columns}, expected {COLUMNS}; "
                    "pass another directory as --out"
                )
            return {tuple(row[column] for column in KEY_COLUMNS): row for row in reader}

    def execute_runs(
        self, runs: Iterable[Run], figure_runs: Iterable[Run], worker_count: int
    ) -> None:
        """Execute the runs that runs.csv lacks, and append each as it completes.

        Args:
            runs: The requested runs. Duplicates execute once.
            figure_runs: The runs whose restored image is saved. A requested one is repeated if
                its image is missing.
            worker_count: The number of worker processes, which share torch's threads.
        """
        records, figure_runs = self.read_records(), set(figure_runs)
        pending = [
            run
            for run in dict.fromkeys(runs)
            if self.compute_key(run) not in records
            or (run in figure_runs and not self.get_image_path(run).exists())
        ]
        (self.output_directory / "restored").mkdir(parents=True, exist_ok=True)
        if not self.csv_path.exists():
            self._append_row(COLUMNS)
        thread_count = max(1, torch.get_num_threads() // worker_count)
        context = multiprocessing.get_context("spawn")
        pool = ProcessPoolExecutor(worker_count, context, torch.set_num_threads, (thread_count,))
        try:
            futures = {pool.submit(self.evaluate_run, r, r in figure_runs): r for r in pending}
            for completed_count, future in enumerate(as_completed(futures), start=1):
                run, values = futures[future], future.result()
                if (key := self.compute_key(run)) not in records:
                    self._append_row([*key, *values])
                print(f"[{completed_count}/{len(futures)}]", *run, f"{values[0]} dB", flush=True)
        finally:
            pool.shutdown(cancel_futures=True)

    def evaluate_run(self, run: Run, save_result: bool) -> list[str]:
        """Simulate the observation, restore it, and compare the result with the ground truth.

        Args:
            run: The run. Its method receives only the observation and the operator.
            save_result: Write the restored image to `get_image_path(run)`.

        Returns:
            The values of METRIC_COLUMNS and of "settings", formatted for runs.csv.
        """
        truth, op = self.get_ground_truth(run), TASKS[run.task]
        y = op.A(truth.double()).float()
        start_time = time.perf_counter()
        if run.method == "interpolation":
            image, result = op.interpolate(y), None
        else:
            prior = self.pretrained_priors.get(run.method, run.method)
            result = restore(
                y, op, prior=prior, effort=self.effort, noise=0, seed=run.seed, device=self.device
            )
            image = result.image
        seconds = time.perf_counter() - start_time

        denoised_psnr, settings = "", f"threads={torch.get_num_threads()}"
        if result is not None:
            first, last = result.history[0], result.history[-1]
            settings += (
                f" steps={len(result.history)} sigma={first.sigma:.3g}..{last.sigma:.3g}"
                f" mu={first.mu:.3g}..{last.mu:.3g}"
            )
            weights = result.prior.parameters() if isinstance(result.prior, torch.nn.Module) else ()
            if (device := next((tensor.device for tensor in weights), None)) is not None:
                # Measure a trained denoiser's distortion of a clean image. DIP retains no weights.
                settings += f" device={device.type}"
                with torch.no_grad():
                    denoised_psnr = f"{psnr(result.prior(truth.to(device), last.sigma), truth):.2f}"
        if save_result:
            save_image(image, self.get_image_path(run), overwrite=True)
        metrics = psnr(image, truth), ssim(image, truth), psnr(image, truth, luma=True)
        return [*(f"{metric:.4f}" for metric in metrics), denoised_psnr, f"{seconds:.2f}", settings]

    def _append_row(self, row: Iterable[str]) -> None:
        with self.csv_path.open("a", newline="", encoding="utf-8") as file:
            csv.writer(file, lineterminator="\n").writerow(row)
