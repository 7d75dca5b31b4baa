"""The installed tests of ``sklearn.mixture``, float32 ones included, under the patch."""

import json
import os
import subprocess
import sys
from pathlib import Path

import sklearn

import fastgmm

EXCLUDED = {
    "test_gaussian_mixture_all_init_does_not_estimate_gaussian_parameters": "counts calls to a private function",
    "test_gaussian_mixture_setting_best_params": "its fit is singular, and passes only through rounding noise",
}
"""Tests that may fail, and why."""

if sklearn.__version__.startswith("1.6."):
    EXCLUDED["test_regularisation"] = "matches the whole of a message that later versions, and we, word differently"


def test_scikit_learns_own_tests_pass_on_our_kernels(tmp_path):
    path = os.pathsep.join([str(Path(fastgmm.__file__).parents[1]), str(Path(__file__).parent)])
    environment = os.environ | {"PYTHONPATH": path, "SKLEARN_RUN_FLOAT32_TESTS": "1"}
    environment |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""}
    options = ["-q", "--tb=short", "-p", "kernel_report", "-p", "no:cacheprovider", "-k", "not array_api"]
    command = [sys.executable, "-m", "fastgmm", "-m", "pytest", *options, "--pyargs", "sklearn.mixture"]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode in (0, 1) and (tmp_path / "report.json").exists(), result.stdout + result.stderr
    report = json.loads((tmp_path / "report.json").read_text())

    failed = {name.partition("[")[0] for name, test in report.items() if test["outcome"] == "failed"}
    assert failed <= EXCLUDED.keys(), result.stdout
    proven = {name for name, test in report.items() if test["outcome"] == "passed" and test["kernel_runs"]}
    assert len(proven) > len(report) / 2  # the rest test private functions, or bad parameters
    assert {"test_bayesian_mixture_predict_predict_proba", "test_gaussian_mixture_n_iter[estimator0]"} <= proven
    single = {name for name in report if "float32" in name}  # scikit-learn has these from 1.7 on
    assert not single or single & proven
