"""Signal handling: SIGINT during libvips calls, and cleanup on SIGTERM and SIGHUP."""

import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pyvips

# Windows has no SIGHUP.
TERMINATION_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]


def run_interruptibly[T](function: Callable[[], T], image: pyvips.Image) -> T:
    """Return `function()`, run in a worker thread. An interrupt cancels the evaluation of `image`.

    In the main thread, Python would raise KeyboardInterrupt inside pyvips's logging callback,
    which prints and discards it.
    """
    with ThreadPoolExecutor(1) as pool:
        try:
            return pool.submit(function).result()
        except (KeyboardInterrupt, SystemExit):
            image.set_kill(True)
            raise


@contextmanager
def exit_on_termination() -> Iterator[None]:
    """Raise SystemExit on termination signals that have no handler, so that cleanup code runs."""

    def raise_system_exit(number: int, _: object) -> None:
        raise SystemExit(128 + number)  # the exit status that a shell reports for the signal

    is_main_thread = threading.current_thread() is threading.main_thread()
    unhandled = [
        number
        for number in TERMINATION_SIGNALS
        if is_main_thread and signal.getsignal(number) == signal.SIG_DFL
    ]
    for number in unhandled:
        signal.signal(number, raise_system_exit)
    try:
        yield
    finally:
        for number in unhandled:
            signal.signal(number, signal.SIG_DFL)
