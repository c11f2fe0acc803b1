"""Context managers that set torch's global state, and restore it on exit."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch


class _CallerState(NamedTuple):
    device: torch.device
    precisions: list[tuple[Any, str]]  # (backend, fp32_precision) for each one that was changed


_caller_state: ContextVar[_CallerState | None] = ContextVar("caller_state", default=None)


@contextmanager
def enable_autograd() -> Iterator[None]:
    """Record gradients, even inside `torch.no_grad` or `torch.inference_mode`."""
    with torch.inference_mode(False), torch.enable_grad():
        yield


@contextmanager
def use_float32() -> Iterator[None]:
    """Make float32 the default dtype."""
    previous = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        yield
    finally:
        torch.set_default_dtype(previous)


def use_default_device(device: str | torch.device) -> AbstractContextManager[object]:
    """Make `device` the default. That slows every operation, so it is skipped if it already is."""
    device = torch.device(device)
    return nullcontext() if torch.get_default_device() == device else device


@contextmanager
def use_deterministic_mode(device: torch.device) -> Iterator[None]:
    """Make computation on `device` reproducible, whatever global state the caller has set.

    Autograd is on, float32 has full precision, and cuDNN is deterministic. The default device is
    the CPU, so that a seed gives the same random numbers on every device.
    """
    backends: Any = torch.backends  # its attributes are created at run time
    caller = _CallerState(torch.get_default_device(), [])
    with ExitStack() as stack:
        stack.callback(_caller_state.reset, _caller_state.set(caller))
        stack.enter_context(enable_autograd())
        stack.enter_context(use_default_device("cpu"))
        stack.enter_context(torch.autocast(device.type, enabled=False))
        stack.enter_context(_set_attribute("deterministic", [(backends.cudnn, True)]))
        stack.enter_context(_set_attribute("benchmark", [(backends.cudnn, False)]))
        # Parents come first: a backend that inherits its precision must still do so afterwards.
        cudnn, mkldnn = backends.cudnn, backends.mkldnn
        for backend in (
            backends,
            cudnn,
            cudnn.conv,
            backends.cuda.matmul,
            mkldnn.conv,
            mkldnn.matmul,
        ):
            if backend.fp32_precision != "ieee":
                caller.precisions.append((backend, backend.fp32_precision))
                stack.enter_context(_set_attribute("fp32_precision", [(backend, "ieee")]))
        yield


@contextmanager
def use_caller_state() -> Iterator[None]:
    """Restore the caller's default device and precision, to run a user's denoiser or operator.

    Such code may use torch's older flags, such as `cudnn.allow_tf32`, and these raise an error
    while they disagree with `fp32_precision`.
    """
    device, precisions = _caller_state.get() or (torch.get_default_device(), [])
    with use_default_device(device), _set_attribute("fp32_precision", precisions):
        yield


@contextmanager
def _set_attribute(name: str, assignments: Iterable[tuple[Any, object]]) -> Iterator[None]:
    with ExitStack() as stack:
        for owner, value in assignments:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield
