"""PSNR and run time of each effort and baseline: python benchmarks/quality.py DATA --shake KERNEL

Runs are appended to a CSV file. Those that it already contains are skipped.
"""

import argparse
from itertools import product
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from captured import DATASET_TASKS, PUBLISHED_PSNR
from tasks import make_simulated_tasks

import kanpnp as kp

EFFORTS = ("fast", "normal", "best")
METHODS = ("none", "tv", "certified", "bm3d", "ffdnet", *EFFORTS)
KEY_COLUMNS = ["method", "task", "image"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory with set5, set12, nam, levin, mcmaster")
    parser.add_argument("--shake", required=True, help="a camera-shake kernel")
    parser.add_argument("--ffdnet", help="colour FFDNet weights (default: skip FFDNet)")
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=METHODS)
    parser.add_argument("--tasks", nargs="+", help="default: all of tasks.py and captured.py")
    parser.add_argument("--out", type=Path, default=Path("quality.csv"))
    return parser.parse_args()


def run_benchmark(args: argparse.Namespace) -> None:
    """Run the trials that `args` selects and `args.out` lacks, and append a row for each."""
    simulated = make_simulated_tasks(kp.load_kernel(args.shake))
    set5_tasks = {name: ("set5/*.png", task.make_trial) for name, task in simulated.items()}
    tasks = set5_tasks | DATASET_TASKS
    methods = [method for method in args.methods if method != "ffdnet" or args.ffdnet]
    if not args.out.exists():
        args.out.write_text(",".join([*KEY_COLUMNS, "psnr", "seconds"]) + "\n")
    keys = pd.read_csv(args.out, dtype=str)[KEY_COLUMNS]
    completed = set(keys.itertuples(index=False, name=None))
    for task in args.tasks or tasks:
        pattern, make_trial = tasks[task]
        # Interleave the methods, so that background load affects them equally.
        for path, method in product(sorted(args.data.glob(pattern)), methods):
            if (method, task, path.stem) not in completed:
                prior = f"ffdnet:{args.ffdnet}" if method == "ffdnet" else method
                options = {"effort": method} if method in EFFORTS else {"prior": prior}
                _, psnr, seconds = make_trial(path).run_restore(**options)
                row = [method, task, path.stem, round(psnr, 3), round(seconds, 2)]
                pd.DataFrame([row]).to_csv(args.out, mode="a", header=False, index=False)


def report_results(csv_path: Path) -> None:
    """Print the mean PSNR by task and method from `csv_path`, and save a PNG plot next to it."""
    runs = pd.read_csv(csv_path)
    methods = [method for method in METHODS if method in set(runs.method)]
    psnr, seconds = (
        runs.pivot_table(column, "task", "method", sort=False)[methods]
        for column in ("psnr", "seconds")
    )
    is_dataset_task = psnr.index.isin(DATASET_TASKS)
    if is_dataset_task.any():
        table = psnr[is_dataset_task].dropna(axis=1, how="all")
        table = table.assign(published=pd.Series(PUBLISHED_PSNR))
        print(table.to_string(float_format="%.2f", na_rep=""), end="\n\n")
    simulated = psnr[~is_dataset_task].dropna(axis=1, how="all")
    if simulated.empty:
        return
    complete_methods = simulated.dropna(axis=1).columns  # a mean requires a value for every task
    mean_psnr, mean_seconds = (
        table.loc[simulated.index, complete_methods].mean() for table in (psnr, seconds)
    )
    summary = pd.DataFrame({"mean": mean_psnr, "seconds": mean_seconds}).T
    print(pd.concat([simulated, summary]).to_string(float_format="%.2f", na_rep=""))
    plot_psnr_versus_time(mean_psnr, mean_seconds, csv_path.with_suffix(".png"))


def plot_psnr_versus_time(psnr: pd.Series, seconds: pd.Series, path: Path) -> None:
    """Save a scatter plot of `psnr` against `seconds`, both indexed by method, to `path`."""
    _, ax = plt.subplots(figsize=(6.4, 4), layout="constrained")
    for method in psnr.index:
        point = seconds[method], psnr[method]
        ax.plot(*point, "o", color="C3" if method in EFFORTS else "C0")
        label = {"none": "no prior", "ffdnet": "ffdnet (pretrained)"}.get(method, method)
        label = f"kan, {label}" if method in EFFORTS else label
        offset = 0, 6 if method in EFFORTS else -14
        ax.annotate(label, point, offset, textcoords="offset points", ha="center")
    ax.set(xscale="log", xlabel="seconds an image, training included", ylabel="mean PSNR (dB)")
    ax.margins(0.12)
    plt.savefig(path)


if __name__ == "__main__":
    arguments = parse_arguments()
    run_benchmark(arguments)
    report_results(arguments.out)
