"""Mapping of input files and directories to output paths."""

import os
from collections.abc import Sequence
from pathlib import Path

from kanpnp.io.reading import RAW_SUFFIXES, UNSUPPORTED_SUFFIXES
from kanpnp.io.writing import OUTPUT_FORMATS

# In an input directory, an unsupported image is reported, whereas other files are only listed.
IMAGE_SUFFIXES = (
    *OUTPUT_FORMATS,
    ".bmp",
    ".jfif",
    ".mpo",
    ".pgm",
    *RAW_SUFFIXES,
    *UNSUPPORTED_SUFFIXES,
)


class FileBatch:
    """The input and output paths of one command.

    Args:
        inputs: image files, or directories of them.
        output: a file, or a directory in which each output has the name of its input.
    """

    def __init__(self, inputs: Sequence[str], output: str) -> None:
        self.output = Path(output)
        self.sources = [file for name in inputs for file in _list_images(Path(name))]
        self.skipped = [path for name in inputs for path in _list_skipped(Path(name))]
        has_multiple_inputs = len(inputs) > 1 or os.path.isdir(inputs[0])
        is_directory = output.endswith(("/", os.sep)) or os.path.isdir(output)
        self.has_output_directory = has_multiple_inputs or is_directory
        # The last argument of `kanpnp upscale *.png` is an input, and must not be overwritten.
        is_file = os.path.isfile(self.output) or self.output.suffix.lower() in IMAGE_SUFFIXES
        if has_multiple_inputs and is_file and not is_directory:
            raise ValueError(f"multiple inputs require an output directory, not {output}")
        self._input_ids = {_get_file_id(path) for path in self.sources if os.path.exists(path)}
        self._sources_by_target: dict[str, Path] = {}

    def contains_path(self, path: Path) -> bool:
        """Return whether `path` is an input or an output, ignoring case."""
        paths = [*self.sources, *map(self._get_target, self.sources)]
        return str(path.resolve()).casefold() in {str(p.resolve()).casefold() for p in paths}

    def reserve_target(self, source: Path) -> Path:
        """Return the output path for `source`, or raise FileExistsError on a name collision."""
        target = self._get_target(source)
        if not self.has_output_directory:
            return target
        key = target.name.casefold()  # macOS and Windows file systems are case-insensitive
        if other_source := self._sources_by_target.get(key):
            raise FileExistsError(f"{source} and {other_source} have the same output, {target}")
        if os.path.exists(target) and _get_file_id(target) in self._input_ids:
            raise FileExistsError(f"{target} is an input; choose another output directory")
        self._sources_by_target[key] = source
        return target

    def _get_target(self, source: Path) -> Path:
        name = source.name if source.suffix.lower() in OUTPUT_FORMATS else f"{source.stem}.png"
        return self.output / name if self.has_output_directory else self.output


def _list_images(path: Path) -> list[Path]:
    if not os.path.isdir(path):
        return [path]
    files = list(filter(_is_image_file, _list_visible(path)))
    if not files:
        raise FileNotFoundError(f"{path} contains no images")
    return files


def _list_skipped(path: Path) -> list[Path]:
    entries = _list_visible(path) if os.path.isdir(path) else []
    return [entry for entry in entries if not _is_image_file(entry)]


def _list_visible(directory: Path) -> list[Path]:
    return [path for path in sorted(directory.iterdir()) if not path.name.startswith(".")]


def _is_image_file(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES and not os.path.isdir(path)


def _get_file_id(path: Path) -> tuple[int, int]:
    """Return (device, inode), which is the same for all links to a file."""
    status = path.stat()
    return status.st_dev, status.st_ino
