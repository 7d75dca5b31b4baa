"""Execute every asv benchmark and every section of the comparison once at a small size, without judging time."""

import math
import shutil
from pathlib import Path

import pytest

from . import regress
from .compare import __main__ as compare
from .compare import answers, floors, peers, tasks
from .suites import cases, robustness, startup


@pytest.fixture(autouse=True)
def small(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv(cases.SCALE, "0.001")


@pytest.fixture
def copies(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """Make the comparison record into copies of its pages, and an empty file of floors."""
    for page in {"regressions.md"} | {page for _, page in compare.SECTIONS.values() if page}:
        shutil.copy(compare.DOCS / page, tmp_path)
    monkeypatch.setattr(compare, "DOCS", tmp_path)
    monkeypatch.setattr(floors, "FILE", tmp_path / "floors.csv")
    floors.write({})
    return tmp_path


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", compare.SECTIONS)
def test_section(name: str, copies: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(peers, "WORKLOADS", {"pixels": cases.WORKLOADS["pixels"]})
    monkeypatch.setattr(tasks, "EDGES", {name: cases.EDGES[name] for name in ("n=100", "uint8")})
    monkeypatch.setattr(answers, "TABLES", {name: cases.TABLES[name] for name in ("iris", "photo pixels")})
    compare.record(name, section := compare.measure(name, peer_limit=10))
    assert section.figures and not floors.failures(section.figures, floors.read()[name])
    assert len(section.lines) > 2 and "nan" not in (table := "\n".join(section.lines))
    assert (copies / peers.CHART).exists() == (name == "peers")
    if page := compare.SECTIONS[name][1]:
        assert table in (copies / page).read_text(encoding="utf-8")


def test_a_figure_fails_if_it_is_below_its_floor_twice(copies: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    def status(*runs: float, options: tuple[str, ...] = ()) -> int:
        ratios = iter(runs)
        measure = (lambda out: out.judged("a fit", floors.speed(next(ratios), target=20)), None)
        monkeypatch.setattr(compare, "SECTIONS", {"fits": measure})
        return compare.main(["--scale", "1", *options])

    monkeypatch.setattr(compare.timing, "keep_freed_memory", lambda: None)
    assert status(10, 10) == 1  # it has no floor yet
    assert status(10, options=("--record",)) == 0
    assert "| a fit | 10 | 20 |" in (copies / "regressions.md").read_text(encoding="utf-8")
    assert [status(7), status(5, 7), status(5, 5), status(math.nan, math.nan)] == [0, 0, 1, 1]


def test_the_rules_leave_room_for_noise_and_no_more() -> None:
    steady, scattered = floors.likelihood([0.5] * 4, n_columns=10), floors.likelihood([0.3, 0.5, 0.5, 0.7], 10)
    assert steady.allows(0.49) and not steady.allows(0.47)
    assert scattered.allows(0.4) and not scattered.allows(0.3)
    assert floors.memory(100).allows(140) and not floors.memory(100).allows(160)
    assert floors.memory(100, target=90).misses_target and not floors.memory(100, target=110).misses_target


def test_every_section_has_floors() -> None:
    assert floors.read().keys() == compare.SECTIONS.keys()


@pytest.mark.parametrize("entry", regress.benchmarks(*(s for s in regress.SUITES if s is not startup)), ids=str)
def test_suite(entry: regress.Benchmark) -> None:
    result = regress.prepare(entry)()
    if entry.suite is robustness.DirtyTables:
        assert 0 <= result < 1
    else:
        assert 0 < result < math.inf if entry.method.startswith("track_") else result is None


@pytest.mark.parametrize("entry", regress.benchmarks(startup), ids=str)
def test_startup_script_compiles(entry: regress.Benchmark) -> None:
    script = getattr(entry.suite(), entry.method)(*entry.params)
    assert "fastgmm" in compile(script if isinstance(script, str) else "\n".join(script), "script", "exec").co_names


def test_regression_verdicts() -> None:
    steady, outliers = [[1.0, 1.15]] * 21, [[1.0, 1.0]] * 16 + [[1.0, 9.0]] * 5
    noise = [[1.0, 1.5]] * 12 + [[1.5, 1.0]] * 9
    verdicts = [regress.judge_pairs(pairs, 1.08, regress.CONVINCING).worse for pairs in (steady, outliers, noise)]
    assert verdicts == [True, False, False]
    assert regress.judge_values(1e6, 2e6, "bytes").worse
    assert not regress.judge_values(1e6, 1.1e6, "bytes").worse
    assert regress.judge_values(1e-15, math.nan, "relative error").worse
    assert regress.judge_values(0.02, 0.035, "share of the tables").worse
    assert not regress.judge_values(0, 0.005, "share of the tables").worse
