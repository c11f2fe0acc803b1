"""Argument checks. Each raises a one-line error that names the argument and its value."""

import math
from collections.abc import Callable, Collection
from numbers import Integral, Real
from typing import Any

from torch import Tensor

MAX_PIXELS = 250_000_000
MAX_UNTILED_PIXELS = 50_000_000


def check_integer(name: str, value: object, low: int, high: float = math.inf) -> None:
    """Require an integer from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        limits = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise ValueError(f"{name} must be an integer {limits}, not {value!r}")


def check_number(name: str, value: object, low: float, high: float = math.inf) -> None:
    """Require a number from `low` to `high`."""
    if not isinstance(value, Real | Tensor) or not low <= float(value) <= high:
        limits = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise ValueError(f"{name} must be a number {limits}, not {value!r}")


def check_positive(name: str, value: object) -> None:
    """Require a finite number above zero."""
    if not isinstance(value, Real | Tensor) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be a positive number, not {value!r}")


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Require one of the strings in `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def check_flag(name: str, value: object) -> None:
    """Require True or False."""
    if value not in (True, False):
        raise ValueError(f"{name} must be True or False, not {value!r}")


def check_callable(name: str, value: object) -> None:
    """Require a class or a function."""
    if not callable(value):
        raise ValueError(f"{name} must be callable, not {value!r}")


def check_type(name: str, value: object, expected: Any) -> None:
    """Require an instance of the class `expected`."""
    if not isinstance(value, expected):
        raise ValueError(f"{name} must be a {expected.__name__}, not {value!r:.60}")


def check_items(name: str, value: object, check: Callable[[str, object], None]) -> None:
    """Require a non-empty collection, whose items all pass `check`."""
    if isinstance(value, str) or not isinstance(value, Collection) or len(value) == 0:
        raise ValueError(f"{name} must be a non-empty tuple, not {value!r}")
    for index, item in enumerate(value):
        check(f"{name}[{index}]", item)


def check_shape(name: str, x: object, channels: Collection[int] | None = None) -> None:
    """Require a float tensor of shape N x C x H x W, with C in `channels` if that is given."""
    if not isinstance(x, Tensor):
        raise TypeError(
            f"{name} must be a torch tensor, not {type(x).__name__}; convert a height x width x "
            "channels array with torch.from_numpy(array).permute(2, 0, 1)[None]"
        )
    if not x.is_floating_point():
        raise ValueError(
            f"{name} must hold floats in [0, 1], not {x.dtype}; divide 8-bit values by 255"
        )
    if x.ndim != 4 or x.numel() == 0 or (channels and x.shape[1] not in channels):
        expected = f" with C = {' or '.join(map(str, channels))}" if channels else ""
        raise ValueError(f"{name} must be N x C x H x W{expected}, not {tuple(x.shape)}")


def check_size(name: str, height: int, width: int, limit: int | None = None) -> None:
    """Require at most `limit` pixels (by default MAX_PIXELS), before any memory is allocated."""
    limit = limit or MAX_PIXELS
    if height * width > limit:
        raise ValueError(
            f"{name} has {width} x {height} pixels, past the limit of "
            f"{limit // 10**6} megapixels; crop the image"
        )
