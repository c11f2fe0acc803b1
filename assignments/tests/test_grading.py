"""The lecturer's commands in docs/teaching.md, run on a copy of this directory."""

import csv
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import nbformat
import pytest

ASSIGNMENTS = Path(__file__).parents[1]
NAMES = sorted(path.name for path in (ASSIGNMENTS / "source").glob("[!.]*"))
HIDDEN_BLOCK = re.compile(r"### BEGIN (?:SOLUTION|HIDDEN TESTS)(.*?)### END", re.DOTALL)


def read_notebook(directory, name):
    return nbformat.read(directory / name / f"{name}.ipynb", 4)


def run_nbgrader(directory, *arguments):
    subprocess.run([sys.executable, "-m", "nbgrader", *arguments], cwd=directory, check=True)


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    directory = tmp_path_factory.mktemp("course")
    shutil.copytree(ASSIGNMENTS / "source", directory / "source")
    shutil.copy(ASSIGNMENTS / "nbgrader_config.py", directory)
    run_nbgrader(directory, "generate_assignment", "*", "--force")
    return directory


@pytest.fixture(scope="module")
def marks(course):
    shutil.copytree(ASSIGNMENTS / "source", course / "submitted/model")
    shutil.copytree(ASSIGNMENTS / "release", course / "submitted/blank")

    # Two answers that pass the visible tests. Only the second is correct.
    notebook = read_notebook(ASSIGNMENTS / "release", "1_wiener")
    cells = {cell.metadata.nbgrader.grade_id: cell for cell in notebook.cells}
    cells["convolve"].source = "convolve = lambda x, k: k[0, 0] * x[:, 1:] + k[0, 1] * x[:, :-1]"
    cells[
        "expected_error"
    ].source = "expected_error = lambda K, P, s: (1 / (K.abs() ** 2 / s**2 + 1 / P)).mean()"
    (course / "submitted/partial/1_wiener").mkdir(parents=True)
    nbformat.write(notebook, course / "submitted/partial/1_wiener/1_wiener.ipynb")

    run_nbgrader(course, "autograde", "*")
    run_nbgrader(course, "export")
    with open(course / "grades.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert {float(row["max_score"]) for row in rows} == {100}
    return {(row["student_id"], row["assignment"]): float(row["score"]) for row in rows}


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_autograde_scores_solutions_60_and_stubs_0(course, marks, name):
    assert marks["model", name] == 60
    assert marks["blank", name] == 0
    # The experiment is marked by hand. Its asserts verify the model answers' claims.
    cells = read_notebook(course / "autograded/model", name).cells
    assert not [out for cell in cells for out in cell.get("outputs", []) if "ename" in out]


@pytest.mark.slow
def test_autograde_restores_hidden_tests(marks):
    assert marks["partial", "1_wiener"] == 10


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_release_matches_generated_assignment(course, name):
    stored, generated = (
        read_notebook(directory / "release", name).cells for directory in (ASSIGNMENTS, course)
    )
    assert stored == generated, 'in assignments/, run: nbgrader generate_assignment "*" --force'


def test_git_archive_excludes_answers_and_hidden_tests(tmp_path):
    def run_git(*arguments):
        command = ["git", f"--git-dir={tmp_path / 'git'}", "--work-tree=.", *arguments]
        return subprocess.check_output(command, cwd=ASSIGNMENTS.parent, text=True).strip()

    run_git("init")
    run_git("add", ".gitattributes", "assignments", "solutions")
    run_git("archive", "--output", tmp_path / "handout.tar", run_git("write-tree"))
    with tarfile.open(tmp_path / "handout.tar") as archive:
        files = {member.name for member in archive if member.isfile()}
    released = {f"assignments/release/{name}/{name}.ipynb" for name in NAMES}
    assert files == {".gitattributes", "assignments/README.md", "assignments/project.md", *released}

    for name in NAMES:
        pairs = zip(
            read_notebook(ASSIGNMENTS / "source", name).cells,
            read_notebook(ASSIGNMENTS / "release", name).cells,
            strict=True,
        )
        for source, release in pairs:
            assert not release.get("outputs")
            if source.cell_type == "markdown" and source.metadata.nbgrader.solution:
                assert release.source == "YOUR ANSWER HERE"
            elif source.metadata.nbgrader.solution or source.metadata.nbgrader.grade:
                (hidden,) = HIDDEN_BLOCK.findall(source.source)
                public = source.source.replace(hidden, "").splitlines()
                stub = ["# YOUR CODE HERE", "raise NotImplementedError()"]
                assert set(release.source.split()) <= set(" ".join(public + stub).split())
