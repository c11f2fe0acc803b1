"""Each check, with its hidden tests, rejects likely mistakes and accepts other correct answers."""

import functools
from pathlib import Path

import nbformat
import pytest
import torch
import unusual_answers
from wrong_answers import MUTATIONS

NOTEBOOKS = sorted((Path(__file__).parents[1] / "source").glob("*/*.ipynb"))
ALTERNATIVES = [name for name in vars(unusual_answers) if "_by_" in name]


@functools.cache
def read_code_cells(path):
    cells = nbformat.read(path, 4).cells
    return {c.metadata.nbgrader.grade_id: c.source for c in cells if c.cell_type == "code"}


PARTS = {
    name.removeprefix("check_"): read_code_cells(path)
    for path in NOTEBOOKS
    for name in read_code_cells(path)
    if name.startswith("check_")
}


@pytest.fixture(autouse=True)
def default_dtype():
    original = torch.get_default_dtype()
    yield
    torch.set_default_dtype(original)


def execute_preceding_cells(part):
    """Return the source notebook's namespace just before the check of `part`."""
    namespace = {"__name__": "__main__"}
    for name, source in PARTS[part].items():
        if name == f"check_{part}":
            break
        if not name.startswith("check_"):
            exec(source, namespace)
    return namespace


def test_parts_have_mutations_and_alternatives():
    assert set(PARTS) == set(MUTATIONS) == {name.partition("_by_")[0] for name in ALTERNATIVES}


@pytest.mark.parametrize(
    ("part", "old", "new"), [(part, *e) for part in MUTATIONS for e in MUTATIONS[part]]
)
def test_check_rejects_mutation(part, old, new):
    namespace, cells = execute_preceding_cells(part), PARTS[part]
    assert old in cells[part]
    exec(cells[part].replace(old, new), namespace)
    with pytest.raises((AssertionError, RuntimeError)):  # a NameError means a bad mutation
        exec(cells[f"check_{part}"], namespace)


@pytest.mark.parametrize("answer", ALTERNATIVES)
def test_check_accepts_alternative(answer):
    part = answer.partition("_by_")[0]
    namespace = execute_preceding_cells(part) | {part: getattr(unusual_answers, answer)}
    exec(PARTS[part][f"check_{part}"], namespace)
