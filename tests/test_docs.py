"""The examples and the manual's code run, and the manual's links lead somewhere."""

import contextlib
import re
import runpy
import shutil
import sys
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest

import fastreg as fr

ROOT = Path(__file__).parents[1]
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = [*MANUAL, ROOT / "examples/data/README.md", ROOT / "tests/data/README.md"]
RUN_ELSEWHERE = {"gpu.md"}  # it needs a card, or a process started with the simulator


FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def name_of(path):
    return path.relative_to(ROOT).as_posix()


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture
def scratch_checkout(tmp_path, monkeypatch):
    """A current directory that has the example data, and takes any figures."""
    shutil.copytree(ROOT / "examples/data", tmp_path / "examples/data")
    monkeypatch.chdir(tmp_path)
    matplotlib.use("Agg")
    yield tmp_path
    plt.close("all")


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=name_of)
def test_example_runs(script, scratch_checkout, monkeypatch):
    monkeypatch.setattr(sys, "argv", [str(script), "figure.png"])
    runpy.run_path(str(script), run_name="__main__")
    written = {path.name for path in scratch_checkout.iterdir()} - {"examples"}
    assert written == ({"figure.png"} if plt.get_fignums() else set())


def test_example_without_a_path_shows_its_figure(scratch_checkout, monkeypatch):
    script, shown = ROOT / "examples/wide_search.py", []
    monkeypatch.setattr(sys, "argv", [str(script)])
    monkeypatch.setattr(plt, "show", lambda: shown.append(len(plt.get_fignums())))
    runpy.run_path(str(script), run_name="__main__")
    assert shown == [1]
    assert [path.name for path in scratch_checkout.iterdir()] == ["examples"]


@pytest.mark.parametrize("page", [page for page in MANUAL if page.name not in RUN_ELSEWHERE], ids=name_of)
def test_code_blocks_run(page, scratch_checkout):
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in FENCE.finditer(text):
        if block[1] == "python":
            padding = "\n" * text.count("\n", 0, block.start(2))  # so that a traceback gives the page's own line
            with pytest.warns(fr.FitWarning) if "# warns:" in block[2] else contextlib.nullcontext():
                exec(compile(padding + block[2], str(page), "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_resolve(page):
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
        file, _, anchor = link.partition("#")
        target = (page.parent / file).resolve() if file else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link
