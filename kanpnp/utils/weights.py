"""The weights of the small networks that ship with the package, as .npz files."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import nn


def save_weights(network: nn.Module, path: str | Path) -> None:
    """Write the weights in half precision."""
    arrays = {name: weights.half().numpy() for name, weights in network.state_dict().items()}
    np.savez(path, allow_pickle=False, **arrays)


def load_weights[Network: nn.Module](build: Callable[[], Network], path: str | Path) -> Network:
    """Return `build()` on the CPU, in float32, with the weights in `path` and no gradients."""
    with torch.device("meta"):  # random initialisation would advance the global generator
        network = build()
    with np.load(path) as arrays:
        weights = {name: torch.from_numpy(array).float() for name, array in arrays.items()}
    network.load_state_dict(weights, assign=True)
    return network.requires_grad_(False)
