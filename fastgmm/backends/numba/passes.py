"""Choose how each pass of a run is made: with others in one kernel, on shortlists, behind a screen, or plainly.

An exact pass shortlists the components that matter to each row. EM on the shortlists alone climbs a lower bound on the
likelihood (truncated EM: Forster and Lücke, 2018), until the next exact pass renews them. The passes between are also
rounded to float32, for as long as that resolves what they gain.

A run whose every pass must be exact has a screen instead, which skips only what is below rounding.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...core.backend import BRIEF, ROUNDING, Passes, PassRules
from ...core.batches import components_at, stack_summaries
from ...core.covariance import FORMS
from ...core.low_rank import Sketch
from ...core.mixture import Components
from ...core.rows import Rows
from ...core.scatter import Scatter
from ...core.stats import Array, Summary
from ..host.loaded import HostRows
from .batches import SmallPasses, is_small, likeliest
from .estep import expectation
from .screening import Screen, pays
from .sketching import sketched_pass
from .skipping import ShortPass, shortlist

FIRST_LIFE, LONGEST_LIFE = 12, 50
"""Shortlists are renewed after as many passes as the run had made by then, within these limits.

They also last until the passes over them have cost as much as an exact one.
"""

MOST_ENDINGS = 4
"""From this attempt to end on, all passes are exact. Shortlists may be too coarse for a very tight tolerance."""


class Tactics:
    """The shortlists or the screen of one run. Both follow from a model, so its state holds that in their place."""

    def __init__(self, rows: Rows, scatter: Scatter, ridge: Array, state: dict[str, Any]) -> None:
        self._rows, self._scatter, self._ridge = rows, scatter, ridge
        self._made_at: Sequence[Any] | None = state.get("made_at")  # the parts of that model
        self._made_rounded: bool = state.get("made_rounded", False)  # float32 lists slightly different pairs
        # The pass that last looked for a way to skip. Where passes must be exact, it is 0 if that found none.
        self._made_in: int = state.get("made_in", -FIRST_LIFE)
        self._n_endings: int = state.get("n_endings", 0)  # exact passes that were made because the run might end
        self._highest: list[float] = list(state.get("highest", []))  # the best mean log-likelihood, after each pass
        self._short_pass: ShortPass | None = None
        self._screen: Screen | None = None

    def state(self) -> dict[str, Any]:
        """See `core.backend.Passes.state`."""
        return {
            "made_at": self._made_at,
            "made_rounded": self._made_rounded,
            "made_in": self._made_in,
            "n_endings": self._n_endings,
            "highest": [*self._highest],
        }

    def _noted(self, summary: Summary) -> Summary:
        self._highest.append(max([summary.log_likelihood / (summary.weight or 1), *self._highest[-1:]]))
        return summary

    def screened(self, components: Components) -> Summary:
        """Make an exact pass, behind the screen if that pays. Once it does, that is asked again after twice as many."""
        rows, number = self._rows, len(self._highest)
        if self._made_at is None:  # the first pass may be the only one, and it checks the rows
            self._made_at = components.parts
        else:
            self._screen = self._screen or Screen(components.rebuilt(self._made_at))
            if number >= 2 * self._made_in:
                self._made_in = number if pays(rows, components, number) else 0
        if self._screen and self._made_in > 0:
            return self._noted(self._screen.expectation(rows, components, self._scatter, self._ridge))
        return self._noted(expectation(rows, components, self._scatter, ridge=self._ridge))

    def _may_round(self) -> bool:
        """Whether float32 could resolve the gain of every three passes so far. One alone may be a dropped proposal."""
        return all(
            later - earlier > 3 * ROUNDING for earlier, later in zip(self._highest, self._highest[3:], strict=False)
        )

    def sketched(self, components: Components, sketch: Sketch, may_end: bool) -> tuple[Summary, bool]:
        """As `shortlisted`, for a low-rank model. Its passes skip nothing, but they too are rounded."""
        self._n_endings += may_end
        rounded = not may_end and self._n_endings < MOST_ENDINGS and self._may_round()
        return self._noted(sketched_pass(self._rows, components, sketch, False, rounded)), not rounded

    def shortlisted(self, components: Components, may_end: bool) -> tuple[Summary, bool]:
        """Make a pass that may skip, and say whether it was exact. It is if the run ``may_end`` with it."""
        rows, scatter, ridge, number = self._rows, self._scatter, self._ridge, len(self._highest)
        if self._made_at and not self._short_pass:  # the run was resumed
            made_at = components.rebuilt(self._made_at)
            self._short_pass = shortlist(rows, made_at, scatter, ridge, self._made_rounded)[1]
        life = min(max(self._made_in, FIRST_LIFE), LONGEST_LIFE)
        is_due = number - self._made_in >= max(life, self._short_pass.speed_up if self._short_pass else 0)
        if may_end:
            is_due = self._made_at is not None
            self._made_at, self._short_pass, self._n_endings = None, None, self._n_endings + is_due
        if is_due and self._n_endings < MOST_ENDINGS:
            self._short_pass = None  # free the old lists first
            self._made_rounded = rounded = not may_end and self._may_round()
            summary, self._short_pass = shortlist(rows, components, scatter, ridge, rounded)
            self._made_at, self._made_in = components.parts if self._short_pass else None, number
            return self._noted(summary), not rounded
        if self._short_pass:
            return self._noted(self._short_pass.run(components, self._may_round())), False
        return self._noted(expectation(rows, components, scatter, ridge=ridge)), True


class CompiledPasses(Passes):
    """See `core.backend.Passes`. The size of a pass and what its rows hold choose its kernels."""

    def __init__(
        self, rows: Sequence[HostRows], sizes: Array, rules: PassRules, states: Sequence[dict[str, Any]]
    ) -> None:
        super().__init__(rows, sizes, rules)
        self._host = [each.rows for each in rows]
        self._tactics: dict[int, Tactics] = {}
        if (scatter := rules.scatter) and not rules.hard:
            for run, (own, K) in enumerate(zip(rows, sizes.tolist(), strict=True)):
                # Skipping may take one more step to end, so a pass must also outlast the work between passes.
                if own.pass_time(K, scatter) > max(BRIEF, scatter.step_time(K, own.rows.n_features)):
                    self._tactics[run] = Tactics(own.rows, scatter, rules.ridges[run], states[run])
        self.skips = rules.may_skip and bool(self._tactics)
        self._small: SmallPasses | None = None
        self._others: list[int] | None = None  # the runs that are not among those

    def _small_rows(self, components: Components) -> list[Rows | None]:
        """Return the rows of the runs that one kernel can serve with such ``components``, and None for the others."""
        covariance, scatter = components.covariance, self.rules.scatter or components.covariance.scatter
        if components.noise or covariance.name not in FORMS:
            return [None] * len(self._host)
        matrices, sizes = scatter.matrices or covariance.scatter.matrices, self.sizes.tolist()
        return [rows if is_small(rows, K, matrices) else None for rows, K in zip(self._host, sizes, strict=True)]

    def _prepare(self, components: Components) -> list[int]:
        """Give the small problems their kernel, and return the other runs."""
        small, self._scatter = self._small_rows(components), self.rules.scatter or components.covariance.scatter
        others = [run for run, rows in enumerate(small) if rows is None]
        if len(others) < len(small):
            self._small = SmallPasses(small, components, self._scatter, self.rules.hard, self.rules.ridges)
        return others

    def likeliest(self, components: Components) -> list[Array | None]:
        if not any(small := self._small_rows(components)):
            return super().likeliest(components)
        return likeliest(small, components, self.sizes)

    def __call__(self, components: Components, may_end: Array | None = None) -> Summary:
        if self._others is None:
            self._others = self._prepare(components)
        if self._small is None:
            return super().__call__(components, may_end)
        sizes = self.sizes
        if self._others:
            sizes = sizes.copy()
            sizes[self._others] = 0
        summary, failed = self._small(components, sizes)
        for run in failed + self._others:
            if K := self.sizes.item(run):
                own = components_at(components, run, K)
                alone = expectation(self._host[run], own, self._scatter, self.rules.hard, self.rules.ridges[run])
                self._small.put(run, stack_summaries([alone], components.means.shape[1]), summary)
        return summary

    def one(self, run: int, components: Components, may_end: bool) -> Summary:
        tactics, scatter = self._tactics.get(run), self.rules.scatter
        if tactics and self.rules.may_skip and isinstance(sketch := components.covariance.gathering(scatter), Sketch):
            summary, self.were_exact[run] = tactics.sketched(components, sketch, may_end)
            return summary
        # Starting values may lie outside the model.
        if tactics is None or components.covariance.scatter is not scatter:
            return super().one(run, components, may_end)
        if not self.rules.may_skip:
            return tactics.screened(components)
        summary, self.were_exact[run] = tactics.shortlisted(components, may_end)
        return summary

    def state(self, run: int) -> dict[str, Any]:
        return self._tactics[run].state() if run in self._tactics else {}
