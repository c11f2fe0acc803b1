"""End-to-end tests in JupyterLab, under headless Chromium."""

import json
import os
import re
import runpy
import secrets
import shutil
import subprocess
import sys
import time
from io import BytesIO
from pathlib import Path

import nbformat
import numpy as np
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook
from PIL import Image

from kanpnp.teaching.panel_backend import CROP_SIZE

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
ROOT = Path(__file__).parents[1]
TIMEOUT_SECONDS = 300  # only a failure waits this long
BASELINE_PRIOR = "No prior (the control)"  # fast, for tests that do not depend on the prior

pytestmark = [pytest.mark.slow, pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A copy of the repository, with no stamp."""
    copy = tmp_path_factory.mktemp("course")
    generated = shutil.ignore_patterns(".*", "*venv", "_build")
    shutil.copytree(ROOT, copy, dirs_exist_ok=True, ignore=generated)
    runpy.run_path(ROOT / "notebooks/stamp.py")["main"]([], copy / "notebooks")
    return copy


@pytest.fixture(scope="module")
def lab_url(tmp_path_factory, repository):
    """The URL of `jupyter lab`, started in the repository with none of the user's settings."""
    names = ["JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"]
    names += ["JUPYTERLAB_SETTINGS_DIR", "JUPYTERLAB_WORKSPACES_DIR"]
    directories = {name: tmp_path_factory.mktemp(name) for name in names}
    settings = directories["JUPYTERLAB_SETTINGS_DIR"] / "@jupyterlab"
    for name, values in {
        "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
        "notebook-extension/tracker": {"windowingMode": "none"},  # draw cells that are off screen
    }.items():
        (settings / name).parent.mkdir(parents=True)
        (settings / f"{name}.jupyterlab-settings").write_text(json.dumps(values))
    token = secrets.token_hex()
    arguments = [
        sys.executable,
        "-m",
        "jupyterlab",
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
    ]
    arguments += ["--port=0", "--expose-app-in-browser", "--LabApp.extension_manager=readonly"]
    arguments += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    arguments += ["--ServerApp.tornado_settings={'websocket_max_message_size': 1000000}"]  # Colab's
    environment = {**os.environ, **directories, "JUPYTER_TOKEN": token}
    with subprocess.Popen(arguments, cwd=repository, env=environment) as server:
        try:
            port = wait_for_port(server, directories["JUPYTER_RUNTIME_DIR"])
            yield f"http://127.0.0.1:{port}/lab?token={token}"
        finally:
            server.terminate()


def wait_for_port(server, runtime_directory):
    for _ in range(10 * TIMEOUT_SECONDS):
        assert server.poll() is None, "JupyterLab stopped"
        # The page that opens a browser is written after the file with the port.
        if any(runtime_directory.glob("jpserver-*-open.html")):
            return json.loads(next(runtime_directory.glob("jpserver-*.json")).read_text())["port"]
        time.sleep(0.1)
    pytest.fail("JupyterLab did not start")


@pytest.fixture(scope="module")
def page(lab_url):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        offline = ["--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=offline)
        page = browser.new_page(viewport={"width": 1400, "height": 1000})
        page.set_default_timeout(1000 * TIMEOUT_SECONDS)
        page.goto(lab_url)
        page.locator(".jp-Launcher").wait_for()
        yield page
        browser.close()


def execute_command(page, name, **args):
    script = "async ([name, args]) => { await jupyterapp.commands.execute(name, args) }"
    page.evaluate(script, [name, args])


def open_notebook(page, name):
    execute_command(page, "docmanager:open", path=f"notebooks/{name}")
    page.wait_for_function(
        """name => { const notebook = jupyterapp.shell.currentWidget;
            return notebook?.title.label == name && notebook.sessionContext.session?.kernel
                && notebook.sessionContext.kernelDisplayStatus == 'idle' }""",
        arg=name,
    )
    return page.locator(f"[id='{page.evaluate('jupyterapp.shell.currentWidget.id')}']")


def write_notebook(repository, name, *cells):
    kernel = {"name": "python3", "display_name": "Python 3"}
    notebook = new_notebook(cells=[*cells], metadata={"kernelspec": kernel})
    nbformat.write(notebook, repository / "notebooks" / name)


def run_cells(notebook, command_name, text):
    """Select the code cell that holds `text`, and execute the notebook command `command_name`."""
    notebook.locator(".jp-CodeCell", has_text=text).locator(".jp-InputPrompt").click()
    execute_command(notebook.page, f"notebook:{command_name}")
    assert not notebook.locator("[data-mime-type$='jupyter.stderr']").all_inner_texts()


def close_notebook(page, shut_down):
    execute_command(page, "docmanager:save")
    page.evaluate(
        """async shutDown => { const notebook = jupyterapp.shell.currentWidget;
            if (shutDown) await notebook.sessionContext.shutdown();
            notebook.dispose() }""",
        shut_down,
    )


class PanelDriver:
    """Drives notebook 10's panel through the browser."""

    NOTEBOOK = "10_your_own_photo.ipynb"

    def __init__(self, page):
        self.page, self.notebook = page, open_notebook(page, self.NOTEBOOK)
        self.find = self.notebook.locator(".kanpnp-panel").locator

    def run_cell(self):
        run_cells(self.notebook, "run-cell", "PhotoPanel()")
        self.wait_until_idle()

    def wait_until_idle(self):
        self.find(".upload:enabled").wait_for()

    def upload(self, name, content):
        with self.page.expect_file_chooser() as chooser:
            self.find(".upload").click()
        chooser.value.set_files({"name": name, "mimeType": "image/png", "buffer": content})
        self.wait_until_idle()
        return self.find("[role=alert]").inner_text()

    def start_job(self, task, prior=BASELINE_PRIOR, button="Restore the whole photo"):
        self.find("[aria-label=Task]").select_option(task)
        self.find("[aria-label=Prior]").select_option(prior)
        self.find("button", has_text=button).click()

    def restore(self, *args, **kwargs):
        self.start_job(*args, **kwargs)
        self.wait_until_idle()
        assert self.find("[role=status]").inner_text() == ""

    def download(self, name):
        """Download the image `name`, and assert that its name and size match the displayed ones."""
        link = self.page.get_by_text(f"Download {name}", exact=True)
        card = self.find(".result").filter(has=link)
        assert card.count() == 1, self.find(".result a").all_inner_texts()
        with self.page.expect_download() as download:
            card.locator("a").click()
        assert download.value.suggested_filename == re.sub("[<>]", "_", name)
        image = Image.open(BytesIO(download.value.path().read_bytes()))
        assert card.locator(".size").inner_text().startswith("{} x {} pixels".format(*image.size))
        return image


@pytest.fixture
def panel(page):
    """The tests share one kernel, so each uses unique file names."""
    panel = PanelDriver(page)
    if not panel.find(".upload").count():
        run_cells(panel.notebook, "run-all-above", "PhotoPanel()")
        panel.run_cell()
    return panel


@pytest.fixture(scope="module")
def sample(photo):
    return Image.fromarray((255 * photo[0].permute(1, 2, 0)).byte().numpy())


def encode_image(image, image_format="PNG", **options):
    file = BytesIO()
    image.save(file, image_format, **options)
    return file.getvalue()


def is_similar(result, source):
    resized = result.convert("RGB").resize(source.size, Image.BICUBIC)
    return np.abs(np.asarray(resized, float) - np.asarray(source.convert("RGB"))).mean() < 5


def test_panel_keeps_name_size_and_link_of_each_result(panel, sample):
    first, second = sample.crop((0, 0, 64, 48)).convert("RGBA"), sample.crop((64, 64, 128, 112))
    name = "<b>me & 'you'"
    assert not panel.upload(f"{name}.png", encode_image(first))
    assert panel.find(".name").inner_text() == f"{name}.png, 64 x 48 pixels"
    panel.restore("Upscale 2x", "KAN prior")
    assert not panel.upload("B.png", encode_image(second))
    panel.restore("Upscale 4x")

    a, b = panel.download(f"{name}-2x.png"), panel.download("B-4x-control.png")
    assert (a.mode, a.size, b.mode, b.size) == ("RGBA", (128, 96), "RGB", (256, 192))
    assert (is_similar(a, first), is_similar(b, second), is_similar(b, first)) == (
        True,
        True,
        False,
    )
    for alt_text, width in [("Before", 64), ("After", 256)]:
        image = panel.find(f"[alt={alt_text}]").first
        assert image.evaluate("image => image.decode().then(() => image.naturalWidth)") == width
        assert image.bounding_box()["width"] > 400


def test_panel_restores_crop_or_whole_photo_and_zooms(panel, sample):
    wide = sample.resize((2 * CROP_SIZE, 40))
    panel.upload("wide.png", encode_image(wide))
    panel.find(".photo").click(position={"x": 230, "y": 5})
    panel.restore("Denoise", button="Restore the square")
    panel.restore("Denoise")
    square = panel.download("wide-square-denoised-control.png")
    assert square.size == (CROP_SIZE, 40)
    assert is_similar(square, wide.crop((CROP_SIZE, 0, 2 * CROP_SIZE, 40)))
    assert panel.download("wide-denoised-control.png").size == wide.size

    card = panel.find(".result").first
    card.get_by_role("slider").fill("2")  # log2(zoom)
    card.locator(".pane").first.click(position={"x": 1, "y": 5})
    for pane in card.locator(".pane").all():
        pane_box, image_box = pane.bounding_box(), pane.locator("img").bounding_box()
        assert image_box["width"] == pytest.approx(4 * pane_box["width"])
        assert image_box["x"] == pytest.approx(pane_box["x"], abs=6)


def test_panel_uploads_12_mb_and_recovers_after_stop(panel, sample):
    noise = np.random.default_rng(0).integers(0, 256, (2000, 2100, 3), dtype=np.uint8)
    large = encode_image(Image.fromarray(noise), compress_level=0)  # a PNG has checksums
    assert len(large) > 12e6
    assert not panel.upload("large.png", large)
    assert panel.find(".name").inner_text() == "large.png, 2100 x 2000 pixels"
    panel.start_job("Upscale 2x", "KAN prior")
    panel.find(".stop").click()
    panel.wait_until_idle()
    assert panel.find("[role=status]").inner_text() == "Stopped. large.png was not restored."

    assert not panel.upload("small.png", encode_image(sample))
    panel.restore("Denoise")
    assert is_similar(panel.download("small-denoised-control.png"), sample)


def test_panel_names_invalid_file_and_keeps_results(panel, sample):
    jpeg = encode_image(sample, "JPEG", quality=95)
    panel.upload("good.jpg", jpeg)
    panel.restore("Denoise")
    bad = {"essay.png": b"no image", "half.jpg": jpeg[: len(jpeg) // 2], "empty.png": b""}
    for name, content in bad.items():
        problem = "is not a PNG" if name == "essay.png" else "is damaged"
        assert panel.upload(name, content).startswith(f"{name} {problem}")
        assert panel.find(".name").inner_text().startswith("good.jpg")
    assert is_similar(panel.download("good-denoised-control.png"), sample)

    close_notebook(panel.page, shut_down=False)
    reopened = PanelDriver(panel.page)
    reopened.run_cell()
    assert is_similar(reopened.download("good-denoised-control.png"), sample)


def test_repository_links_open_in_jupyterlab(page, repository):
    prose = "\n".join(
        cell.source
        for path in repository.glob("notebooks/[0-9]*.ipynb")
        for cell in nbformat.read(path, 4).cells
        if cell.cell_type == "markdown"
    )
    files = sorted({*re.findall(r"\]\(\.\./([\w./-]+\.(?!ipynb)\w+)[#)]", prose)})
    assert files
    links = " ".join(f"[{file}](../{file})" for file in files)
    write_notebook(repository, "links.ipynb", new_markdown_cell(links))
    for file in files:
        open_notebook(page, "links.ipynb").get_by_role("link", name=file, exact=True).click()
        page.wait_for_function(
            """file => jupyterapp.shell.currentWidget.context?.path == file
                && jupyterapp.shell.currentWidget.context.isReady
                || document.querySelector('.jp-Dialog')""",
            arg=file,
        )
        assert not page.locator(".jp-Dialog").all_inner_texts()


PROGRESS_CELL = """
import os, time
from kanpnp.utils.progress import track_progress

for bar in range(3):
    for _ in track_progress(range(2), "before"):
        time.sleep(0.2)
for _ in track_progress(range(100_000), "waiting"):
    time.sleep(0.01)
    if os.path.exists("seen"):
        break
"""
SLIDER_CELL = """
import matplotlib.pyplot as plt
from kanpnp.teaching import explore

explore(lambda height: plt.bar([0, 1], [1, height]), height=[1, 2, 3])
"""


def get_output_areas(notebook):
    return [notebook.locator(".jp-OutputArea").nth(cell) for cell in (0, 1)]


def test_slider_redraws_and_progress_bar_is_blank_after_reopening(page, repository):
    write_notebook(
        repository, "reopened.ipynb", new_code_cell(PROGRESS_CELL), new_code_cell(SLIDER_CELL)
    )
    progress, slider = get_output_areas(open_notebook(page, "reopened.ipynb"))
    page.evaluate("() => { jupyterapp.commands.execute('notebook:run-all-cells') }")
    progress.filter(has_text=re.compile(r"waiting:\s+\d+%")).wait_for()
    (repository / "notebooks/seen").touch()

    figure = slider.locator("img.widget-image")
    before, source = figure.screenshot(), figure.get_attribute("src")
    slider.get_by_role("slider").press("ArrowRight")
    slider.locator(f"img.widget-image:not([src='{source}'])").evaluate("image => image.decode()")
    assert figure.screenshot() != before

    close_notebook(page, shut_down=True)
    progress, slider = get_output_areas(open_notebook(page, "reopened.ipynb"))
    slider.get_by_text("model not found").wait_for()  # a slider does need its kernel
    assert progress.inner_text().strip() == ""
    assert progress.locator(".jp-OutputArea-child").count() == 1  # the bars share one output
