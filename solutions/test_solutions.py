"""Each exercise's check accepts correct answers, and prints the expected hint for a mistake."""

import ast
import importlib
import inspect
import re
import runpy
from pathlib import Path

import nbformat
import pytest

from kanpnp.teaching.exercises import CORRECT, WRONG

SOLUTIONS = Path(__file__).parent


def collect_exercises():
    """Yield (topic, the AST of the notebook's stub) for every exercise."""
    for path in sorted((SOLUTIONS.parent / "notebooks").glob("*.ipynb")):
        cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
        (topic,) = re.findall(r"exercises import (\w+) as check", "".join(c.source for c in cells))
        for cell in cells:
            if "exercise" in cell.metadata.get("tags", []):
                stub = next(
                    n for n in ast.parse(cell.source).body if isinstance(n, ast.FunctionDef)
                )
                yield pytest.param(topic, stub, id=f"{topic}-{stub.name}")


@pytest.mark.parametrize(("topic", "stub"), list(collect_exercises()))
def test_check_accepts_solutions_and_hints_at_mistakes(topic, stub, capsys):
    check = getattr(importlib.import_module(f"kanpnp.teaching.exercises.{topic}"), stub.name)
    solutions = runpy.run_path(SOLUTIONS / f"{topic}.py")
    solution = solutions[stub.name]
    assert list(inspect.signature(solution).parameters) == [arg.arg for arg in stub.args.args]
    alternatives = [
        alternative
        for target, alternative in solutions.get("ALTERNATIVES", [])
        if target is solution
    ]
    for answer in [solution, *alternatives]:
        check(answer)
        assert capsys.readouterr().out.strip() == CORRECT

    mistakes = [
        (wrong, hint) for target, wrong, hint in solutions["MISTAKES"] if target is solution
    ]
    assert mistakes
    for wrong, hint in mistakes:
        check(wrong)
        output = capsys.readouterr().out
        assert output.startswith(WRONG)
        assert hint in output
