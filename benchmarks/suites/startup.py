"""Times of new processes."""

import subprocess
import sys

from .jobs import api

FIT = """
import numpy as np
from {module} import GaussianMixture
GaussianMixture(3, random_state=0).fit(np.random.default_rng(0).normal(size=(1000, 8)))
"""

EMPTY_CACHE = """
import os, tempfile
folder = tempfile.TemporaryDirectory()
os.environ["NUMBA_CACHE_DIR"] = folder.name
"""


class _Process:
    rounds, repeat, warmup_time = 1, 3, 0

    def setup(self) -> None:
        api("GaussianMixture")


class Import(_Process):
    def timeraw_cluster_stats(self) -> str:
        return "from fastgmm import cluster_stats"

    def timeraw_estimator(self) -> str:
        return "from fastgmm import GaussianMixture"


class Cold(_Process):
    def timeraw_first_fit(self) -> str:
        return EMPTY_CACHE + FIT.format(module="fastgmm")


class Warm(_Process):
    def setup(self) -> None:
        super().setup()
        subprocess.run([sys.executable, "-c", self.timeraw_first_fit()], check=True)

    def timeraw_first_fit(self) -> str:
        return FIT.format(module="fastgmm")
