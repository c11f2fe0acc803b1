"""Notebook 05 runs with the edits that it suggests, and when its cells are re-run out of order."""

import io
import math
from contextlib import redirect_stdout
from pathlib import Path

import matplotlib.pyplot as plt
import nbformat
import pytest

pytestmark = pytest.mark.slow

NOTEBOOK = nbformat.read(Path(__file__).parents[1] / "notebooks/05_single_shot_training.ipynb", 4)
CELLS = [cell for cell in NOTEBOOK.cells if cell.cell_type == "code"]
(PLAYGROUND,) = [cell for cell in CELLS if "playground" in cell.metadata.get("tags", [])]
INSTRUCTIONS = NOTEBOOK.cells[NOTEBOOK.cells.index(PLAYGROUND) - 1].source
FORMULA = "return c / (2 + 4 * c.square().mean(1, keepdim=True)).sqrt()"
EDITS = [
    {"hidden=32": "hidden=16"},
    {FORMULA: "return c.tanh()", "hidden=32": "hidden=2"},
    {FORMULA: "return c", "steps=300": "steps=50", "copies, steps": "[y], steps"},
]


def execute_cell(source, namespace):
    """Execute `source` in `namespace`, and return its stdout and {label: length} of its bars."""
    with redirect_stdout(io.StringIO()) as printed:
        exec(source, namespace)
    bars = {
        label.get_text(): bar.get_width()
        for number in plt.get_fignums()
        for ax in plt.figure(number).axes
        for container in ax.containers
        for label, bar in zip(ax.get_yticklabels(), container, strict=True)
    }
    plt.close("all")
    return printed.getvalue(), bars


@pytest.fixture(scope="module")
def first_run():
    """The notebook's variables, each cell's output, and the names that were reassigned."""
    plt.switch_backend("agg")
    namespace, outputs, reassigned = {}, {}, set()
    for cell in CELLS:
        before = dict(namespace)
        outputs[cell.id] = execute_cell(cell.source, namespace)
        reassigned |= {name for name, value in before.items() if namespace[name] is not value}
    return namespace, outputs, reassigned


def test_cells_do_not_reassign_variables(first_run):
    assert first_run[2] <= {"_"}


@pytest.mark.parametrize("edit", EDITS, ids=lambda edit: ", ".join(edit.values()))
def test_suggested_edit_changes_only_its_own_bar(first_run, edit):
    namespace, outputs, _ = first_run
    source = PLAYGROUND.source
    for old, new in edit.items():
        assert source.count(old) == 1
        assert f"`{new.removesuffix(', steps')}`" in INSTRUCTIONS
        source = source.replace(old, new)
    (_, bars), (_, unedited) = execute_cell(source, namespace), outputs[PLAYGROUND.id]

    edited_gain = namespace["compute_gain"](namespace["deblur"](namespace["custom_denoiser"]))
    assert math.isfinite(edited_gain)
    assert edited_gain != pytest.approx(unedited["yours"])
    assert bars == pytest.approx(unedited | {"yours": edited_gain})


def test_cells_repeat_outputs_in_reverse_order_after_edit(first_run):
    namespace, outputs, _ = first_run
    source = PLAYGROUND.source.replace("hidden=32", "hidden=16")
    execute_cell(source.replace("steps=300", "steps=10"), namespace)
    for cell in reversed(CELLS):
        if cell is not PLAYGROUND:
            printed, bars = execute_cell(cell.source, namespace)
            assert printed == outputs[cell.id][0]
            assert bars == pytest.approx(outputs[cell.id][1], abs=1e-3)
