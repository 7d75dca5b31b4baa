"""Execute every asv benchmark and every section of the comparison once at a small size, without judging time."""

import math
import shutil
from pathlib import Path

import pytest

from . import regress
from .compare import __main__ as compare
from .compare import answers, peers, report, tasks
from .suites import accuracy, cases, memory, scaling, search, speed, startup


@pytest.fixture(autouse=True)
def small(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv(cases.SCALE, "0.001")


@pytest.mark.parametrize("name", compare.PAGES)
def test_section(name: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture) -> None:
    monkeypatch.setattr(peers, "WORKLOADS", {"pixels": cases.WORKLOADS["pixels"]})
    monkeypatch.setattr(tasks, "EDGES", {name: cases.EDGES[name] for name in ("n=100", "uint8")})
    monkeypatch.setattr(answers, "TABLES", {name: cases.TABLES[name] for name in ("iris", "photo pixels")})
    if page := compare.PAGES[name]:
        shutil.copy(compare.DOCS / page, tmp_path)
    status = compare.main([name, "--docs", str(tmp_path)])
    printed = capsys.readouterr().out
    assert status == ("MISSED" in printed) and "nan" not in printed
    assert (tmp_path / peers.CHART).exists() == (name == "peers")
    if page:
        rows = [line for line in printed.splitlines() if line.startswith("|")]
        assert len(rows) > 1 and set(rows) <= set((tmp_path / page).read_text().splitlines())


@pytest.mark.parametrize("entry", regress.benchmarks(speed, search, scaling, memory, accuracy), ids=str)
def test_suite(entry: regress.Benchmark) -> None:
    result = regress.prepare(entry)()
    assert 0 < result < math.inf if entry.method.startswith("track_") else result is None


@pytest.mark.parametrize("entry", regress.benchmarks(startup), ids=str)
def test_startup_script_compiles(entry: regress.Benchmark) -> None:
    script = getattr(entry.suite(), entry.method)(*entry.params)
    assert "fastgmm" in compile(script if isinstance(script, str) else "\n".join(script), "script", "exec").co_names


def test_goals_are_judged() -> None:
    section = report.Section()
    for value in (1, 2, 3, math.nan):
        section.goal("floor", value, at_least=2)
        section.goal("ceiling", value, at_most=2)
    assert [line.split()[1:3] for line in section.missed] == [
        ["floor:", "1"], ["ceiling:", "3"], ["floor:", "nan"], ["ceiling:", "nan"]
    ]  # fmt: skip


def test_regression_verdicts() -> None:
    steady, outliers = [[1.0, 1.15]] * 21, [[1.0, 1.0]] * 16 + [[1.0, 9.0]] * 5
    noise = [[1.0, 1.5]] * 12 + [[1.5, 1.0]] * 9
    verdicts = [regress.judge_pairs(pairs, 1.08, regress.CONVINCING).worse for pairs in (steady, outliers, noise)]
    assert verdicts == [True, False, False]
    assert regress.judge_values(1e6, 2e6, "bytes").worse
    assert not regress.judge_values(1e6, 1.1e6, "bytes").worse
    assert regress.judge_values(1e-15, math.nan, "relative error").worse
