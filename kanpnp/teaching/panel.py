"""Notebook 10's photo panel. panel.js renders it, and calls `PanelBackend` by message passing.

ipywidgets' `FileUpload` sends a file as one message, and a phone's photo exceeds the size limit.
"""

from functools import cache
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from kanpnp.cli.messages import USER_ERRORS, translate_memory_errors
from kanpnp.teaching.panel_backend import CHUNK_BYTES, CROP_SIZE, PRIORS, TASKS, PanelBackend

REMOTE_METHODS = (
    "get_state",
    "allocate_file",
    "append_chunk",
    "read_chunk",
    "select_photo",
    "start_job",
    "stop_job",
)


@cache
def get_backend() -> PanelBackend:
    """Return the kernel's single back end, so that re-running the panel's cell keeps its state."""
    return PanelBackend()


class PhotoPanel(anywidget.AnyWidget):
    """A widget to upload a photo, restore it, compare input and output, and download the result."""

    _esm = Path(__file__).with_suffix(".js")
    _css = Path(__file__).with_suffix(".css")
    settings = traitlets.Dict(
        {"tasks": [*TASKS], "priors": [*PRIORS], "cropSize": CROP_SIZE, "chunkBytes": CHUNK_BYTES}
    ).tag(sync=True)

    def __init__(self) -> None:
        super().__init__()
        self._backend = get_backend()
        self.on_msg(self._handle_request)

    def __repr__(self) -> str:
        """Return the text that Jupyter shows instead of the widget in an untrusted notebook."""
        return "Run this cell to show the panel."

    def _handle_request(self, _widget: object, request: dict[str, Any], _buffers: object) -> None:
        if request.get("method") not in REMOTE_METHODS:
            return
        try:
            with translate_memory_errors():
                reply = {"value": getattr(self._backend, request["method"])(*request["args"])}
        except Exception as error:  # an exception in a callback would reach only Jupyter's log
            reply = {"error": str(error) if isinstance(error, USER_ERRORS) else repr(error)}
        self.send({"id": request["id"], **reply})
