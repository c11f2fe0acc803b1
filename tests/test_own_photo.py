"""The back end of notebook 10's panel. test_browser.py tests the front end."""

import base64
import threading
from io import BytesIO

import numpy as np
import pytest
import tifffile
from PIL import Image

from kanpnp.teaching import panel_backend
from kanpnp.teaching.panel import PhotoPanel
from kanpnp.teaching.panel_backend import CHUNK_BYTES, TASKS, PanelBackend
from kanpnp.utils.progress import track_progress

BASELINE_PRIOR = "No prior (the control)"


@pytest.fixture
def backend():
    return PanelBackend()


def upload(backend, name, content):
    file = backend.allocate_file(name)
    backend.append_chunk(file, base64.b64encode(content).decode())
    backend.select_photo(file, name)
    return file


def download(backend, file):
    content = b""
    while chunk := backend.read_chunk(file, len(content)):
        assert len(chunk) < 1e6  # Colab's limit
        content += base64.b64decode(chunk)
    return content


def wait_for_job(backend):
    backend._worker.join()
    return backend.get_state()


def restore(backend, file, task="Denoise", crop_origin=None):
    backend.start_job(file, task, BASELINE_PRIOR, crop_origin)
    state = wait_for_job(backend)
    assert state["status"] == ""
    return state["results"][-1]


def make_png(width, height):
    file = BytesIO()
    Image.linear_gradient("L").resize((width, height)).save(file, "PNG")
    return file.getvalue()


@pytest.mark.parametrize("task", TASKS)
def test_task_writes_file_of_reported_size(backend, task):
    result = restore(backend, backend.get_state()["photo"]["file"], task)
    content, size = download(backend, result["file"]), 128 * TASKS[task][1]().scale
    assert Image.open(BytesIO(content)).size == (result["width"], result["height"]) == (size, size)
    assert len(content) == result["size"]


def test_start_job_restores_requested_photo_under_unique_name(backend):
    first, second = (
        upload(backend, "a.png", make_png(40, 30)),
        upload(backend, "a.png", make_png(50, 20)),
    )
    results = [restore(backend, file) for file in (first, second)]
    assert [(result["name"], result["width"]) for result in results] == [
        ("a-denoised-control.png", 40),
        ("a-denoised-control-2.png", 50),
    ]


@pytest.mark.parametrize("name", ["..", "../up.png", "a\\b.p\\g", "x" * 300 + ".png", "nul\0.png"])
def test_upload_accepts_unusual_file_name(backend, name):
    assert restore(backend, upload(backend, name, make_png(40, 30)))["name"].endswith(
        "-denoised-control.png"
    )
    assert backend.get_state()["photo"]["name"] == name


@pytest.mark.parametrize(("name", "reason"), [("a.HEIC", "is HEIC"), ("a.dng", "is camera RAW")])
def test_select_photo_names_unsupported_file_and_keeps_state(backend, name, reason):
    before = backend.get_state()
    with pytest.raises(ValueError, match=f"^{name} {reason}.*still sample.png"):
        upload(backend, name, b"no image")
    assert backend.get_state() == before


def test_tiff_result_keeps_bit_depth_and_has_png_previews(backend):
    file = BytesIO()
    tifffile.imwrite(file, np.linspace(0, 60_000, 400 * 30).reshape(30, 400).astype("u2"))
    result = restore(backend, upload(backend, "deep.TIF", file.getvalue()), crop_origin=[0, 80])
    assert result["name"] == "deep-square-denoised-control.tif"
    assert tifffile.imread(BytesIO(download(backend, result["file"]))).dtype == "u2"
    for preview in ("before", "after"):
        assert Image.open(BytesIO(download(backend, result[preview])), formats=["PNG"]).size == (
            320,
            30,
        )


def test_read_chunk_reassembles_file(backend):
    file, content = (
        backend.allocate_file("any"),
        np.random.default_rng(0).bytes(2 * CHUNK_BYTES + 1),
    )
    backend.append_chunk(file, base64.b64encode(content).decode())
    assert download(backend, file) == content


def test_failed_job_is_reported_and_next_job_runs(backend, monkeypatch):
    def raise_value_error(source, *_, **__):
        raise ValueError(f"{source} is too large")

    file = backend.get_state()["photo"]["file"]
    with monkeypatch.context() as patch:
        patch.setattr(panel_backend, "restore_file", raise_value_error)
        backend.start_job(file, "Denoise", BASELINE_PRIOR)
        assert (
            wait_for_job(backend)["status"]
            == "sample.png was not restored: sample.png is too large"
        )
    assert restore(backend, file)["name"] == "sample-denoised-control.png"


def test_running_job_blocks_others_and_can_be_stopped(backend, monkeypatch):
    halfway, resume = threading.Event(), threading.Event()

    def train_until_resumed(*_, **__):
        for step in track_progress(range(4), "training"):
            if step == 2:
                halfway.set()
                resume.wait()

    monkeypatch.setattr(panel_backend, "restore_file", train_until_resumed)
    job = backend.get_state()["photo"]["file"], "Denoise", BASELINE_PRIOR
    backend.start_job(*job)
    assert halfway.wait(60)
    assert backend.get_state()["status"] == "sample.png: training, 50%"
    with pytest.raises(ValueError, match="Another photo"):
        backend.start_job(*job)
    backend.stop_job()
    resume.set()
    assert wait_for_job(backend)["status"].startswith("Stopped")


def test_panel_replies_with_error_message(monkeypatch):
    panel, replies = PhotoPanel(), []
    monkeypatch.setattr(panel, "send", replies.append)
    panel._handle_request(panel, {"id": "a", "method": "allocate_file", "args": ["me.png"]}, [])
    panel._handle_request(
        panel, {"id": "b", "method": "read_chunk", "args": [replies[0]["value"], 0]}, []
    )
    assert replies[1]["id"] == "b"
    assert "No such file" in replies[1]["error"]
