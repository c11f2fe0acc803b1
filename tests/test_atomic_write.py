import os
import signal
import stat
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from kanpnp.io.atomic_write import check_destination, write_atomically


def write_file(path, overwrite=False, during_write=lambda: None):
    with write_atomically(path, overwrite) as temporary_path:
        temporary_path.write_text("new")
        during_write()


def read_directory(directory):
    return {path.name: path.read_text() for path in directory.iterdir()}


def test_write_atomically_preserves_concurrently_created_file(tmp_path):
    path = tmp_path / "a"
    with pytest.raises(FileExistsError, match="a exists"):
        write_file(path, during_write=lambda: path.write_text("concurrent"))
    assert read_directory(tmp_path) == {"a": "concurrent"}
    write_file(path, overwrite=True)
    assert read_directory(tmp_path) == {"a": "new"}


def test_write_atomically_changes_nothing_on_interrupt(tmp_path):
    def raise_interrupt():
        raise KeyboardInterrupt

    (tmp_path / "old").write_text("original")
    for name in ("old", "absent"):
        with pytest.raises(KeyboardInterrupt):
            write_file(tmp_path / name, name == "old", raise_interrupt)
    assert read_directory(tmp_path) == {"old": "original"}


@pytest.mark.parametrize("name", ["missing/a", "a" * 300], ids=["no directory", "long name"])
def test_check_destination_rejects_unwritable_path(tmp_path, name):
    with pytest.raises(OSError, match="cannot write"):
        check_destination(tmp_path / name, overwrite=True)
    assert not read_directory(tmp_path)


posix_only = pytest.mark.skipif(
    sys.platform == "win32", reason="needs POSIX modes, links and signals"
)


@posix_only
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_write_atomically_preserves_mode_and_updates_mtime(tmp_path, mode):
    path = tmp_path / "a"
    path.write_text("old")
    path.chmod(mode)
    os.utime(path, (0, 0))
    write_file(path, overwrite=True)
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", mode)
    assert path.stat().st_mtime > 0


@posix_only
def test_write_atomically_follows_symlink(tmp_path):
    link, target_directory = tmp_path / "link", tmp_path / "target_directory"
    target_directory.mkdir()
    (target_directory / "a").touch(0o600)
    link.symlink_to("target_directory/a")
    with pytest.raises(FileExistsError):
        write_file(link)
    write_file(link, overwrite=True)
    assert link.is_symlink()
    assert read_directory(target_directory) == {"a": "new"}
    assert stat.S_IMODE(link.stat().st_mode) == 0o600


@posix_only
def test_write_atomically_rejects_fifo(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="not a regular file"):
        write_file(tmp_path / "pipe", overwrite=True)
    assert (tmp_path / "pipe").is_fifo()


@posix_only
def test_write_atomically_preserves_signal_handlers(tmp_path):
    previous_handler = signal.signal(signal.SIGHUP, signal.SIG_IGN)  # as nohup sets it
    try:
        write_file(tmp_path / "a", during_write=lambda: signal.raise_signal(signal.SIGHUP))
        assert signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    finally:
        signal.signal(signal.SIGHUP, previous_handler)
    assert read_directory(tmp_path) == {"a": "new"}


def test_write_atomically_works_in_worker_thread(tmp_path):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(write_file, tmp_path / "a").result()
    assert read_directory(tmp_path) == {"a": "new"}
