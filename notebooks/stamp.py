"""Point the notebooks at your copy of the course: python notebooks/stamp.py [URL]

This writes the repository's URL into each setup cell, which installs kanpnp from there on Colab.
A GitHub URL also gets "Open in Colab" badges, and absolute URLs instead of relative links, which
do not resolve on Colab. With no URL, all of this is undone.
"""

import argparse
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from urllib.parse import quote, unquote, urljoin

import nbformat
from nbformat import NotebookNode

from kanpnp.io.atomic_write import write_atomically

SETUP_TEMPLATE = """\
# Setup: installs kanpnp where it is missing, as on Colab.
import subprocess
import sys
from importlib.util import find_spec

{assignment}
if not getattr(find_spec("kanpnp"), "origin", None):
    assert URL, "kanpnp is missing. Set URL above to your course's git repository, and run again."
    command = [sys.executable, "-m", "pip", "install", f"kanpnp[notebooks] @ git+{{URL}}"]
    pip = subprocess.run(command, capture_output=True, text=True)
    assert pip.returncode == 0, pip.stderr"""
LINE_LENGTH = 100

# These exclude credentials, and characters that are special to Python, pip or Markdown.
URL_PATTERN = re.compile(r"(https://[\w.-]+(:\d+)?|file://)(/[\w.~%+:-]+)+", re.ASCII)
BRANCH_PATTERN = re.compile(r"\w[\w./-]*", re.ASCII)
GITHUB_PATTERN = re.compile(r"https://(?:www\.)?github\.com/(.+?)(?:\.git)?", re.IGNORECASE)
COLAB_URL = "https://colab.research.google.com"
BADGE_PATTERN = re.compile(
    r"\n\n\[!\[Open in Colab\].*?/github/([^/]+/[^/]+)/blob/(.+)/notebooks/.*"
)
LINK_PATTERN = re.compile(r'(\]\(|\b(?:href|src)=")([^\s)"]+)')  # in Markdown or HTML
RELATIVE_PATH_PATTERN = re.compile(r"(\.\.?/)?\w[\w./%-]*")
IMAGE_SUFFIXES = (".gif", ".jpeg", ".jpg", ".png", ".svg", ".webp")


def render_setup_cell(location: str) -> str:
    """Return the setup cell's source for `location`, which is "URL", "URL@BRANCH" or empty."""
    assignment = f'URL = "{location}"'
    if len(assignment) > LINE_LENGTH >= len(f'    "{location}"'):  # matches ruff format
        assignment = f'URL = (\n    "{location}"\n)'
    return SETUP_TEMPLATE.format(assignment=assignment)


def get_base_urls(repository: str, branch: str) -> tuple[str, str, str]:
    """Return the base URLs of notebooks, images and other files in a GitHub OWNER/REPOSITORY."""
    return (
        f"{COLAB_URL}/github/{repository}/blob/{branch}/",
        f"https://raw.githubusercontent.com/{repository}/{branch}/",
        f"https://github.com/{repository}/blob/{branch}/",
    )


def to_absolute_url(link: str, directory: Path, repository: str, branch: str) -> str:
    """Return the URL of a `link` relative to `directory`, or `link` itself if it names no file."""
    file = link.partition("#")[0]
    if not (RELATIVE_PATH_PATTERN.fullmatch(file) and os.path.exists(directory / unquote(file))):
        return link
    notebook_url, image_url, file_url = get_base_urls(repository, branch)
    if file.endswith(".ipynb"):
        base_url = notebook_url
    else:
        base_url = image_url if file.endswith(IMAGE_SUFFIXES) else file_url
    return urljoin(f"{base_url}notebooks/", link)


def to_relative_link(link: str, repository: str, branch: str) -> str:
    """Invert `to_absolute_url`. A `link` outside `repository` is returned unchanged."""
    for base_url in get_base_urls(repository, branch):
        if link.startswith(base_url):
            return f"../{link.removeprefix(base_url)}".removeprefix("../notebooks/")
    return link


def rewrite_links(notebook: NotebookNode, rewrite: Callable[[str], str]) -> None:
    """Apply `rewrite` to every link target in the Markdown cells of `notebook`, in place."""
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            cell.source = LINK_PATTERN.sub(lambda link: link[1] + rewrite(link[2]), cell.source)


def stamp_notebook(notebook: NotebookNode, path: Path, url: str = "", branch: str = "") -> None:
    """Rewrite the setup cell, the badge and the links of `notebook`, in place.

    Args:
        notebook: The notebook to modify.
        path: Its file, against which relative links are resolved.
        url: The repository's URL. An empty string removes the stamp.
        branch: The branch to install from. An empty string selects the default.
    """
    for cell in notebook.cells:
        if "setup" in cell.metadata.get("tags", []):
            cell.source = render_setup_cell(f"{url}@{branch}" if branch else url)
    first_cell = notebook.cells[0]
    if old_badge := BADGE_PATTERN.search(first_cell.source):  # it records the links' base URL
        first_cell.source = BADGE_PATTERN.sub("", first_cell.source)
        rewrite_links(notebook, lambda link: to_relative_link(link, *old_badge.groups()))
    if github := GITHUB_PATTERN.fullmatch(url):
        revision = github[1], branch or "main"
        rewrite_links(notebook, lambda link: to_absolute_url(link, path.parent, *revision))
        page = f"{get_base_urls(*revision)[0]}notebooks/{quote(path.name)}"
        badge = f"\n\n[![Open in Colab]({COLAB_URL}/assets/colab-badge.svg)]({page})"
        title, newline, rest = first_cell.source.partition("\n")
        first_cell.source = title + badge + newline + rest


def main(argv: Sequence[str] | None = None, directory: Path = Path(__file__).parent) -> None:
    """Stamp every notebook in `directory`, with the command-line arguments `argv`."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", nargs="?", default="", help="https://HOST/OWNER/REPOSITORY")
    parser.add_argument(
        "--branch", default="", help="default: the repository's own for pip, and main for badges"
    )
    args = parser.parse_args(argv)
    url, github = args.url.removesuffix("/"), GITHUB_PATTERN.fullmatch(args.url.removesuffix("/"))
    if (url and not URL_PATTERN.fullmatch(url)) or (github and github[1].count("/") != 1):
        parser.exit(2, "error: the URL must be https://HOST/OWNER/REPOSITORY, with no password\n")
    if args.branch and not (url and BRANCH_PATTERN.fullmatch(args.branch)):
        parser.exit(2, "error: --branch needs a URL, and a name of letters, digits and . / _ -\n")

    notebooks = {path: nbformat.read(path, 4) for path in sorted(directory.glob("*.ipynb"))}
    for path, notebook in notebooks.items():
        stamp_notebook(notebook, path, url, args.branch)
        with write_atomically(path, overwrite=True) as temporary_path:
            nbformat.write(notebook, temporary_path)
    print(f"{len(notebooks)} notebooks now install from {url or 'nowhere'}")


if __name__ == "__main__":
    main()
