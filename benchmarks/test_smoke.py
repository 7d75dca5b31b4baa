"""Execute every asv benchmark and every command once at a small size, without judging time."""

import math
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from . import deconvolution, goals, growth, peers, regress, report
from .catalogue import Benchmark, benchmarks
from .suites import accuracy, cases, memory, speed, startup


@pytest.fixture(autouse=True)
def small(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv(cases.SCALE, "0.001")


@pytest.fixture
def page(tmp_path: Path) -> Path:
    return Path(shutil.copy(report.PAGE, tmp_path))


@pytest.mark.parametrize("entry", benchmarks(speed, memory, accuracy, startup), ids=str)
def test_suite(entry: Benchmark) -> None:
    result = entry.prepare()()
    if entry.method.startswith("timeraw_"):
        subprocess.run([sys.executable, "-c", result], check=True)
    if entry.method.startswith("track_"):
        assert 0 < result < math.inf


@pytest.mark.parametrize("name", goals.SECTIONS)
def test_goal(name: str, page: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(startup, "EMPTY_CACHE", "")  # test_suite compiles from cold, and once is enough
    goals.main([name, "--page", str(page)])
    assert page.read_text() != report.PAGE.read_text()


def test_growth(page: Path) -> None:
    growth.main(["--page", str(page)])
    assert page.read_text() != report.PAGE.read_text()


def test_peers(page: Path) -> None:
    assert peers.main(["pixels", "--page", str(page)]) == 0
    assert (page.parent / peers.CHART).exists()


def test_deconvolution(page: Path) -> None:
    pytest.importorskip("astroML")
    assert deconvolution.main(["plane", "--page", str(page)]) == 0
    assert page.read_text() != report.PAGE.read_text()


def test_regression_verdicts() -> None:
    steady, outliers = [[1.0, 1.15]] * 21, [[1.0, 1.0]] * 16 + [[1.0, 9.0]] * 5
    noise = [[1.0, 1.5]] * 12 + [[1.5, 1.0]] * 9
    verdicts = [regress.judge_times(pairs, 1.08, regress.CONVINCING).worse for pairs in (steady, outliers, noise)]
    assert verdicts == [True, False, False]
    assert regress.judge_values(1e6, 2e6, "bytes").worse
    assert not regress.judge_values(1e6, 1.1e6, "bytes").worse
    assert regress.judge_values(1e-15, math.nan, "relative error").worse


def test_large(tmp_path: Path) -> None:
    command = [sys.executable, "-m", "benchmarks.large", "--small", "--folder", str(tmp_path)]
    assert "workers against threads" in subprocess.check_output(command, cwd=report.PAGE.parents[1], text=True)
    assert not list(tmp_path.iterdir())
