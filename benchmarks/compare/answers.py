"""How the default fit's answer differs from that of scikit-learn's default."""

from functools import partial
from typing import Any

import numpy as np
import sklearn.mixture
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

import fastgmm

from ..suites.cases import TABLES, Case, scaled
from . import floors
from .report import Section, bold_if, duration
from .timing import timed

SEEDS = 9


def _trial(estimator: Any, case: Case, seed: int) -> list[float]:
    """Fit two thirds of the rows. Return their likelihood, that of the rest, agreement with the groups, and seconds."""
    X, unrounded, groups = case.data(), case.unrounded(), case.groups()
    fitted, held_out = train_test_split(np.arange(len(X)), test_size=1 / 3, random_state=seed)
    seconds, model = timed(partial(estimator(random_state=seed, **case.model).fit, X[fitted]))
    agreement = np.nan if groups is None else adjusted_rand_score(groups, model.predict(X))
    return [model.score(unrounded[fitted]), model.score(unrounded[held_out]), agreement, seconds]


def _pair(theirs: float, ours: float) -> str:
    if np.isnan(ours):
        return "no known groups"
    return f"{theirs:z,.2f} / {bold_if(round(ours, 2) < round(theirs, 2), f'{ours:z,.2f}')}"


def defaults(out: Section) -> None:
    """Compare the two default fits on one thread, by medians over seeds."""
    out.row("Data", "Log-likelihood", "Held-out log-likelihood", "Agreement with groups", "Time")
    ours = partial(fastgmm.GaussianMixture, n_jobs=1)
    for name, case in TABLES.items():
        estimators = partial(sklearn.mixture.GaussianMixture, reg_covar=case.peer_ridge), ours
        with threadpool_limits(1):
            trials = np.array([[_trial(each, case, seed) for each in estimators] for seed in range(scaled(SEEDS))])
        *scores, (their_time, our_time) = np.median(trials, axis=0).T
        seconds = f"{duration(their_time)} / {bold_if(our_time > their_time, duration(our_time))}"
        out.row(f"{name.partition(', ')[0]}: {case}", *(_pair(*pair) for pair in scores), seconds)
        fitted, held_out = (trials[:, 1, :2] - trials[:, 0, :2]).T
        out.judged(f"{name}: log-likelihood above scikit-learn's", floors.likelihood(fitted, case.d))
        out.judged(f"{name}: held-out log-likelihood above scikit-learn's", floors.likelihood(held_out, case.d))
        out.judged(f"{name}: times faster than scikit-learn", floors.speed(their_time / our_time))
