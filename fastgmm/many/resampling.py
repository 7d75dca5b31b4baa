"""What the bootstrap and the likelihood-ratio test share: their seeds, and their account of failed resamples."""

from collections import Counter
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from ..core.covariance import SingularCovariance
from ..core.runtime import warn
from ..core.table import plural

MANY_FAILURES = 0.1
"""If more than this part of the resamples fail, those that remain are no longer a fair sample."""


def draw_seeds(n_resamples: Any, random_state: Any) -> list[int]:
    """Return a seed for each resample, so that it does not matter which thread draws it, or when."""
    if not isinstance(n_resamples, Integral) or int(n_resamples) < 2:
        raise ValueError(f"n_resamples must be an integer of at least 2, got {n_resamples!r}.")
    return check_random_state(random_state).randint(2**31 - 1, size=int(n_resamples), dtype=np.int64).tolist()


def describe_failures(failures: dict[str, int]) -> str:
    """Return a sentence for each reason."""
    return " ".join(f"{plural(count, 'resample')} failed: {reason}" for reason, count in failures.items())


def successes(outcomes: list[Any]) -> tuple[list[Any], dict[str, int]]:
    """Return the outcomes that are not errors, and how often each error came. Warn if those are many."""
    kept = [outcome for outcome in outcomes if not isinstance(outcome, ValueError)]
    errors = (outcome for outcome in outcomes if isinstance(outcome, ValueError))
    reasons = Counter("a covariance was singular." if isinstance(e, SingularCovariance) else str(e) for e in errors)
    failures = dict(reasons.most_common())
    if len(kept) < 2:
        raise ValueError(f"Too few resamples could be fitted. {describe_failures(failures)}")
    if len(kept) < (1 - MANY_FAILURES) * len(outcomes):
        warn(f"The result rests on only {len(kept)} of {len(outcomes)} resamples. {describe_failures(failures)}")
    return kept, failures
