"""Progress bars, shown in a terminal or a notebook and silent in a pipe."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

from tqdm import tqdm

Tracker = Callable[[Any, str], Iterable[Any]]  # the signature of `track_progress`
_tracker: ContextVar[Tracker | None] = ContextVar("tracker", default=None)


def track_progress[T](items: Iterable[T], label: str) -> Iterable[T]:
    """Iterate over `items`, and show a progress bar titled `label`."""
    if tracker := _tracker.get():
        return tracker(items, label)
    if request := _get_notebook_request_id():
        intervals = {"delay": 0.3, "mininterval": 0.3}  # seconds; a short loop leaves no output
        return tqdm(
            items,
            label,
            leave=False,
            file=_get_output_line(request),
            position=0,
            ncols=80,
            **intervals,
        )
    return tqdm(items, label, leave=False, disable=None)


@contextmanager
def use_tracker(tracker: Tracker) -> Iterator[None]:
    """Send this thread's loops through `tracker`, instead of a progress bar."""
    token = _tracker.set(tracker)
    try:
        yield
    finally:
        _tracker.reset(token)


def disable_progress() -> AbstractContextManager[None]:
    """Hide nested progress bars."""
    return use_tracker(lambda items, label: items)


def _get_notebook_request_id() -> str | None:
    """Return the ID of the running cell execution, or None outside a notebook."""
    shell: Any = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return shell.get_parent().get("msg_id") if hasattr(shell, "kernel") else None


class _OutputLine:
    """A file that shows its last line in a notebook.

    tqdm's own bar there is a widget, which turns into an error when the notebook is reopened.
    """

    encoding = "utf-8"

    def __init__(self) -> None:
        self._output: Any = None

    def write(self, text: str) -> None:
        from IPython.display import display

        line = {"text/plain": text.strip()}
        if self._output is None:
            self._output = display(line, raw=True, display_id=True)
        else:
            self._output.update(line, raw=True)


@lru_cache(maxsize=1)
def _get_output_line(request: str) -> _OutputLine:
    """A cell's bars share one line, since each line leaves a gap when it is cleared."""
    return _OutputLine()
