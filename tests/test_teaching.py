"""The exercise decorator and the sliders."""

import subprocess
import sys
import warnings

import matplotlib.pyplot as plt
import pytest
import torch

from kanpnp.teaching import explore
from kanpnp.teaching.exercises import (
    CORRECT,
    UNATTEMPTED,
    UNCHECKED,
    WRONG,
    exercise,
    is_close,
    your_own_photo,
)


def capture_check_output(capsys, check, source):
    """Return what `check` prints for the function `answer`, defined by `source` in __main__."""
    namespace = {"__name__": "__main__", "torch": torch}
    exec(source, namespace)
    check(namespace["answer"])
    return capsys.readouterr().out


@pytest.mark.parametrize(
    ("body", "prefix"),
    [
        ("raise NotImplementedError", UNATTEMPTED),
        ("raise NotImplementedError('later')", UNATTEMPTED),
        ("return (c > t).abs()", f"{WRONG} Trying your function raised"),
        ("return c.long().softmax(0)", f"{WRONG} Trying your function raised"),
        ("return torch.nn.Module()(c)", f"{WRONG} Trying your function raised NotImplemented"),
        ("return 1 / 0", f"{WRONG} Trying your function raised ZeroDivisionError"),
        ("c.abs()", f"{WRONG} Your function returns None"),
        ("return 'c'", f"{UNCHECKED} Your function ran, and returned a value of type str"),
    ],
)
def test_exercise_attributes_error_to_its_cause(capsys, body, prefix):
    source = f"def answer(c, t): {body}"
    assert capture_check_output(capsys, your_own_photo.garrote, source).startswith(prefix)


def test_exercise_attributes_error_in_returned_function_to_answer(capsys):
    source = "def answer(denoiser): return lambda v, sigma: v.mirror()"
    assert "your function raised Attr" in capture_check_output(
        capsys, your_own_photo.symmetrised, source
    )


@pytest.mark.parametrize("call_count", [0, 1])
@pytest.mark.parametrize("error_type", [KeyError, NotImplementedError])
def test_exercise_attributes_own_error_to_check(capsys, call_count, error_type):
    @exercise
    def check_and_raise(answer):
        for _ in range(call_count):
            answer()
        raise error_type

    printed = capture_check_output(capsys, check_and_raise, "def answer(): return 1")
    assert printed.startswith(UNCHECKED)
    assert "the fault is in the check" in printed.lower()


def test_is_close_compares_imaginary_parts():
    assert is_close(torch.tensor(1 + 1e-7j), 1.0)
    assert not is_close(torch.tensor(1 + 1j), torch.tensor(1 - 1j))


def test_exercise_propagates_warning_from_answer(capsys):
    def warn_and_return():
        warnings.warn("mine", stacklevel=1)
        return 1

    with pytest.warns(UserWarning, match="mine"):
        exercise(lambda answer: answer())(warn_and_return)


@pytest.mark.slow
def test_exercise_suppresses_jvp_warning():
    program = (  # torch warns only once in a process
        "import torch; from kanpnp.teaching.exercises import exercise; x = torch.ones(1);"
        "exercise(lambda answer: answer())(lambda: torch.func.jvp(torch.sin, (x,), (x,)))"
    )
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (process.stdout.strip(), process.stderr) == (CORRECT, "")


def test_explore_reads_current_variables_and_displays_errors():
    heights = [1, 2, 3]
    slider, error_label, figure = explore(
        lambda n: plt.bar([0, 1], [1, heights[n]]), n=range(3)
    ).children
    first = figure.value
    heights[1] = 9
    slider.index = 0
    slider.index = 1
    assert figure.value != first

    heights.pop()
    slider.index = 2
    assert "IndexError" in error_label.value
    assert figure.layout.display == "none"
    slider.index = 1
    assert (error_label.value, figure.layout.display) == ("", None)


@pytest.mark.parametrize("choices", [[0, 1, 2], [2, 1, 0], [0]])
def test_explore_raises_error_at_slider_extremes(choices):
    with pytest.raises(ZeroDivisionError):
        explore(lambda n: plt.plot([1 / n]), n=choices)
