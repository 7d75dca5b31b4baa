"""Run every Python block of the manual, and every worked example."""

import re
import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import fastgmm

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run a script in an empty folder, with names of its own. A process for each would mostly time the imports."""

    def run_script(script):
        monkeypatch.setattr(sys, "argv", [str(script)])
        runpy.run_path(str(script), run_name="__main__")

    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    with plt.rc_context():
        yield run_script
    plt.close("all")
    fastgmm.unpatch()


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_code_blocks_run(page, run, tmp_path):
    for module in re.findall(r"^import (onnxruntime|skl2onnx|torch)$", "\n".join(blocks(page)), re.MULTILINE):
        pytest.importorskip(module)  # of the extras "downstream" and "torch"
    (tmp_path / "page.py").write_text("\n".join(blocks(page)), encoding="utf-8")
    run("page.py")


@pytest.mark.parametrize("script", sorted(ROOT.glob("docs/examples/*.py")), ids=lambda script: script.name)
def test_example_draws_its_picture(script, run, tmp_path):
    run(script)
    assert list(tmp_path.glob("*.png"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_generated_table_is_there():
    page = (ROOT / "docs" / "performance.md").read_text(encoding="utf-8")
    parts = re.findall(r"<!-- ([\w-]+) -->(.*?)<!-- /\1 -->", page, re.DOTALL)
    assert parts and [name for name, text in parts if "| --- |" not in text] == []
