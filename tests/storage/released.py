"""What version 0.1.0 stored, and how. The files in ``fixtures/0.1.0`` were written once; never rewrite them.

They came from running this file with that version on the path. ``answers.npz`` holds what it then computed.
"""

import pickle
from pathlib import Path

import numpy as np

import fastgmm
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


def write():
    from fastgmm.estimators import checkpoint

    answers = {}
    for name, (cls, params, arguments) in MODELS.items():
        model = cls(n_components=3, random_state=0, **params).fit(**arguments)
        model.save(FOLDER / f"{name}.gmm")
        if name in PICKLED:
            (FOLDER / f"{name}.pickle").write_bytes(pickle.dumps(model))
        answers[f"{name} scores"], answers[f"{name} means"] = model.score_samples(X[:20]), model.means_
    for scatter in ("full", "diag"):
        stats = fastgmm.cluster_stats(X, np.array(["a", "b", "c"])[ROW % 3], WEIGHTS, scatter)
        answers[f"{scatter} scatter"] = stats.scatter
        (FOLDER / f"stats-{scatter}.pickle").write_bytes(pickle.dumps(stats))
    (FOLDER / "selection.pickle").write_bytes(pickle.dumps(fastgmm.select(X, [1, 2, 3, 4], "EEI", random_state=0)))

    for name, (cls, params, arguments, last) in CHECKPOINTS.items():

        def stepped(self, search, change, last=last):
            self.ended(search)
            if len(search.current.bounds) == last:
                raise KeyboardInterrupt

        model = cls(n_components=4, random_state=0, **params).fit(**arguments)
        assert model.n_iter_ > last
        answers[f"{name} checkpoint means"], answers[f"{name} checkpoint bounds"] = model.means_, model.lower_bounds_
        checkpoint.Checkpoint.stepped = stepped
        try:
            model.fit(**arguments, checkpoint=FOLDER / f"{name}.checkpoint")
        except KeyboardInterrupt:
            continue
    np.savez(FOLDER / "answers.npz", **answers)


if __name__ == "__main__":
    assert fastgmm.__version__ == "0.1.0" and not any(FOLDER.iterdir())
    write()
