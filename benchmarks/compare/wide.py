"""How well each model predicts held-out rows of wide data."""

from typing import Any

from ..suites import jobs
from ..suites.cases import COVARIANCE_TYPES, SKLEARN_SETTINGS, TOPICS, Case
from . import floors
from .report import Section

CASES = {"WordLlama's tokens": TOPICS.but(source="embeddings"), "Simulated texts": TOPICS}


def _scores(case: Case) -> dict[str, float]:
    """Fit each model to four fifths of the rows, and score the rest."""
    X, low_rank = case.data(), {"covariance_type": "lowrank", "rank": max(1, case.d // 16)}
    train, test = X[: len(X) * 4 // 5], X[len(X) * 4 // 5 :]
    models: dict[str, dict[str, Any]] = {
        "one Gaussian": {"n_components": 1},
        **{kind: {"covariance_type": kind} for kind in COVARIANCE_TYPES},
        "full": SKLEARN_SETTINGS,  # a search would only let it overfit for longer
        "full, with shrinkage": {"shrinkage": "auto"},
        "lowrank": low_rank,
        "lowrank, with shrinkage": low_rank | {"shrinkage": "auto"},
    }
    common = {"n_components": case.K, "n_jobs": None}
    return {name: jobs.estimator(**common | params).fit(train).score(test) for name, params in models.items()}


def held_out(out: Section) -> None:
    """Show the held-out log-likelihood of each model, on real embeddings and on simulated ones."""
    columns = {data: _scores(case) for data, case in CASES.items()}
    out.row("Held-out log-likelihood of a row", *columns)
    for name in next(iter(columns.values())):
        out.row(name, *(f"{scores[name]:,.1f}" for scores in columns.values()))
    for data, scores in columns.items():
        gains = {
            "low rank above the usual types": scores["lowrank"] - max(scores[kind] for kind in COVARIANCE_TYPES),
            "full with shrinkage above one Gaussian": scores["full, with shrinkage"] - scores["one Gaussian"],
        }
        for what, gain in gains.items():
            out.judged(f"{data}: held-out log-likelihood of {what}", floors.likelihood([gain], TOPICS.d, target=0))
