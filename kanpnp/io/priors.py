"""Save a trained prior, and load it again. docs/usage.md describes the format."""

import inspect
import json
import zlib
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import torch

from kanpnp.baselines.paper import PatchDenoiser
from kanpnp.denoisers.base import Prior
from kanpnp.denoisers.kan import BASES, KAN
from kanpnp.denoisers.kan_denoiser import KANDenoiser
from kanpnp.io.atomic_write import check_destination, write_atomically
from kanpnp.io.kernels import NPY_HEADER_ERRORS
from kanpnp.lipschitz.certified_denoiser import RidgeDenoiser
from kanpnp.utils.torch_state import use_default_device
from kanpnp.utils.validation import check_number, check_positive

FORMAT = 2  # a change to any denoiser's formula needs a new number, and a migration from this one
KINDS: dict[str, type[Prior]] = {
    "kan": KANDenoiser,
    "paper": PatchDenoiser,
    "certified": RidgeDenoiser,
}
SAVABLE = (*KINDS, "kan-fourier", "kan-symbolic")  # the values of `prior=` that give one of those
OPTIONAL_SETTINGS = ("filter_size", "threshold", "energy_offset", "energy_gain")
MAX_BYTES = 10**7  # far above the size of any default prior
MAX_SETTING = 256
LOAD_ERRORS = (
    AttributeError,
    BadZipFile,
    EOFError,
    KeyError,
    RuntimeError,
    zlib.error,
    *NPY_HEADER_ERRORS,
)


def save_prior(prior: object, path: str | Path, *, overwrite: bool = False) -> None:
    """Write a `Result.prior` to the .npz file `path`, which may exist only with `overwrite`."""
    kind = next((name for name, type_ in KINDS.items() if type(prior) is type_), None)
    network = getattr(prior, "network", None)
    if kind is None or not isinstance(prior, Prior) or not isinstance(network, KAN | None):
        raise ValueError(f"only these priors can be saved: {', '.join(SAVABLE)}")
    check_prior_destination(path, overwrite)
    settings: dict[str, Any] = {"channels": prior.channels}
    if kind == "kan" and network is not None:
        filters, hidden, _ = network.widths
        (basis,) = (name for name, type_ in BASES.items() if type(network.basis) is type_)
        settings |= {
            "filters": filters,
            "hidden": hidden,
            "grid": network.basis.grid,
            "degree": network.basis.degree,
            "basis": basis,
        }
        defaults = inspect.signature(KANDenoiser).parameters
        values = {name: getattr(prior, name) for name in OPTIONAL_SETTINGS}
        settings |= {
            name: value for name, value in values.items() if value != defaults[name].default
        }
    _check_settings(settings)
    header = json.dumps({"format": FORMAT, "kind": kind, "settings": settings})
    weights: dict[str, Any] = {key: w.cpu().numpy() for key, w in prior.state_dict().items()}
    with write_atomically(path, overwrite) as temporary_path:
        np.savez(temporary_path, header=header, **weights)


def check_prior_destination(path: str | Path, overwrite: bool) -> None:
    """Raise an error if `save_prior` could not write to `path`."""
    if Path(path).suffix != ".npz":
        raise ValueError(f"{path} must end in .npz")
    check_destination(path, overwrite)


def load_prior(path: str | Path) -> Prior:
    """Return the prior that `save_prior` wrote, on the CPU. Loading runs no code from the file."""
    try:
        with open(path, "rb") as stream, np.load(stream, allow_pickle=False) as file:
            if sum(member.file_size for member in file.zip.infolist()) > MAX_BYTES:
                raise ValueError("too large")
            header = json.loads(file["header"].item())
            if header["format"] == FORMAT:
                return _build_prior(header, {key: file[key] for key in file if key != "header"})
    except LOAD_ERRORS as error:
        raise ValueError(f"{path} is damaged, or not a saved kanpnp prior") from error
    raise ValueError(f"{path} has format {header['format']}, and this kanpnp reads {FORMAT}")


def _check_settings(settings: dict[str, Any]) -> None:
    """Limit the memory that a file can make `load_prior` allocate."""
    for name, value in settings.items():
        if isinstance(value, int | float):
            check_positive(name, value)
            check_number(
                f"a saved prior's {name}", value, 0, 16 if name == "filter_size" else MAX_SETTING
            )


def _build_prior(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> Prior:
    _check_settings(header["settings"])
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise ValueError("not finite")
    with (
        use_default_device("cpu"),
        torch.random.fork_rng(devices=[]),
    ):  # its initial weights are random
        prior = KINDS[header["kind"]](**header["settings"])
    prior.load_state_dict({key: torch.from_numpy(array) for key, array in arrays.items()})
    return prior
