import importlib.util
import re
import runpy
import shutil
import subprocess
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path

import nbformat
import pytest

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
stamp = runpy.run_path(ROOT / "notebooks/stamp.py")
REPOSITORY = "https://github.com/owner/course"


@pytest.fixture
def notebook_path(tmp_path):
    path = Path(shutil.copy(NOTEBOOKS[0], tmp_path))
    run_stamp(path)
    return path


def run_stamp(path, *arguments):
    stamp["main"](arguments, path.parent)
    return nbformat.read(path, 4)


def get_setup_source(notebook):
    (cell,) = [cell for cell in notebook.cells if "setup" in cell.metadata.get("tags", [])]
    return cell.source


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_setup_cell_matches_template(path):
    location = re.search(r'URL = [(\s]*"(.*)"|$', get_setup_source(nbformat.read(NOTEBOOKS[0], 4)))[
        1
    ]
    expected = stamp["render_setup_cell"](location or "")
    assert get_setup_source(nbformat.read(path, 4)) == expected, "run notebooks/stamp.py"


def test_stamp_is_repeatable_and_reversible_and_keeps_outputs(notebook_path):
    unstamped, before = notebook_path.read_bytes(), nbformat.read(notebook_path, 4)
    run_stamp(notebook_path, "https://github.com/former/course")
    notebook = run_stamp(notebook_path, f"{REPOSITORY}.git/", "--branch", "autumn/v2")
    assert f'URL = "{REPOSITORY}.git@autumn/v2"' in get_setup_source(notebook)
    (link,) = re.findall(r"\]\(https://colab\S*?/github/(\S+)\)", notebook.cells[0].source)
    assert link == f"owner/course/blob/autumn/v2/notebooks/{notebook_path.name}"
    assert notebook.cells[2:] == before.cells[2:]
    run_stamp(notebook_path)
    assert notebook_path.read_bytes() == unstamped


def test_stamp_makes_links_absolute_only_for_github(tmp_path):
    blob = "github.com/owner/course/blob/autumn/v2"
    colab = "colab.research.google.com/github/owner/course/blob/autumn/v2"
    raw = "raw.githubusercontent.com/owner/course/autumn/v2"
    stamped = {
        "[a](../docs/a.md#part)": f"[a](https://{blob}/docs/a.md#part)",
        "[a](../docs/)": f"[a](https://{blob}/docs/)",
        "[a](a.ipynb)": f"[a](https://{colab}/notebooks/a.ipynb)",
        "![a](a.svg)": f"![a](https://{raw}/notebooks/a.svg)",
        '<img src="a.svg">': f'<img src="https://{raw}/notebooks/a.svg">',
    }
    unchanged = [
        "[a](#part)",
        "[a](https://github.com/other/a.md)",
        "`layers[0](x.T)`",
        "$f[k](.)$",
    ]
    for file in ["docs/a.md", "notebooks/a.svg"]:
        (tmp_path / file).parent.mkdir()
        (tmp_path / file).touch()
    path, cell = tmp_path / "notebooks/a.ipynb", nbformat.v4.new_markdown_cell
    cells = [cell("# Title"), *map(cell, [*stamped, *unchanged])]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), path)

    run_stamp(path, "https://github.com/former/course")
    notebook = run_stamp(path, REPOSITORY, "--branch", "autumn/v2")
    assert [cell.source for cell in notebook.cells[1:]] == [*stamped.values(), *unchanged]
    assert run_stamp(path, "https://git.example.org/a/b").cells == cells


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_stamp_rewrites_all_relative_links_reversibly(path):
    notebook = nbformat.read(path, 4)
    stamp["stamp_notebook"](notebook, path)
    unstamped = [cell.source for cell in notebook.cells]
    stamp["stamp_notebook"](notebook, path, REPOSITORY)
    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    assert not re.findall(r"\]\((?:\.\./|\w+\.ipynb)\S*", prose)
    stamp["stamp_notebook"](notebook, path)
    assert [cell.source for cell in notebook.cells] == unstamped


def test_stamp_adds_no_badge_for_other_hosts(notebook_path):
    assert "Colab" not in run_stamp(notebook_path, "https://git.example.org/a/b").cells[0].source


@pytest.mark.parametrize(
    "arguments",
    [
        ['https://example.org/a"b'],
        ["https://example.org/a b"],
        ["https://me:secret@example.org/a"],
        ["git@github.com:owner/course.git"],
        [f"{REPOSITORY}/tree/main"],
        [REPOSITORY, "--branch", "a)b"],
        ["--branch", "main"],
    ],
)
def test_stamp_rejects_invalid_arguments_without_writing(notebook_path, arguments, capsys):
    before = notebook_path.read_bytes()
    with pytest.raises(SystemExit):
        run_stamp(notebook_path, *arguments)
    assert len(capsys.readouterr().err.splitlines()) == 1
    assert notebook_path.read_bytes() == before


def test_setup_cell_passes_ruff_for_any_url_length(tmp_path):
    pytest.importorskip("ruff")
    for length in [0, *range(88, 100), 150]:
        location = REPOSITORY.ljust(length, "x") if length else ""
        (tmp_path / f"cell{length}.py").write_text(stamp["render_setup_cell"](location) + "\n")
    for command in (["check"], ["format", "--check"]):
        options = ["--no-cache", "--config", ROOT / "pyproject.toml", tmp_path]
        subprocess.run([sys.executable, "-m", "ruff", *command, *options], check=True)


@pytest.fixture
def pip_calls(monkeypatch):
    calls = []

    def run_fake_pip(command, **_):
        calls.append(command)
        return subprocess.CompletedProcess(command, int("gone" in command[-1]), "", "not found")

    monkeypatch.setattr(subprocess, "run", run_fake_pip)
    return calls


@pytest.mark.parametrize("location", ["", REPOSITORY])
def test_setup_cell_skips_pip_if_kanpnp_is_installed(location, pip_calls):
    exec(stamp["render_setup_cell"](location), {})
    assert not pip_calls


@pytest.mark.parametrize("spec", [None, ModuleSpec("kanpnp", None)], ids=["missing", "namespace"])
def test_setup_cell_runs_pip_or_asks_for_url(spec, pip_calls, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: spec)
    with pytest.raises(AssertionError, match="Set URL above"):
        exec(stamp["render_setup_cell"](""), {})
    exec(stamp["render_setup_cell"](REPOSITORY), {})
    requirement = f"kanpnp[notebooks] @ git+{REPOSITORY}"
    assert pip_calls == [[sys.executable, "-m", "pip", "install", requirement]]
    with pytest.raises(AssertionError, match="not found"):
        exec(stamp["render_setup_cell"](f"{REPOSITORY}-gone"), {})
