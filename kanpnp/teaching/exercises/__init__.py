"""The checks for the notebooks' exercises, one module for each notebook.

A check calls a student's function on test inputs, and prints a hint that omits the solution. Each
has the name of the function that it checks, whose specification is in the notebook.
"""

import dis
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from traceback import walk_tb
from typing import Any

import torch

Answer = Callable[..., Any]
UNATTEMPTED, WRONG, CORRECT = "Not attempted yet.", "Not yet.", "Correct."
UNCHECKED = "Could not check."


class WrongAnswerError(Exception):
    """An answer failed a check. The message is the hint for the student."""


def exercise(check: Callable[[Answer], None]) -> Callable[[Answer], None]:
    """Decorate `check` to print its result instead of raising, so that later cells still run.

    Args:
        check: Calls the student's function, and raises WrongAnswerError if it is wrong.

    Returns:
        A function of the answer that prints CORRECT, WRONG, UNATTEMPTED or UNCHECKED, and a hint.
    """

    @wraps(check)
    def run_check(answer: Answer) -> None:
        last_output: list[Any] = []

        def call_answer(*args: Any, **kwargs: Any) -> Any:
            value = answer(*args, **kwargs)
            expect(value is not None, "Your function returns None. Is a `return` missing?")
            last_output[:] = [value]
            return value

        def is_raised_by_answer(error: Exception) -> bool:
            """Also match by module: the check may call a function that the answer returned."""
            module = getattr(answer, "__module__", None)
            return any(
                frame.f_code is call_answer.__code__ or frame.f_globals.get("__name__") == module
                for frame, _ in walk_tb(error.__traceback__)
            )

        try:
            with _suppress_library_warnings(), torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(0)  # deterministic test inputs
                check(wraps(answer)(call_answer))
        except WrongAnswerError as hint:
            print(WRONG, hint)
        except Exception as error:
            print(_describe_error(error, is_raised_by_answer(error), last_output))
        else:
            print(CORRECT)

    return run_check


def expect(condition: object, hint: str) -> None:
    """Raise WrongAnswerError(`hint`) unless `condition` is true."""
    if not condition:
        raise WrongAnswerError(hint)


def expect_same_shape(actual: object, expected: object) -> None:
    """Raise WrongAnswerError unless two numbers or arrays have the same shape."""
    shape, expected_shape = (tuple(torch.as_tensor(x).shape) for x in (actual, expected))
    expect(
        shape == expected_shape, f"The result has shape {shape}, and should have {expected_shape}."
    )


def is_close(actual: object, expected: object, tolerance: float = 1e-4) -> bool:
    """Return whether two numbers or arrays agree, with `tolerance` as both rtol and atol.

    Raises:
        WrongAnswerError: Their shapes differ.
    """
    first, second = (
        torch.as_tensor(x).detach().cpu().to(torch.cdouble) for x in (actual, expected)
    )
    expect_same_shape(first, second)
    return torch.allclose(first, second, rtol=tolerance, atol=tolerance)


@contextmanager
def _suppress_library_warnings() -> Iterator[None]:
    """Suppress warnings that a student cannot fix: torch's internal ones, and the checks' own."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "`torch.jit.script`")  # torch.func.jvp uses it
        warnings.filterwarnings("ignore", module=__name__)
        yield


def _describe_error(error: Exception, is_from_answer: bool, last_output: list[Any]) -> str:
    cause = f"{type(error).__name__}: {error}"
    if is_from_answer and _is_stub(error):
        return f"{UNATTEMPTED} Replace the `raise` line with your answer, and run the cell again."
    if is_from_answer:
        return f"{WRONG} Trying your function raised {cause}"
    if not last_output:
        return f"{UNCHECKED} The fault is in the check, not in your answer. It raised {cause}"
    return (
        f"{UNCHECKED} Your function ran, and returned a value of type "
        f"{_describe_type(last_output[0])}. If the exercise asks for that, the fault is in the "
        f"check, which then raised {cause}"
    )


def _is_stub(error: Exception) -> bool:
    """Distinguish a stub's `raise` from torch's NotImplementedError for an unsupported dtype."""
    traceback = error.__traceback__
    assert traceback is not None
    while traceback.tb_next:
        traceback = traceback.tb_next
    is_raise_statement = (
        dis.opname[traceback.tb_frame.f_code.co_code[traceback.tb_lasti]] == "RAISE_VARARGS"
    )
    is_in_torch = traceback.tb_frame.f_globals.get("__name__", "").startswith("torch.")
    return isinstance(error, NotImplementedError) and is_raise_statement and not is_in_torch


def _describe_type(value: object) -> str:
    if isinstance(value, torch.Tensor):
        return f"Tensor ({value.dtype}, shape {tuple(value.shape)})"
    return type(value).__name__
