"""A plan is a generator that yields the runs it wants climbed, and goes on when they are over.

Fits and searches are written as plans, so that many of them can advance together and share their batches.
"""

from collections.abc import Generator, Iterable
from typing import Any, TypeVar

from .em import climb
from .run import Run

Outcome = TypeVar("Outcome")
Plan = Generator[list[Run], None, Outcome]


def together(plans: Iterable[Plan[Outcome]]) -> Plan[list[Outcome]]:
    """Advance several plans in step, and return what each returns."""
    going = dict(enumerate(plans))
    outcomes: list[Any] = [None] * len(going)
    while going:
        runs: list[Run] = []
        for i, plan in list(going.items()):
            try:
                runs += next(plan)
            except StopIteration as stop:
                outcomes[i] = stop.value
                del going[i]
        yield runs
    return outcomes


def carry_out(plan: Plan[Outcome]) -> Outcome:
    """Climb each list of runs that a ``plan`` yields, and return what it returns."""
    while True:
        try:
            runs = next(plan)
        except StopIteration as stop:
            return stop.value
        climb(runs)
