"""A pytest plugin that writes each test's outcome, and how often it ran our kernels, to ``report.json``."""

import json
from pathlib import Path

import pytest
from kernel_watch import kernel_runs

REPORT = {}


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    with kernel_runs() as runs:
        try:
            return (yield)
        finally:
            item.user_properties.append(("kernel_runs", len(runs)))


def pytest_runtest_logreport(report):
    if report.when == "call" or report.failed:
        REPORT[report.nodeid.partition("::")[2]] = {"outcome": report.outcome, **dict(report.user_properties)}


def pytest_sessionfinish():
    Path("report.json").write_text(json.dumps(REPORT))
