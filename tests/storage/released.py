"""What version 0.1.0 stored, and how. The files in ``fixtures/0.1.0`` were written once; never rewrite them.

Models have 3 components and checkpoints 4, all with ``random_state=0``. ``answers.npz`` holds what 0.1.0 computed.
"""

import pickle
from pathlib import Path

import numpy as np

from fastgmm import BayesianGaussianMixture, GaussianMixture

FOLDER = Path(__file__).parent / "fixtures" / "0.1.0"

ROW = np.arange(300)
X = np.c_[ROW * 37 % 101 + ROW % 3 * 60, ROW * 53 % 103 + ROW % 3 // 2 * 70] / 8
HOLED = np.where(np.c_[ROW % 11 == 0, ROW % 11 == 5], np.nan, X)
WEIGHTS = ROW % 4 / 2
LABELS = np.where(ROW < 30, ROW % 3, -1)

# The class, its parameters, and the arguments of fit.
MODELS = {
    **{name: (GaussianMixture, {"covariance_type": name}, {"X": X}) for name in ("full", "tied", "diag", "spherical")},
    **{name: (GaussianMixture, {"covariance_type": name}, {"X": X}) for name in ("EII", "VEI", "VEV")},
    "float32": (GaussianMixture, {}, {"X": X.astype(np.float32)}),
    "missing": (GaussianMixture, {"missing": "marginalize", "assignment": "hard"}, {"X": HOLED}),
    "labelled": (GaussianMixture, {"fixed": ("weights",)}, {"X": X, "labels": LABELS}),
    "process": (BayesianGaussianMixture, {"covariance_type": "tied", "tol": 0.1}, {"X": X}),
    "dirichlet": (
        BayesianGaussianMixture,
        {"covariance_type": "spherical", "tol": 0.1, "weight_concentration_prior_type": "dirichlet_distribution"},
        {"X": X},
    ),
}
PICKLED = ["full", "VEI", "labelled", "process"]

# The same, and the pass after which the fit was interrupted.
CHECKPOINTS = {
    "plain": (GaussianMixture, {}, {"X": X}, 2),
    "accelerated": (GaussianMixture, {"tol": 1e-9, "accelerate": True, "covariance_type": "diag"}, {"X": X}, 5),
    "bayesian": (BayesianGaussianMixture, {"tol": 0.01, "covariance_type": "tied"}, {"X": X}, 4),
    "weighted": (
        GaussianMixture,
        {"tol": 1e-6, "covariance_type": "EII", "missing": "marginalize"},
        {"X": HOLED, "sample_weight": WEIGHTS, "labels": LABELS},
        2,
    ),
}


def unpickled(name, folder=FOLDER):
    return pickle.loads((folder / f"{name}.pickle").read_bytes())
