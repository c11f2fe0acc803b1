"""Refresh the stored outputs: python notebooks/refresh.py [NOTEBOOK ...]

This copies the package's code into the "# Source:" cells, executes each notebook, and stores its
outputs and its run time.
"""

import base64
import inspect
import math
import pkgutil
import re
import sys
import time
from io import BytesIO
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbformat import NotebookNode
from PIL import Image

WIDGET_MIME_TYPE = "application/vnd.jupyter.widget-view+json"
SOURCE_PREFIX = "# Source: "
MAX_PNG_LENGTH = (
    100_000  # base64 characters; larger figures are photos, which JPEG compresses better
)


def render_source_cell(cell: NotebookNode) -> str:
    """Return the header of `cell`, followed by the source code of the objects that it names.

    The header lists dotted names, separated by ", ": "# Source: kanpnp.optim.admm.admm".
    """
    header = cell.source.partition("\n")[0]
    names = header.removeprefix(SOURCE_PREFIX).split(", ")
    return (
        f"{header}\n" + "\n\n".join(inspect.getsource(pkgutil.resolve_name(n)) for n in names)[:-1]
    )


def refresh_notebook(path: Path) -> float:
    """Execute the notebook at `path`, overwrite it, and return its run time in seconds."""
    notebook = nbformat.read(path, as_version=4)
    code_cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    for cell in code_cells:
        if cell.source.startswith(SOURCE_PREFIX):
            cell.source = render_source_cell(cell)
    start = time.perf_counter()
    client = NotebookClient(notebook, record_timing=False, store_widget_state=False)
    client.coalesce_streams = True
    client.execute(cwd=path.parent)
    seconds = time.perf_counter() - start

    for cell in code_cells:
        cell.outputs = [*filter(should_store, cell.outputs)]
        for output in cell.outputs:
            compress_large_png(output.get("data", {}))
    first_cell = notebook.cells[0]
    rounded_seconds = 5 * math.ceil(seconds / 5)
    first_cell.source = re.sub(
        r"(?<=\*\*Run time\.\*\* About )\d+", str(rounded_seconds), first_cell.source
    )
    nbformat.write(notebook, path)
    return seconds


def should_store(output: NotebookNode) -> bool:
    """Return False for a widget, which reopens as an error, and for a cleared progress bar."""
    return "data" not in output or (
        WIDGET_MIME_TYPE not in output.data and any(output.data.values())
    )


def compress_large_png(data: dict[str, str]) -> None:
    """Replace a PNG longer than MAX_PNG_LENGTH in the MIME bundle `data` with a JPEG, in place."""
    if len(data.get("image/png", "")) > MAX_PNG_LENGTH:
        figure, jpeg = Image.open(BytesIO(base64.b64decode(data.pop("image/png")))), BytesIO()
        figure.convert("RGB").save(jpeg, "JPEG", quality=90, subsampling=0)
        data["image/jpeg"] = base64.b64encode(jpeg.getvalue()).decode()


if __name__ == "__main__":
    for path in [*map(Path, sys.argv[1:])] or sorted(Path(__file__).parent.glob("*.ipynb")):
        print(f"{path.name}: {refresh_notebook(path):.0f} s", flush=True)
