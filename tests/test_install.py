"""A stamped notebook installs the course from its git URL, as on Colab, but with no network."""

import os
import runpy
import shutil
import subprocess
import sysconfig
import venv
from pathlib import Path

import nbformat
import pytest

ROOT = Path(__file__).parents[1]
NOTEBOOK = "10_your_own_photo.ipynb"  # its panel needs files that are not Python

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("git"), reason="needs git")]


@pytest.fixture
def handout(tmp_path):
    """A lecturer's repository, stamped with its own URL and a branch."""
    directory = tmp_path / "handout"
    shutil.copytree(ROOT / "kanpnp", directory / "kanpnp")
    (directory / "notebooks").mkdir()
    for file in ["pyproject.toml", "README.md", "LICENSE", ".gitignore", f"notebooks/{NOTEBOOK}"]:
        shutil.copy(ROOT / file, directory / file)
    run_stamp = runpy.run_path(ROOT / "notebooks/stamp.py")["main"]
    run_stamp([directory.as_uri(), "--branch", "autumn"], directory / "notebooks")
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.org"]
    for command in (["init", "-b", "autumn"], ["add", "."], ["commit", "-m", "Add the course"]):
        subprocess.run([*git, *command], cwd=directory, env=make_offline_environment(), check=True)
    return directory


@pytest.fixture
def colab(tmp_path):
    """(python, site-packages) of a new venv that sees every installed package except kanpnp."""
    directory, preinstalled = tmp_path / "colab", tmp_path / "preinstalled"
    preinstalled.mkdir()
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if "kanpnp" not in package.name:
            (preinstalled / package.name).symlink_to(package)
    venv.create(directory, symlinks=True)
    paths = sysconfig.get_paths("venv", {"base": directory, "platbase": directory})
    Path(paths["purelib"], "preinstalled.pth").write_text(str(preinstalled))
    return Path(paths["scripts"], "python"), Path(paths["purelib"])


def make_offline_environment():
    """Drop the user's git and pip settings. With no index, pip uses the installed hatchling."""
    environment = {
        k: v for k, v in os.environ.items() if not k.startswith(("GIT_", "PIP_", "PYTHONPATH"))
    }
    environment |= {"GIT_CONFIG_GLOBAL": os.devnull, "PIP_CONFIG_FILE": os.devnull}
    # For an option that begins with "no-", pip reads 0 as the option being given.
    return environment | {
        "PIP_NO_INDEX": "1",
        "PIP_NO_BUILD_ISOLATION": "0",
        "PIP_NO_CACHE_DIR": "1",
    }


def test_setup_cell_installs_only_kanpnp(handout, colab, tmp_path):
    python, packages = colab
    cells = nbformat.read(handout / "notebooks" / NOTEBOOK, 4).cells
    setup, imports, panel = [cell.source for cell in cells if cell.cell_type == "code"][:3]
    program = "\n".join([setup, imports, panel, "print(kp.__file__)"])
    process = subprocess.run(
        [python, "-c", program],
        cwd=tmp_path,
        env=make_offline_environment(),
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    assert Path(process.stdout.splitlines()[-1]).samefile(packages / "kanpnp/__init__.py")
    assert [path.name.partition("-")[0] for path in packages.glob("*.dist-info")] == ["kanpnp"]
