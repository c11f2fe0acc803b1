"""The handout's website: its pages and search index. The theme is a download, so no HTML."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[1]
REPOSITORY = "https://github.com/OWNER/REPOSITORY"

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("node"), reason="needs Node")]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    pytest.importorskip("jupyter_book")
    book = tmp_path_factory.mktemp("site") / "book"
    shutil.copytree(ROOT, book, ignore=shutil.ignore_patterns(".*", "_build", "__pycache__"))
    subprocess.run([sys.executable, book / "notebooks/stamp.py", REPOSITORY], check=True)
    config = yaml.safe_load((book / "myst.yml").read_text())
    config["site"]["template"] = str(book)  # a stub theme that only declares its options
    (book / "myst.yml").write_text(yaml.safe_dump(config))
    options = [
        {"id": name, "type": "boolean" if isinstance(value, bool) else "string"}
        for name, value in config["site"]["options"].items()
    ]
    (book / "template.yml").write_text(yaml.safe_dump({"jtex": "v1", "options": options}))

    # Offline: DOI requests go to a proxy port that refuses connections, and update checks are off.
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{closed_socket.getsockname()[1]}"
        offline = os.environ | {"HTTPS_PROXY": proxy, "npm_registry": "off"}
        command = [sys.executable, "-m", "jupyter_book", "build", "--site", "--strict"]
        subprocess.run(command, cwd=book, env=offline, check=True)
    return book / "_build/site"


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def pages(site):
    return {page["location"][1:]: page for page in map(read_json, site.glob("content/*.json"))}


def walk_nodes(node):
    yield node
    for child in node.get("children", []):
        yield from walk_nodes(child)


def test_site_includes_all_pages_with_titles(pages):
    patterns = ["README.md", "notebooks/*.ipynb", "docs/*.md", "assignments/release/*/*.ipynb"]
    files = {
        path.relative_to(ROOT).as_posix() for pattern in patterns for path in ROOT.glob(pattern)
    }
    assert files <= set(pages)
    assert all(page["frontmatter"]["title"] for page in pages.values())


def test_search_index_covers_all_pages(site, pages):
    records = read_json(site / "myst.search.json")["records"]
    titles = {record["hierarchy"]["lvl1"] for record in records}
    assert titles == {page["frontmatter"]["title"] for page in pages.values()}
    assert any("dot-product test" in record.get("content", "") for record in records)


def get_images(outputs):
    data = [item for output in outputs for item in output.get("data", {}).items()]
    return [image for kind, image in data if kind in ("image/png", "image/jpeg")]


def test_notebooks_show_their_stored_figures(site, pages):
    for path in ROOT.glob("notebooks/*.ipynb"):
        stored = get_images(
            out for cell in read_json(path)["cells"] for out in cell.get("outputs", [])
        )
        page = pages[f"notebooks/{path.name}"]["mdast"]
        shown = get_images(
            node["jupyter_data"] for node in walk_nodes(page) if node["type"] == "output"
        )
        assert len(shown) == len(stored) > 0
        assert all((site / "public" / image["path"][1:]).is_file() for image in shown)


def test_heading_link_resolves_to_named_page(pages):
    # Several pages have a heading "Limits".
    links = [
        (node["identifier"], node.get("url"))
        for node in walk_nodes(pages["docs/usage.md"]["mdast"])
        if node["type"] == "crossReference"
    ]
    assert ("docs/usage.md:limits", None) in links
    assert ("docs/noise.md:limits", "/docs/noise") in links


def test_formulas_are_typeset_inside_details(pages):
    all_nodes = [node for page in pages.values() for node in walk_nodes(page["mdast"])]
    collapsed = [
        part for node in all_nodes if node["type"] == "details" for part in walk_nodes(node)
    ]
    assert any(node["type"] == "inlineMath" for node in collapsed)
    assert not [node for node in collapsed if node["type"] == "text" and "\\" in node["value"]]
    assert all(node.get("html") for node in all_nodes if node["type"] in ("math", "inlineMath"))


def test_display_formulas_are_padded_and_unnumbered(pages):
    all_nodes = [node for page in pages.values() for node in walk_nodes(page["mdast"])]
    formulas = [node for node in all_nodes if node["type"] == "math"]
    assert any(r"\frac{\bar K" in node["value"] for node in formulas)
    assert all(node["html"].startswith('<div style="padding') for node in formulas)
    assert not any(node.get("enumerator") for node in formulas)


def test_stamped_links_are_internal_except_colab_badge(pages):
    for path in ROOT.glob("notebooks/*.ipynb"):
        page = list(walk_nodes(pages[f"notebooks/{path.name}"]["mdast"]))
        (link,) = [node for node in page if "OWNER/REPOSITORY" in node.get("url", "")]
        assert link["url"].startswith("https://colab.")
        assert link["url"].endswith(path.name)
    first = walk_nodes(pages["notebooks/00_restore_an_image.ipynb"]["mdast"])
    assert "/notebooks/inverse-problems" in [node.get("url") for node in first]


def test_setup_cells_are_hidden_and_each_widget_has_a_note(pages):
    for path in ROOT.glob("notebooks/*.ipynb"):
        cells = pages[f"notebooks/{path.name}"]["mdast"]["children"]
        code_cells = [cell for cell in cells if cell["kind"] == "notebook-code"]
        assert [cell.get("visibility") for cell in code_cells].count("remove") == 1
        for cell in code_cells:
            code = cell["children"][0]["value"]
            assert (cell.get("visibility") == "remove") == code.startswith("# Setup")
            is_widget = "explore(" in code or "PhotoPanel(" in code
            assert ("This cell is interactive" in json.dumps(cell)) == is_widget


def test_site_excludes_answers(site):
    # The build also copies any file that a page links to.
    published = [path.read_bytes() for path in site.rglob("*") if path.is_file()]
    assert any(b"YOUR ANSWER HERE" in content for content in published)
    assert not any(b"### BEGIN " in content for content in published)
    for path in [*ROOT.glob("solutions/*.py"), *ROOT.glob("assignments/tests/*.py")]:
        assert path.read_bytes() not in published, path
