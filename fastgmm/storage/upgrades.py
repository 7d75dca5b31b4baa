"""What earlier releases stored, in today's terms. Model files, checkpoints and pickles all come through here."""

from typing import Any

import numpy as np

from ..core.rows import DOUBLE
from ..core.scatter import DIAG, FULL, POOLED
from ..core.stats import ClusterStats
from ..models.ridge import FRACTION, choose_ridge

PARTITION = ("classes", "counts", "anchors", "firsts", "squares")
"""The keys of a checkpoint's partition, in every version."""

ADDED_PARAMETERS: dict[str, dict[str, Any]] = {
    "GaussianMixture": {
        "shrinkage": 0.0,
        "noise": False,
        "rank": None,
        "device": None,
    },
    "BayesianGaussianMixture": {"device": None},
}
"""Each constructor parameter that an earlier release lacked, with the value that means what was done without it."""


def upgrade_parameters(estimator: str, stored: dict[str, Any]) -> dict[str, Any]:
    """Return the ``stored`` parameters of an estimator, with those that did not yet exist."""
    return ADDED_PARAMETERS[estimator] | stored


def upgrade_detector(state: dict[str, Any]) -> dict[str, Any]:
    """Return the state of a pickled outlier detector. One of 0.2.0 has no ``weights_``, and so keeps its score."""
    return {"weights_": None} | state if "mixture_" in state else state


def _form_of_version_1(settings: dict[str, Any], factors: Any) -> str:
    """Version 1 left the form of a covariance to be told from its shape."""
    if factors.ndim == 3:
        return "tied" if settings["covariance_type"] in ("tied", "EEE") else "full"
    return "spherical" if settings["covariance_type"] in ("spherical", "VII", "EII") else "diag"


def _m_step_of_version_1(settings: dict[str, Any], partition: dict[str, Any]) -> dict[str, Any]:
    """Version 1 stored no ridge. Its automatic one was 1e-3 of the variance in the partition, up to 1e-6."""
    if settings["reg_covar"] != "auto":
        return {}
    classes, counts, anchors, firsts, squares = (partition[name] for name in PARTITION)
    form = DIAG if squares.ndim == 2 else FULL if len(squares) > 1 else POOLED
    stats = ClusterStats(classes, counts, anchors, firsts, squares, form)
    return {"ridge": np.minimum(choose_ridge("auto", stats, DOUBLE) / FRACTION * 1e-3, 1e-6)}


def _progress_of_version_1(stored: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    """Return it as version 2 holds it."""
    search = stored["search"]
    # The best finished run came before the current one. Nothing else about its number matters.
    numbered = [(search["n_finished"] - 1, search["best"]), (search["n_finished"], search["current"])]
    added = {"origin": None, "m_step": _m_step_of_version_1(settings, search["partition"]), "n_confirmed": 0}
    runs = [run | added | {"start": start} for start, run in numbered if run]
    for run in runs:
        run["mixture"]["form"] = _form_of_version_1(settings, run["mixture"]["factors"])
    return {
        "random_state": search["rng"],
        "partition": search["partition"],
        "sample_seed": search["sample_seed"],
        "n_started": search["n_finished"] + 1,
        "runs": runs,
        "search": None,
    }


def upgrade_checkpoint(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the content of a checkpoint in the newest format."""
    settings = upgrade_parameters(stored["settings"]["estimator"], stored["settings"])
    progress = _progress_of_version_1(stored, settings) if stored["version"] == 1 else stored["progress"]
    if stored["version"] < 3:  # A run learns its curvature afresh, and the backend prepares its passes afresh.
        for run in progress["runs"]:
            is_exact = not run.get("shortlists", {}).get("made_at")
            run |= {"history": None, "pass_state": {}, "is_exact": is_exact}
            if run["m_step"].pop("blurred", False):  # the ridge served as the blur of every component
                ridge, shape = run["m_step"]["ridge"], run["mixture"]["means"].shape
                run["m_step"] |= {"ridge": ridge * 1e-9, "blur": np.broadcast_to(ridge, shape)}
        if progress["search"]:  # with no ridge, its mixture becomes one of the starts of a new search
            progress["search"] |= {"ridge": None, "blur": None, "judged_rows_by": None, "least_bound": -np.inf}
    return {"settings": settings, "data": stored["data"], "progress": progress}
