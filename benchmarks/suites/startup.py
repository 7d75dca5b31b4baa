"""Times of new processes, and of their first calls."""

import subprocess
import sys

from .jobs import api, estimator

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

    def setup(self, *_: object) -> None:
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


TOUR_SETUP = """
import numpy as np, sklearn.mixture, warnings
warnings.simplefilter("ignore")
rng = np.random.default_rng(0)
narrow, wide = (rng.normal(size=(300, d)) + 5 * rng.integers(3, size=(300, 1)) for d in (3, 40))
with_gaps = np.where(rng.random(narrow.shape) < 0.05, np.nan, narrow)
"""

TOUR = """
import fastgmm
seeded = {"random_state": 0, "n_jobs": 1}
fastgmm.GaussianMixture(3, **seeded).fit(narrow).predict_proba(narrow)
fastgmm.GaussianMixture(3, covariance_type="diag", **seeded).fit(wide.astype("float32")).score_samples(wide)
fastgmm.GaussianMixture(3, covariance_type="tied", tol=1e-3, init_params="kmeans", **seeded).fit_predict(wide)
fastgmm.GaussianMixture(3, missing="marginalize", **seeded).fit(with_gaps).impute(with_gaps)
fastgmm.BayesianGaussianMixture(n_components=3, **seeded).fit(narrow)
fastgmm.select(narrow, range(1, 4), **seeded)
fastgmm.cluster_stats(wide, np.arange(300) % 5, n_jobs=1)
"""


class FirstCalls(_Process):
    """Importing fastgmm and one small call of each kind, with the kernels ready, as they are after an install.

    scikit-learn is imported beforehand, since it would take most of the time.
    """

    def setup(self) -> None:
        estimator(missing="marginalize")
        subprocess.run([sys.executable, "-c", TOUR_SETUP + TOUR], check=True)

    def timeraw_tour(self) -> tuple[str, str]:
        return TOUR, TOUR_SETUP


FOR_THIS_CPU = """
import os, llvmlite.binding
os.environ["FASTGMM_CPU"] = llvmlite.binding.get_host_cpu_name()
"""

ITERATIONS = """
import numpy as np, warnings
from fastgmm import GaussianMixture
warnings.simplefilter("ignore")
X = np.random.default_rng(0).normal(size=(100_000, 13))
model = GaussianMixture(24, covariance_type={form!r}, tol=0, max_iter=10, random_state=0, n_jobs=1).fit(X)
"""


class InstructionSet(_Process):
    """A fit by the kernels that a package is built with, and by kernels that are tuned to this very CPU."""

    params, param_names = (["built", "host"], ["full", "diag"]), ("kernels", "form")

    def timeraw_fit(self, kernels: str, form: str) -> tuple[str, str]:
        return "model.fit(X)", FOR_THIS_CPU * (kernels == "host") + ITERATIONS.format(form=form)
