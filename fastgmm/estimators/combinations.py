"""The features that do not combine. Every such refusal comes from the one table here, which the manual shows."""

from collections.abc import Callable
from typing import Any, NamedTuple

LOW_RANK = 'covariance_type="lowrank"'
MARGINALIZE = 'missing="marginalize"'

SWITCHES: dict[str, Callable[[Any], bool]] = {
    LOW_RANK: lambda model: model.covariance_type == "lowrank",
    MARGINALIZE: lambda model: getattr(model, "missing", None) == "marginalize",
    "precisions_init": lambda model: getattr(model, "precisions_init", None) is not None,
}
"""The features that a constructor parameter turns on. Any other is a method or an argument, which its caller names."""


class Refusal(NamedTuple):
    """Two features, as a user writes them, and why they do not combine or what to do instead."""

    first: str
    second: str
    reason: str


REFUSALS = [
    Refusal(LOW_RANK, MARGINALIZE, "Each pattern of missing values would need K dense matrices. Impute first."),
    Refusal(LOW_RANK, "precisions_init", "Dense matrices do not say what is shared. Use means_init or warm_start."),
]


def check_combinations(model: Any, *used: str) -> None:
    """Raise ValueError if two features do not combine, among the ``model``'s and those that a call has ``used``."""

    def is_on(feature: str) -> bool:
        return feature in used or (feature in SWITCHES and SWITCHES[feature](model))

    for first, second, reason in REFUSALS:
        if is_on(first) and is_on(second):
            raise ValueError(f"{first} cannot be combined with {second}. {reason}")
