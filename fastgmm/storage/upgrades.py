"""What earlier releases stored, in today's terms. Model files, checkpoints and pickles all come through here."""

from typing import Any

ADDED_PARAMETERS: dict[str, dict[str, Any]] = {
    "GaussianMixture": {
        "shrinkage": 0.0,
        "noise": False,
        "rank": None,
    },
    "BayesianGaussianMixture": {},
}
"""Each constructor parameter that 0.1.0 lacked, with the value that means what was done without it."""


def upgrade_parameters(estimator: str, stored: dict[str, Any]) -> dict[str, Any]:
    """Return the ``stored`` parameters of an estimator, with those that did not yet exist."""
    return ADDED_PARAMETERS[estimator] | stored


def _form_of_version_1(settings: dict[str, Any], factors: Any) -> str:
    """Version 1 left the form of a covariance to be told from its shape."""
    if factors.ndim == 3:
        return "tied" if settings["covariance_type"] in ("tied", "EEE") else "full"
    return "spherical" if settings["covariance_type"] in ("spherical", "VII", "EII") else "diag"


def _progress_of_version_1(stored: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    """Return it as version 2 holds it."""
    search = stored["search"]
    # The best finished run came before the current one. Nothing else about its number matters.
    numbered = [(search["n_finished"] - 1, search["best"]), (search["n_finished"], search["current"])]
    added: dict[str, Any] = {"origin": None, "m_step": {}, "n_confirmed": 0}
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
    return {"settings": settings, "data": stored["data"], "progress": progress}
