"""A plan is a generator that yields the work it wants done, runs to climb or calls to make, and goes on afterwards.

Fits and searches are written as plans, so that many of them can advance together and share their batches.
"""

from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from ..core.blas import one_blas_thread
from .em import climb
from .run import Run

Argument = TypeVar("Argument")
Outcome = TypeVar("Outcome")
Plan = Generator[list[Any], None, Outcome]


@dataclass(eq=False, slots=True)
class Call:
    """One plan's part in a call of a function that takes a list of arguments of one ``kind``."""

    function: Callable[[list[Any]], list[Any]]
    kind: Any
    arguments: list[Any]
    outcomes: Any = None


def batched(function: Callable[[list[Argument]], list[Outcome]], kind: Any, argument: Argument) -> Plan[Outcome]:
    """Return ``function([argument])[0]``, from one call for all the plans that now want it with this ``kind``."""
    yield [call := Call(function, kind, [argument])]
    return call.outcomes[0]


def each_batched(
    function: Callable[[list[Argument]], list[Outcome]], kind: Any, arguments: list[Argument]
) -> Plan[list[Outcome]]:
    """As `batched`, for several ``arguments``."""
    if not arguments:
        return []
    yield [call := Call(function, kind, arguments)]
    return call.outcomes


def wait_for_others() -> Plan[None]:
    """Go on only when the other plans have no work left but to wait, so that all share the work that follows."""
    yield []


def together(plans: Iterable[Plan[Outcome]]) -> Plan[list[Outcome]]:
    """Advance several plans in step, and return what each returns.

    Calls are made before any run climbs, so that plans which take different ways still meet in one climb. A plan that
    yields no work waits for both.
    """
    ready = list(enumerate(plans))
    outcomes: list[Any] = [None] * len(ready)
    climbing: list[tuple[int, Plan[Outcome]]] = []
    waiting: list[tuple[int, Plan[Outcome]]] = []
    runs: list[Run] = []
    while ready:
        calling, calls = [], []
        for place in ready:
            try:
                work = next(place[1])
            except StopIteration as stop:
                outcomes[place[0]] = stop.value
                continue
            if not work:
                waiting.append(place)
            elif type(work[0]) is Call:
                calling.append(place)
                calls += work
            else:
                climbing.append(place)
                runs += work
        if calls:
            yield calls
            ready = calling
        elif runs:
            yield runs
            ready, climbing, runs = climbing, [], []
        else:
            if waiting:  # these plans may be a part of one that has others beside it
                yield []
            ready, waiting = waiting, []
    return outcomes


def _make(calls: list[Call]) -> None:
    kinds: dict[Any, list[Call]] = {}
    for call in calls:
        kinds.setdefault((call.function, call.kind), []).append(call)
    for alike in kinds.values():
        outcomes, first = alike[0].function([argument for call in alike for argument in call.arguments]), 0
        for call in alike:
            call.outcomes = outcomes[first : (first := first + len(call.arguments))]


@one_blas_thread()
def carry_out(plan: Plan[Outcome]) -> Outcome:
    """Do each list of work that a ``plan`` yields, which is all calls or all runs, and return what it returns."""
    while True:
        try:
            work = next(plan)
        except StopIteration as stop:
            return stop.value
        if work and type(work[0]) is Call:
            _make(work)
        else:
            climb(work)
