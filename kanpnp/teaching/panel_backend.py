"""The back end of notebook 10's panel: file storage, and restoration in a worker thread."""

import base64
import re
import threading
from collections.abc import Callable, Collection, Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from torch import Tensor
from torch.nn import functional as F

from kanpnp.cli.file_pipeline import restore_file
from kanpnp.cli.messages import USER_ERRORS, translate_memory_errors
from kanpnp.io.images import load_image, save_image
from kanpnp.io.reading import read_image_data
from kanpnp.io.writing import write_image_data
from kanpnp.operators.convolution import Blur, Convolution, Denoising, SuperResolution
from kanpnp.utils.progress import use_tracker
from kanpnp.utils.samples import sample_image

TASKS: dict[str, tuple[str, Callable[..., Convolution]]] = {  # (file name suffix, operator factory)
    "Upscale 2x": ("2x", partial(SuperResolution, 2)),
    "Upscale 4x": ("4x", partial(SuperResolution, 4)),
    "Denoise": ("denoised", Denoising),
    "Deblur": ("deblurred", Blur),
}
PRIORS = {"KAN prior": "kan", "No prior (the control)": "none"}
CROP_SIZE = 320  # pixels; the square crop for a fast preview
MAX_THUMBNAIL_SIZE = 480  # pixels
CHUNK_BYTES = 500_000  # per message; the limit is 10 MB in Jupyter and 1 MB in Colab


@dataclass(frozen=True)
class Photo:
    """An upload. `name` is the user's file name; `file` and `thumbnail` are storage names."""

    name: str
    width: int
    height: int
    file: str
    thumbnail: str


@dataclass(frozen=True)
class RestoredPhoto:
    """A result. `name` is the download name; `file`, `before` and `after` are storage names."""

    name: str
    width: int
    height: int
    size: int  # bytes
    notes: list[str]
    file: str
    before: str  # `before` and `after` are PNG previews, since browsers cannot display TIFF
    after: str


class JobCancelled(Exception):
    """Raised in the worker thread after `stop_job`."""


class PanelBackend:
    """Stores the panel's files, and runs one restoration job at a time.

    Files are immutable, and have generated storage names in a temporary directory. A job runs in a
    worker thread, so that the panel can poll its progress, read files or cancel it.
    """

    def __init__(self) -> None:
        self._temporary_directory = TemporaryDirectory(prefix="kanpnp-")
        self._file_ids = count()
        self._photos: list[Photo] = []
        self._results: list[RestoredPhoto] = []
        self._status = ""
        self._stop_requested = threading.Event()
        self._worker = threading.Thread()
        sample = self.allocate_file("sample.png")
        save_image(SuperResolution(2).A(sample_image()), self._get_path(sample))
        self.select_photo(sample, "sample.png")

    def get_state(self) -> dict[str, Any]:
        """Return the busy flag, the status text, the current photo and all results, for JSON."""
        busy = self._worker.is_alive()  # read first: once it is false, the other fields are final
        return {
            "busy": busy,
            "status": "Stopping" if busy and self._stop_requested.is_set() else self._status,
            "photo": asdict(self._photos[-1]),
            "results": [*map(asdict, self._results)],
        }

    def allocate_file(self, name: str) -> str:
        """Return a new storage name that keeps only the suffix of the user's file `name`."""
        suffix = re.search(r"\.[a-z0-9]{1,5}\Z", name.lower())
        return f"file{next(self._file_ids)}{suffix[0] if suffix else ''}"

    def append_chunk(self, file: str, data: str) -> None:
        """Append base64-encoded `data` to `file`."""
        with self._get_path(file).open("ab") as stream:
            stream.write(base64.b64decode(data))

    def read_chunk(self, file: str, offset: int) -> str:
        """Return up to CHUNK_BYTES of `file` from `offset`, base64-encoded. At EOF, return ""."""
        with self._get_path(file).open("rb") as stream:
            stream.seek(offset)
            return base64.b64encode(stream.read(CHUNK_BYTES)).decode()

    def select_photo(self, file: str, name: str) -> None:
        """Make the uploaded `file` the current photo, displayed as `name`.

        Raises:
            ValueError: `file` cannot be decoded. The current photo is then unchanged.
        """
        try:
            image = load_image(self._get_path(file))  # a full decode also detects truncation
        except ValueError as error:
            self._get_path(file).unlink()
            reason = str(error).replace(str(self._get_path(file)), name)
            raise ValueError(f"{reason}. The photo is still {self._photos[-1].name}.") from error
        height, width = image.shape[-2:]
        thumbnail = F.avg_pool2d(
            image, (max(height, width) - 1) // MAX_THUMBNAIL_SIZE + 1, ceil_mode=True
        )
        self._photos.append(Photo(name, width, height, file, self._save_png(thumbnail)))
        self._status = ""

    def start_job(
        self, file: str, task: str, prior: str, crop_origin: list[int] | None = None
    ) -> None:
        """Start restoring a photo in the worker thread.

        Args:
            file: The photo's storage name.
            task: A key of TASKS.
            prior: A key of PRIORS.
            crop_origin: [top, left] of a CROP_SIZE square, or None for the whole photo.

        Raises:
            ValueError: Another job is running.
        """
        if self._worker.is_alive():
            raise ValueError("Another photo is being restored. Wait for it, or stop it.")
        (photo,) = [photo for photo in self._photos if photo.file == file]
        self._status = f"{photo.name}: measuring"
        self._stop_requested.clear()
        job = photo, task, prior, crop_origin
        self._worker = threading.Thread(target=self._run_job, args=job, daemon=True)
        self._worker.start()

    def stop_job(self) -> None:
        """Cancel the running job at its next progress update."""
        self._stop_requested.set()

    def _run_job(self, photo: Photo, task: str, prior: str, crop_origin: list[int] | None) -> None:
        def track_job[T](items: Collection[T], label: str) -> Iterator[T]:
            for index, item in enumerate(items):
                if self._stop_requested.is_set():
                    raise JobCancelled
                self._status = f"{photo.name}: {label}, {index / len(items):.0%}"
                yield item
            self._status = f"{photo.name}: working"

        try:
            with use_tracker(track_job), translate_memory_errors():
                self._results.append(self._restore_photo(photo, task, prior, crop_origin))
            self._status = ""
        except JobCancelled:
            self._status = f"Stopped. {photo.name} was not restored."
        except Exception as error:  # the notebook does not show a worker thread's traceback
            reason = str(error) if isinstance(error, USER_ERRORS) else repr(error)
            reason = reason.replace(str(self._get_path(photo.file)), photo.name)
            self._status = f"{photo.name} was not restored: {reason}"

    def _restore_photo(
        self, photo: Photo, task: str, prior: str, crop_origin: list[int] | None
    ) -> RestoredPhoto:
        name_suffix, operator = TASKS[task]
        is_tiff = photo.file.endswith((".tif", ".tiff"))
        suffix = ".tif" if is_tiff else ".png"  # both are lossless
        source, target = self._get_path(photo.file), self._get_path(self.allocate_file(suffix))
        if crop_origin is not None:
            source = _crop_file(source, self._get_path(self.allocate_file(suffix)), *crop_origin)
        result = restore_file(source, target, operator(), prior=PRIORS[prior], effort="fast")

        height, width = result.image.shape[-2:]
        region = "the whole" if crop_origin is None else "a square"
        name_parts = [
            Path(photo.name).stem[:50],
            *["square"] * (crop_origin is not None),
            name_suffix,
        ]
        name_parts += ["control"] * (PRIORS[prior] == "none")
        return RestoredPhoto(
            self._make_unique_name("-".join(name_parts), suffix),
            width,
            height,
            target.stat().st_size,
            [f"From {region} of {photo.name}.", *result.findings],
            target.name,
            before=self._save_png(load_image(source)),
            after=self._save_png(load_image(target)) if is_tiff else target.name,
        )

    def _make_unique_name(self, stem: str, suffix: str) -> str:
        used_names = {result.name for result in self._results}
        names = (f"{stem}-{n}{suffix}" if n > 1 else stem + suffix for n in count(1))
        return next(name for name in names if name not in used_names)

    def _save_png(self, image: Tensor) -> str:
        file = self.allocate_file(".png")
        save_image(image, self._get_path(file))
        return file

    def _get_path(self, file: str) -> Path:
        return Path(self._temporary_directory.name, Path(file).name)


def _crop_file(source: Path, target: Path, top: int, left: int) -> Path:
    image_file = read_image_data(source)
    window = (..., slice(top, top + CROP_SIZE), slice(left, left + CROP_SIZE))
    alpha = None if image_file.alpha is None else image_file.alpha[window]
    write_image_data(
        replace(image_file, pixels=image_file.pixels[window], alpha=alpha), target, False
    )
    return target
