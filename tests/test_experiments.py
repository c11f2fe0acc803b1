import csv
import re
from pathlib import Path

import pytest
import torch

import kanpnp as kp
from kanpnp.experiments.__main__ import load_images, main
from kanpnp.experiments.plan import FIGURES, TABLES, TASKS, Run
from kanpnp.experiments.report import _format_metrics, format_table
from kanpnp.experiments.runner import Experiment
from kanpnp.registry import choose_prior

RESULTS_DIRECTORY = Path(__file__).parents[1] / "results"


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_table_runs_linear_baselines_and_registered_priors(table):
    methods = list(dict.fromkeys(run.method for run in table.list_runs(["a"])))
    assert methods[:2] == ["interpolation", "none"]
    assert methods[2:] == list(table.methods)
    assert all(callable(choose_prior(m, "cpu", None).make_solver) for m in methods[1:])


@pytest.mark.parametrize("figure", FIGURES.values(), ids=FIGURES)
def test_figure_reuses_one_table_run_per_method(figure):
    table, runs = TABLES[figure.table_name], figure.list_runs(["a", "b"])
    assert tuple(run.method for run in runs) == table.all_methods
    assert set(runs) <= set(table.list_runs(["a", "b"]))


@pytest.mark.parametrize("name", TABLES)
def test_format_table_reproduces_stored_table(name):
    experiment = Experiment(load_images([]), RESULTS_DIRECTORY, "normal", {}, "cpu")
    expected = (RESULTS_DIRECTORY / f"table-{name}.md").read_text(encoding="utf-8")
    assert format_table(TABLES[name], experiment) == expected


@pytest.mark.slow
def test_main_records_runs_resumes_and_writes_reports(tmp_path, photo):
    input_directory, output_directory = tmp_path / "images", tmp_path / "out"
    input_directory.mkdir()
    kp.save_image(photo[..., :35, :43], input_directory / "$a|b.png")

    def run_methods(*methods):
        options = ["--out", str(output_directory), "--tables", "2", "--only", *methods]
        assert main([str(input_directory), *options]) == 0
        with (output_directory / "runs.csv").open() as file:
            return list(csv.DictReader(file))

    (first,) = run_methods("none")
    truth, op = photo[..., :32, :40], TASKS["joint"]
    wiener = kp.restore(op.A(truth.double()).float(), op, prior="none", noise=0).image
    assert float(first["psnr_rgb"]) == pytest.approx(kp.psnr(wiener, truth), abs=0.01)
    assert float(first["ssim_rgb"]) == pytest.approx(kp.ssim(wiener, truth), abs=0.001)
    first_figure = kp.load_image(output_directory / "figure4.png")

    existing, appended = run_methods("none", "tv")
    assert (existing, appended["method"]) == (first, "tv")
    table = (output_directory / "table-2.md").read_text(encoding="utf-8")
    assert f"| none | {float(first['psnr_rgb']):.2f} / " in table
    assert "| drunet | not measured" in table
    assert r"\$a\|b.png" in table
    figure = kp.load_image(output_directory / "figure4.png")
    assert figure.std() > 0.1
    assert figure.mean() < first_figure.mean() - 0.02  # the TV panel covers white background

    kp.save_image(photo[..., 40:75, :43], input_directory / "$a|b.png", overwrite=True)
    assert len(run_methods("none")) == 3  # the pixel digest is part of the key


@pytest.mark.usefixtures("minimal_effort")
@pytest.mark.parametrize(("method", "has_weights"), [("kan", True), ("dip:2", False)])
def test_evaluate_run_denoises_truth_only_if_prior_has_weights(
    tmp_path, photo, method, has_weights
):
    experiment = Experiment({"a": photo[..., :16, :16]}, tmp_path, "normal", {}, "cpu")
    run = Run("a", 0, "x2", method, 0)
    *_, denoised_psnr, _, _ = experiment.evaluate_run(run, save_result=False)
    assert bool(denoised_psnr) == has_weights


def test_format_metrics_reports_deviation_across_seeds():
    cells = [[{"psnr_rgb": base + seed, "ssim_rgb": 0.5} for seed in range(3)] for base in (20, 40)]
    assert _format_metrics(cells) == "31.00 ± 1.00 / 0.500"


def test_load_images_downsamples_and_converts_to_rgb(tmp_path):
    kp.save_image(torch.rand(1, 1, 100, 1536), tmp_path / "wide.jpg")
    assert load_images([tmp_path])["wide.jpg"].shape == (1, 3, 48, 768)


@pytest.mark.parametrize(
    ("height", "repeat_count", "message"),
    [(15, 1, "a.png is 8 x 32 pixels"), (16, 2, "duplicate image name a.png")],
)
def test_load_images_rejects_small_or_duplicate_image(tmp_path, height, repeat_count, message):
    kp.save_image(torch.rand(1, 3, height, 32), tmp_path / "a.png")
    with pytest.raises(ValueError, match=re.escape(message)):
        load_images([tmp_path / "a.png"] * repeat_count)


def test_main_rejects_and_preserves_csv_with_other_columns(tmp_path, capsys):
    (tmp_path / "runs.csv").write_text("my,data\n")
    assert main(["--out", str(tmp_path)]) == 1
    assert "has columns ('my', 'data'), expected" in capsys.readouterr().err
    assert (tmp_path / "runs.csv").read_text() == "my,data\n"
