"""The pytest configuration: two single-threaded workers, and one worker for each notebook."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
import torch

ROOT = Path(__file__).parents[1]
# Each cell fails unless all earlier cells ran in its kernel.
CELLS = ["index = 0", *(f"index += 1\nassert index == {n}" for n in range(1, 9))]
CELLS += ["import os\nassert os.environ['OMP_NUM_THREADS'] == os.environ['MKL_NUM_THREADS'] == '1'"]
CELLS += ["import sys\nassert not sys.dont_write_bytecode"]


def test_torch_uses_one_thread():
    assert torch.get_num_threads() == 1


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["-n0"]], ids=["default", "n0"])
def test_pytest_runs_cells_in_order_on_at_most_two_workers(tmp_path, options):
    for name in ["pyproject.toml", "conftest.py"]:
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / "notebooks").mkdir()
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, CELLS)])
    for name in ["first", "second"]:
        nbformat.write(notebook, tmp_path / f"notebooks/{name}.ipynb")
    environment = {name: value for name, value in os.environ.items() if "PYTEST" not in name}
    environment |= {"PYTEST_XDIST_AUTO_NUM_WORKERS": "64", "OMP_NUM_THREADS": "64"}  # 64 cores
    environment["PYTHONDONTWRITEBYTECODE"] = "1"
    command = [sys.executable, "-m", "pytest", *options]
    process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert f"{2 * len(CELLS)} passed" in process.stdout, process.stdout + process.stderr
    assert ("2 workers" in process.stdout) == (not options)
