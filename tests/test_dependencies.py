"""The version constraints in pyproject.toml, environment.yml and .ci/colab.txt."""

import re
import tomllib
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from packaging.requirements import Requirement
from packaging.version import Version

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
CONDA_ENVIRONMENT = (ROOT / "environment.yml").read_text()
CONDA_NAMES = {"pytorch": "torch", "matplotlib-base": "matplotlib"}


def parse_versions(text, operator):
    pairs = re.findall(rf"([\w-]+){operator}(\d+(?:\.\d+)*)", text)
    return {name: Version(version) for name, version in pairs}


def select_requirements(lines, python_version):
    """Return {name: specifier} for the `lines` whose markers match `python_version`."""
    return {
        requirement.name: requirement.specifier
        for requirement in map(Requirement, lines)
        if not requirement.marker or requirement.marker.evaluate({"python_version": python_version})
    }


COLAB_REQUIREMENTS = PROJECT["dependencies"] + EXTRAS["notebooks"]  # what the setup cell installs
FLOORS = parse_versions(str(COLAB_REQUIREMENTS), ">=")
COLAB_VERSIONS = parse_versions((ROOT / ".ci/colab.txt").read_text(), "==")


def test_colab_install_replaces_no_package():
    specifiers = select_requirements(COLAB_REQUIREMENTS, "3.13")
    assert specifiers.keys() - COLAB_VERSIONS.keys() == {"pykan", "pyvips", "pyvips-binary"}
    for name in specifiers.keys() & COLAB_VERSIONS.keys():
        assert COLAB_VERSIONS[name] in specifiers[name], name
        # An upper bound would force a downgrade after Colab's next update.
        assert [clause.operator for clause in specifiers[name]] == [">="], name


@pytest.mark.parametrize("name", sorted(COLAB_VERSIONS.keys() - {"ipykernel", "ipython"}))
def test_floor_equals_colab_version(name):
    floor = FLOORS[name].release
    assert floor == COLAB_VERSIONS[name].release[: len(floor)]


def test_conda_floors_equal_pyproject_floors():
    conda_floors = parse_versions(CONDA_ENVIRONMENT, ">=")
    conda_floors = {CONDA_NAMES.get(name, name): floor for name, floor in conda_floors.items()}
    names = FLOORS.keys() - {"pyvips", "pyvips-binary"}  # pip installs these with the package
    assert {name: conda_floors.get(name) for name in names} == {
        name: FLOORS[name] for name in names
    }


@pytest.mark.parametrize(
    ("lines", "python_version"),
    [
        (EXTRAS["notebooks"], "3.14"),
        (EXTRAS["course"], "3.13"),
        (re.findall(r"- (pygments\S*)", CONDA_ENVIRONMENT), "3.13"),
    ],
    ids=["notebooks", "course", "conda"],
)
def test_requirements_exclude_pygments_3(lines, python_version):
    assert "3.0.0" not in select_requirements(lines, python_version)["pygments"]


@pytest.mark.slow
def test_kernel_traceback_has_no_escaped_ansi_codes():
    source = "def divide():\n    return 1 / 0\n\ndivide()"
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)])
    NotebookClient(notebook, allow_errors=True).execute()
    (error,) = notebook.cells[0].outputs
    traceback = "\n".join(error.traceback)
    assert "\x1b[" in traceback  # it is coloured
    assert "return 1 / 0" in re.sub(r"\x1b\[[\d;]*m", "", traceback), "install pygments<3"
