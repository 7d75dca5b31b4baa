"""Threads that take the blocks of a pass from a queue, without Python."""

import os
import time
from dataclasses import replace

import numpy as np
import pytest
from cases import assert_close
from numpy.testing import assert_array_equal

from fastgmm.backends.numba import estep, program, team
from fastgmm.core import threads
from fastgmm.core.backend import get_backend
from fastgmm.core.covariance import Diagonal
from fastgmm.core.mixture import Components
from fastgmm.core.rows import Rows
from fastgmm.core.scatter import DIAG, FULL

pytestmark = pytest.mark.usefixtures("poisoned_scratch")


def problem(n, d=5, K=9):
    rng = np.random.default_rng(n)
    components = Components(rng.normal(size=K), rng.normal(size=(K, d)), Diagonal(rng.uniform(1, 2, (K, d))))
    return Rows(rng.normal(size=(n, d)), rng.uniform(0.5, 2, n)), components


@pytest.fixture
def no_python_threads(monkeypatch):
    """Blocks that are run through Python, as those of one thread are, raise an error."""
    return lambda: monkeypatch.delattr(program.Runner, "make")


@pytest.mark.parametrize("n_jobs", [2, 3, 40])
@pytest.mark.parametrize("layout", ["C", "F", "indexed"])
def test_a_team_gets_the_bits_of_one_thread(n_jobs, layout, no_python_threads):
    rows, components = problem(400_000)
    changes = {"F": {"X": np.asfortranarray(rows.X)}, "indexed": {"index": np.arange(len(rows))[::-1]}}
    rows = replace(rows, **changes.get(layout, {}))
    alone = estep.expectation(rows, components, DIAG)
    expected = get_backend("numpy").load(rows).expectation(components, DIAG)
    assert_close(alone.stats.scatter, expected.stats.scatter, 1e-10)
    no_python_threads()
    for _ in range(5):
        together = estep.expectation(replace(rows, n_jobs=n_jobs), components, DIAG)
        assert together.log_likelihood == alone.log_likelihood
        assert_array_equal(together.stats.scatter, alone.stats.scatter)


def test_short_passes_of_different_shapes_may_follow_each_other_at_once(no_python_threads):
    problems = [problem(60_000, d, K) for d, K in [(2, 8), (9, 3), (4, 40)]]
    expected = [estep.expectation(rows, components, DIAG).log_likelihood for rows, components in problems]
    no_python_threads()
    for _ in range(100):
        found = [estep.expectation(replace(rows, n_jobs=2), model, DIAG).log_likelihood for rows, model in problems]
        assert found == expected


def calls_of(rows, components, n_calls):
    each = estep.Pass(rows, components, FULL, False, 0)
    runner = each.runner(each.route(careful=True), keep_all=False)
    return [runner.set_up(rows, slice(None), 0) for _ in range(n_calls)], runner.program.scratch_size


def test_helpers_take_calls_and_then_go_to_sleep():
    calls, scratch_size = calls_of(*problem(1000), 2)
    calls[0].totals[0] = 0

    def slowly():  # the calling thread makes no call meanwhile
        yield calls[0]
        deadline = time.monotonic() + 30
        while not calls[0].totals[0]:
            assert time.monotonic() < deadline
            time.sleep(1e-3)
        yield calls[1]

    assert team.shared(slowly(), 2, scratch_size)[0] == 2 * calls[1].totals[0]
    time.sleep(0.2)
    began = time.process_time()
    time.sleep(0.2)
    assert time.process_time() - began < 0.1


def test_after_an_error_no_call_is_still_running():
    calls, scratch_size = calls_of(*problem(100_000), 5)

    def failing():
        yield from calls
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        team.shared(failing(), 3, scratch_size)
    at_once = [call.totals[0] for call in calls]
    assert_close(at_once, [estep.expectation(*problem(100_000), None).log_likelihood] * 5, 1e-12)


@pytest.mark.parametrize("was_posted", [False, True])
def test_an_interrupt_while_a_call_is_posted_leaves_none_running(was_posted, monkeypatch):
    calls, scratch_size = calls_of(*problem(100_000), 3)
    for call in calls:
        call.totals[0] = 0
    crew = team.Team(2)
    post, countdown = crew._post.run, iter([2, 1, 0])

    def interrupted():
        if next(countdown):
            return post()
        if was_posted:
            post()
        raise KeyboardInterrupt

    monkeypatch.setattr(crew._post, "run", interrupted)
    with pytest.raises(KeyboardInterrupt):
        crew.total(calls, scratch_size)
    at_once = [call.totals[0] for call in calls]
    whole = estep.expectation(*problem(100_000), None).log_likelihood
    assert_close(at_once, [whole, whole, whole * was_posted], 1e-12)


def test_an_interrupt_that_leaves_the_pool_locked_does_not_block_the_next_task(monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(threads._pool(os.getpid()), "submit", interrupted)
    with pytest.raises(KeyboardInterrupt):
        threads.submit(abs, -1)
    try:
        assert threads.submit(abs, -1).result(30) == 1
    except KeyboardInterrupt:
        pytest.fail("The interrupted pool was used again.")
