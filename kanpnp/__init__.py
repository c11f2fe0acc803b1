"""Plug-and-play image restoration with a KAN trained on the observed image alone.

The public names are listed in __init__.pyi. They load on first use, so that `kanpnp --help` does
not wait for torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
