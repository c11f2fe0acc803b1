"""Atomic file writes that replace an existing file only with `overwrite=True`."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from kanpnp.io.interrupts import exit_on_termination


def check_destination(path: str | Path, overwrite: bool) -> None:
    """Raise the OSError that `write_atomically(path, overwrite)` would, before any computation."""
    with _create_temporary_path(Path(path), overwrite) as temporary_path:
        temporary_path.touch()


@contextmanager
def write_atomically(
    path: str | Path, overwrite: bool, source: str | Path | None = None
) -> Iterator[Path]:
    """Write to a temporary file, and rename it to `path` if the block raises no exception.

    Args:
        path: the destination. A symbolic link is followed.
        overwrite: whether to replace an existing file, whose permissions are then preserved.
        source: a file whose permissions are the upper limit for those of `path`.

    Yields:
        The temporary path, which has the same file name as `path`.
    """
    path = Path(path)
    with _create_temporary_path(path, overwrite) as temporary_path:
        yield temporary_path
        if not overwrite:
            # Exclusive creation fails if another process has created `path` since the first check.
            # A hard link would need only one step, but FAT and Google Drive do not support them.
            path.touch(exist_ok=False)
        elif path.exists():
            _copy_permissions(path, temporary_path)
        try:
            if source is not None:
                _limit_permissions(source, temporary_path)
            temporary_path.replace(path.resolve())
        except BaseException:
            if not overwrite and temporary_path.exists():
                path.unlink()
            raise


@contextmanager
def _create_temporary_path(path: Path, overwrite: bool) -> Iterator[Path]:
    exists_message = f"{path} exists; choose another path, or pass --overwrite or overwrite=True"
    if os.path.isdir(path):
        raise IsADirectoryError(f"{path} is a directory")
    if os.path.exists(path) and not os.path.isfile(path):
        raise OSError(f"{path} is a device or a pipe, not a regular file")
    if os.path.lexists(path) and not overwrite:
        raise FileExistsError(exists_message)
    try:
        parent = path.resolve().parent  # a rename is atomic only within one file system
        with exit_on_termination(), TemporaryDirectory(prefix=".kanpnp-", dir=parent) as directory:
            yield Path(directory, path.name)
    except FileExistsError as error:
        raise FileExistsError(exists_message) from error
    except OSError as error:
        raise type(error)(f"cannot write {path}: {error.strerror or error}") from error


def _copy_permissions(source: Path, target: Path) -> None:
    if sys.platform != "win32":
        with suppress(PermissionError):  # the group requires membership, and the owner root
            os.chown(target, -1, source.stat().st_gid)
            os.chown(target, source.stat().st_uid, -1)
    with suppress(PermissionError):  # FAT has no permissions
        shutil.copystat(source, target)  # the mode and the ACL, but also the timestamps
        os.utime(target)


def _limit_permissions(source: str | Path, target: Path) -> None:
    source_status, target_status = os.stat(source), target.stat()
    allowed = source_status.st_mode & 0o777
    if source_status.st_gid != target_status.st_gid:  # its members are "others" for `source`
        allowed &= 0o707 | (allowed & 0o007) << 3
    if sys.platform != "win32":  # there, the mode is only a read-only flag
        with suppress(PermissionError):  # FAT has no permissions
            target.chmod(target_status.st_mode & allowed)
