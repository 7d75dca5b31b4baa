"""When a run skips unlikely components, and when it makes an exact pass instead.

An exact pass shortlists the components that matter to each row. EM on the shortlists alone climbs a lower bound on the
likelihood (truncated EM: Forster and Lücke, 2018), until the next exact pass renews them. The passes between are also
rounded to float32, for as long as that resolves what they gain.

A run whose every pass must be exact has a screen instead, which skips only what is below rounding.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..core.backend import Screen, ShortPass
from ..core.mixture import Mixture
from ..core.stats import Summary
from .e_step import Request

if TYPE_CHECKING:
    from .run import Run

FIRST_LIFE, LONGEST_LIFE = 12, 50
"""Shortlists are renewed after as many passes as the run had made by then, within these limits.

They also last until the passes over them have cost as much as an exact one.
"""

MOST_ENDINGS = 4
"""From this attempt to end on, all passes are exact. Shortlists may be too coarse for a very tight tolerance."""

RESOLUTION = 2e-6
"""The change in the mean log-likelihood that stands clear of the rounding of float32."""


def _may_round(bounds: list[float]) -> bool:
    """Whether float32 could resolve the gain of every three passes so far. One alone may be a dropped proposal."""
    return all(later - earlier > 3 * RESOLUTION for earlier, later in zip(bounds, bounds[3:], strict=False))


@dataclass(eq=False)
class Skipping:
    """The shortlists of one run. They follow from the mixture that they were made at, so a checkpoint holds that."""

    made_at: Mixture | None = None  # None while there are none
    # The pass that last looked for a way to skip. Where passes must be exact, it is 0 if that found none.
    made_in: int = -FIRST_LIFE
    n_endings: int = 0  # exact passes that were made because the run might end
    short_pass: ShortPass | None = None
    screen: Screen | None = None

    def release(self) -> None:
        """Free the memory of a run that is over."""
        self.short_pass = self.screen = None

    def reported(self, bounds: list[float]) -> list[float]:
        """Return a run's ``bounds``, less what float32 has added. EM climbs, so none truly exceeds a later one."""
        if not (self.n_endings and bounds):
            return bounds
        ceilings = np.minimum.accumulate(bounds[::-1])[::-1]
        return np.where(bounds - ceilings < RESOLUTION * (1 + np.abs(ceilings)), ceilings, bounds).tolist()

    def _exact_pass(self, run: Run, request: Request) -> Summary:
        """Make a pass, behind the screen if that pays. Once it does, that is asked again after twice as many passes."""
        e_step, number = run.e_step, len(run.bounds)
        if number and run.origin:  # the first pass may be the only one, and it checks the rows
            self.screen = self.screen or e_step.backend.screen(run.origin.components())
        if self.screen and number >= 2 * self.made_in:
            self.made_in = number if e_step.gains_by(self.screen, request, number) else 0
        return e_step.screened(request, self.screen) if self.screen and self.made_in > 0 else e_step.one(request)

    def one(self, run: Run, mixture: Mixture) -> tuple[Summary, bool]:
        """Make the next pass of ``run`` at ``mixture``, and say whether it was exact. It is if the run needs that."""
        e_step, m_step, number = run.e_step, run.m_step, len(run.bounds)
        if not run.goal.skip:
            return self._exact_pass(run, Request.of(m_step, mixture)), True
        if self.made_at and not self.short_pass:  # the run was resumed
            self.short_pass = e_step.shortlist(Request.of(m_step, self.made_at))[1]
        request, life = Request.of(m_step, mixture), min(max(self.made_in, FIRST_LIFE), LONGEST_LIFE)
        is_due = number - self.made_in >= max(life, self.short_pass.speed_up if self.short_pass else 0)
        if run.needs_exact_pass:
            is_due = self.made_at is not None
            self.made_at, self.short_pass, self.n_endings = None, None, self.n_endings + is_due
        if is_due and self.n_endings < MOST_ENDINGS:
            self.short_pass = None  # free the old lists first
            rounded = not run.goal.exact_end and _may_round(run.bounds)
            summary, self.short_pass = e_step.shortlist(request, rounded)
            self.made_at, self.made_in = mixture if self.short_pass else None, number
            return summary, not rounded
        if self.short_pass:
            return self.short_pass.run(request.components, _may_round(run.bounds)), False
        return e_step.one(request), True
