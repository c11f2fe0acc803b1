"""Static checks of the notebooks' conventions, and tests of refresh.py. nbval executes them."""

import ast
import inspect
import re
import runpy
from pathlib import Path

import nbformat
import pytest

from kanpnp import admm, psnr
from kanpnp.teaching.exercises import UNATTEMPTED

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"
refresh = runpy.run_path(NOTEBOOKS / "refresh.py")


@pytest.fixture(
    scope="module", params=sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.stem
)
def path(request):
    return request.param


@pytest.fixture(scope="module")
def notebook(path):
    return nbformat.read(path, as_version=4)


def get_code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def find_stale_source_cells(notebook):
    cells = [c for c in get_code_cells(notebook) if c.source.startswith(refresh["SOURCE_PREFIX"])]
    return [cell for cell in cells if cell.source != refresh["render_source_cell"](cell)]


def test_source_cells_match_package(notebook):
    assert not find_stale_source_cells(notebook), "run notebooks/refresh.py"


@pytest.mark.slow
def test_refresh_fills_source_cell_and_stores_outputs(tmp_path):
    header = "# Source: kanpnp.optim.admm.admm, kanpnp.utils.metrics.psnr"
    sources = ["from __future__ import annotations", f"{header}\nstale = True", "psnr.__module__"]
    title = nbformat.v4.new_markdown_cell("**Run time.** About 0 seconds.")
    notebook = nbformat.v4.new_notebook(cells=[title, *map(nbformat.v4.new_code_cell, sources)])
    assert find_stale_source_cells(notebook) == [notebook.cells[2]]

    nbformat.write(notebook, tmp_path / "example.ipynb")
    seconds = refresh["refresh_notebook"](tmp_path / "example.ipynb")
    notebook = nbformat.read(tmp_path / "example.ipynb", 4)
    title, _, source_cell, last_cell = notebook.cells
    expected = f"{header}\n{inspect.getsource(admm)}\n\n{inspect.getsource(psnr)}"
    assert source_cell.source == expected.rstrip()
    assert not find_stale_source_cells(notebook)
    assert last_cell.outputs[0].data["text/plain"] == "'__main__'"
    assert seconds <= int(title.source.split()[-2]) < seconds + 5


def test_notebook_opens_with_goals_and_closes_with_summary(notebook):
    first, last = notebook.cells[0].source, notebook.cells[-1].source
    assert all(part in first for part in ["**Goals.**", "**You need**", "**Run time.** About"])
    assert all(part in last for part in ["## Summary", "## References"])


def test_exercises_are_blank_and_unused_by_later_cells(notebook):
    answers = set()
    for cell in get_code_cells(notebook):
        tree = ast.parse(cell.source)
        assert not answers & {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        if "exercise" in cell.metadata.get("tags", []):
            assert cell.outputs[0].text.startswith(UNATTEMPTED)
            answers |= {node.name for node in tree.body if isinstance(node, ast.FunctionDef)}
    assert len(answers) >= 2


def test_sliders_are_created_only_by_explore(notebook):
    assert not any(re.search(r"interact|Slider", cell.source) for cell in get_code_cells(notebook))


def test_stored_outputs_are_sequential_static_and_error_free(notebook, path):
    cells = get_code_cells(notebook)
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    outputs = [output for cell in cells for output in cell.outputs]
    assert not [out for out in outputs if out.output_type == "error" or out.get("name") == "stderr"]
    assert "widgets" not in notebook.metadata
    assert refresh["WIDGET_MIME_TYPE"] not in path.read_text(encoding="utf-8")
    assert path.stat().st_size < 1.2e6


def test_relative_links_resolve(notebook):
    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    targets = re.findall(r"\]\((?!https?:|#)([\w./-]+\.\w+)", prose)
    assert targets or "Open in Colab" in prose  # stamp.py makes all links absolute
    for target in targets:
        assert (NOTEBOOKS / target).exists(), target
