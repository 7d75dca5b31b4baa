"""How well each model predicts held-out rows of wide data."""

from typing import Any

from ..suites import jobs
from ..suites.cases import COVARIANCE_TYPES, SKLEARN_SETTINGS, TOPICS
from .report import Section


def held_out(out: Section) -> None:
    """Fit each model to four fifths of the rows, and score the rest."""
    X, low_rank = TOPICS.data(), {"covariance_type": "lowrank", "rank": max(1, TOPICS.d // 16)}
    train, test = X[: len(X) * 4 // 5], X[len(X) * 4 // 5 :]
    models: dict[str, dict[str, Any]] = {
        "one Gaussian": {"n_components": 1},
        **{kind: {"covariance_type": kind} for kind in COVARIANCE_TYPES},
        "full": SKLEARN_SETTINGS,  # a search would only let it overfit for longer
        "full, with shrinkage": {"shrinkage": "auto"},
        "lowrank": low_rank,
        "lowrank, with shrinkage": low_rank | {"shrinkage": "auto"},
    }
    out.row("Model", "Held-out log-likelihood of a row")
    scores = {}
    for name, params in models.items():
        model = jobs.estimator(**{"n_components": TOPICS.K, "n_jobs": None} | params)
        scores[name] = model.fit(train).score(test)
        out.row(name, f"{scores[name]:,.1f}")
    usual = max(scores[kind] for kind in COVARIANCE_TYPES)
    out.goal("low rank, above the usual types", scores["lowrank"] - usual, at_least=0)
    out.goal(
        "full with shrinkage, above one Gaussian", scores["full, with shrinkage"] - scores["one Gaussian"], at_least=0
    )
