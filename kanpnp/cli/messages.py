"""One-line error messages for the terminal."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

# Errors that input or the environment can cause. Any other is a bug, and keeps its traceback.
USER_ERRORS = (ValueError, OSError, ImportError, FloatingPointError, MemoryError)
# torch and its back ends report allocation failures as a RuntimeError with one of these strings.
OUT_OF_MEMORY_MARKERS = (
    "out of memory",
    "allocate memory",
    "not enough memory",
    "bad_alloc",
    "alloc_failed",
)


@contextmanager
def translate_memory_errors() -> Iterator[None]:
    """Re-raise any allocation failure in the block as a MemoryError with a one-line message."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        text = str(error).lower()
        if isinstance(error, RuntimeError) and not any(
            marker in text for marker in OUT_OF_MEMORY_MARKERS
        ):
            raise
        hint = "use --device cpu" if "cuda" in text else "close other programs"
        raise MemoryError(f"out of memory; {hint}, or crop the image") from error


def escape_unprintable(text: object) -> str:
    r"""Return `str(text)` with control characters and undecodable file name bytes escaped.

    >>> print(escape_unprintable("été\n.png"))
    été\n.png
    """
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def print_error(error: object) -> None:
    """Print `error` to stderr as one line."""
    print(f"kanpnp: error: {escape_unprintable(error)}", file=sys.stderr)
