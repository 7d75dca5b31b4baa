"""The search itself. Each round splits some components, climbs, merges as many, climbs, and keeps a clear gain."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core.covariance import SingularCovariance
from ...core.mixture import Mixture
from ...core.runtime import lazy
from ...core.small import MOST_COLUMNS
from ...core.stats import Array, ClusterStats
from ...models import criteria
from ...models.covariance_models import CovarianceModel
from ...models.low_rank import likelihood_of
from ...models.m_step import MaximumLikelihood
from ..plans import Plan, climb_before_others, together
from ..progress import SearchState
from ..run import Run, Status
from . import batched, pairs, starts
from .candidates import Candidate
from .clutter import Clutter
from .far_rows import with_newborn
from .merges import Merges
from .opening import Opened, Opening, climbing_goal, open_together
from .sample import Sample, search_ridge
from .splits import Cuts
from .streams import stream

LEAST_BUDGET, MOST_BUDGET = 30, 900
"""Passes over the sample that a search may make. While its rounds gain much, it may make three times as many."""

WHOLE_PASSES, FREE_WORK = 20, 3e9
"""Between those limits it may cost this many passes over all the rows, or this many multiplications."""

NOISE_BUDGET = 400
"""The least budget if there is noise, in which a group that the search has missed would stay hidden."""

CUT_WORK = 1e6
"""Finding one component's cut and merges takes about as long as this many multiplications in a pass."""

SPLIT_PASSES, MERGE_PASSES = 8, 2
"""Passes with the extra components, and between two lots of merges."""

SLIGHT_GAIN = 5e-4
"""A round that gains less than this for each row counts as a failure. With very many rows, some move always gains."""

NATS_PER_PARAMETER = 0.02
"""What a candidate may have left to gain when it is compared."""


def _best_of(
    candidates: Iterable[Candidate | None], qualifies: Callable[[Candidate], bool] = lambda _: True
) -> Candidate | None:
    """Return the first with the most merit that ``qualifies``. One whose likelihood is too low need not be judged."""
    best = None
    for each in sorted(filter(None, candidates), key=lambda each: -each.bound):
        if best and each.bound * each.sample.rows.weight <= best.merit:
            break
        if (best is None or each.merit > best.merit) and qualifies(each):
            best = each
    return best


@dataclass(eq=False)
class Search:
    """A search for one model on a ``sample``. ``classes`` are the statistics of the labelled rows of all the data."""

    sample: Sample
    model: CovarianceModel
    n_components: int
    state: SearchState
    classes: ClusterStats | None = None

    def __post_init__(self) -> None:
        sample, rows = self.sample, self.sample.rows
        form, n, d = self.model.scatter, len(rows), rows.n_features
        self.n_parameters = n_parameters = criteria.count_parameters(self.model, self.n_components, d)
        row_cost = self.n_components * (d + 6) + form.shape(self.n_components, d)[0] * d * d / 2 * form.matrices
        row_cost *= 1 if rows.errors is None else 8  # each pair of a row and a component is factorised
        affordable = max(WHOLE_PASSES * sample.n_all / n, FREE_WORK / (n * row_cost))
        self.budget = min(max(LEAST_BUDGET, affordable), MOST_BUDGET)
        if sample.noise_bounds is not None:
            self.budget = max(self.budget, NOISE_BUDGET)
        self._pass_cost = n * row_cost
        self.is_cheap = sample.e_step.is_small and self.budget == MOST_BUDGET
        self.tol = max(NATS_PER_PARAMETER * n_parameters / rows.weight, SLIGHT_GAIN / 50)
        self.n_passes = 100 if self.is_cheap else int(min(max(self.budget / 10, 12), 30))
        self._best: Candidate | None = None

    @property
    def best(self) -> Candidate:
        """The best mixture so far."""
        state = self.state
        assert state.mixture is not None and state.ridge is not None
        return self._best or Candidate(state.mixture, state.bound, self.model, state.ridge, self.sample)

    @lazy
    def _clutter(self) -> Clutter | None:
        return None if self.sample.noise_bounds is None else Clutter.of(self.sample, stream(self.state.seed, 0, 1))

    def _keep(self, candidate: Candidate) -> None:
        self._best, self.state.mixture, self.state.bound = candidate, candidate.mixture, candidate.bound

    @lazy
    def m_step(self) -> MaximumLikelihood:
        """The M-step of every climb."""
        assert self.state.ridge is not None
        return likelihood_of(self.model)(self.model, self.state.ridge, blurred=True, partial=True)

    def mixture_of(self, stats: ClusterStats, m_step: MaximumLikelihood) -> Mixture:
        """Return the mixture that begins a climb from some statistics."""
        stats = stats.reduced(self.model.scatter)
        return self.sample.with_noise(m_step.maximise(stats, starts.rough(m_step, stats)), stats)

    def _mixtures(self, origins: list[Any]) -> Plan[list[Mixture | None]]:
        """Return the mixture for each of some statistics or mixtures, or None if that is singular."""
        plain = self.sample.is_plain and type(self.m_step) is MaximumLikelihood
        if plain and origins and not any(isinstance(origin, Mixture) for origin in origins):
            return (yield from batched.first_mixtures(self.m_step, origins, self.sample.e_step.kernels))
        mixtures: list[Mixture | None] = [None] * len(origins)
        for i, origin in enumerate(origins):
            with suppress(SingularCovariance):
                mixtures[i] = origin if isinstance(origin, Mixture) else self.mixture_of(origin, self.m_step)
        return mixtures

    def climb(self, origins: Iterable[ClusterStats | Mixture], n_passes: int) -> Plan[list[Candidate | None]]:
        """Run EM from each of some statistics or mixtures. None stands for a run that failed."""
        m_step, mixtures = self.m_step, (yield from self._mixtures(origins := list(origins)))
        goal = climbing_goal(self.tol, n_passes)
        runs = {i: Run(mixture, m_step, self.sample.e_step, goal) for i, mixture in enumerate(mixtures) if mixture}
        if n_passes <= MERGE_PASSES:
            yield from climb_before_others(list(runs.values()))
        else:
            yield list(runs.values())
        costs = [len(run.bounds) * len(run.mixture.means) / self.n_components for run in runs.values()]
        self.state.n_passes += sum(costs)
        found: list[Candidate | None] = [None] * len(origins)
        for i, run in runs.items():
            if run.status is not Status.SINGULAR:
                converged = run.status is Status.CONVERGED
                found[i] = Candidate(run.mixture, run.bound, self.model, m_step.ridge, self.sample, converged)
        return found

    def take_best(self, origins: Iterable[ClusterStats | Mixture], n_passes: int | None = None) -> Plan[None]:
        """Climb from each of some statistics, and keep whatever has the most merit."""
        self.keep_best((yield from self.climb(origins, n_passes or self.n_passes)))

    def keep_best(self, found: list[Candidate | None]) -> None:
        """Keep whatever has the most merit, of some new candidates and the best so far."""
        if best := _best_of(found if self.state.mixture is None else [self.best, *found]):
            self._keep(best)

    def partitions(self, rng: np.random.RandomState, K: int, repeats: int = 1) -> list[starts.Partition]:
        """Return different partitions into ``K`` clusters, in as many views as the budget allows."""
        model, classes = self.model, self.classes
        if K == 1:
            return [starts.Partition(np.zeros(len(self.sample.rows), np.int64), False)]
        views = starts.views(self.sample, model.scatter.matrices, model.is_spherical, self.budget < 300, classes)
        means = None if classes is None else classes.means
        return starts.distinct([view.partition(K, rng, means) for view in views * repeats])

    def open_alone(self, opening: Opening) -> Plan[Opened]:
        """Draw the starts on a sample of any kind, choose the ridge, and climb from each."""
        sample, form, K, rng = self.sample, self.model.scatter, self.n_components, stream(self.state.seed)
        partitions = self.partitions(rng, K, opening.repeats)
        origins, bold = [starts.statistics(sample, p.labels, K, form) for p in partitions], [p.bold for p in partitions]
        if self._clutter:
            means = None if self.classes is None else self.classes.means
            dense = self._clutter.origins(K, form, stream(self.state.seed, 0, 2), means)
            origins, bold = dense + origins[:3], [False] * len(dense) + bold[:3]
        self.state.ridge = ridge = search_ridge(sample.blur, sample.ridge("auto", origins[0]), opening.reg_covar)
        if opening.is_pair:
            more = pairs.origins(sample, rng)
            origins, bold = origins + more, bold + [True] * len(more)
        found = yield from self.climb(origins, opening.n_passes)
        plain, daring = (
            [c for c, is_bold in zip(found, bold, strict=True) if c and is_bold == b] for b in (False, True)
        )
        return Opened(plain, daring, ridge, self.state.n_passes)

    def _winner(self, best: Candidate, found: Iterable[Candidate | None]) -> Plan[Candidate | None]:
        """Return the candidate with the most merit of those that clearly beat the ``best``."""
        weight, rivals = self.sample.rows.weight, list[Candidate]()
        least = best.merit + self.tol * weight
        for each in sorted(filter(None, found), key=lambda each: -each.bound):
            is_repeat = rivals and each.bound > rivals[-1].bound - self.tol / 10
            if not is_repeat and each.bound * weight > least:
                rivals.append(each)
        if rivals:
            yield from batched.score([best, *rivals])
        return _best_of(rivals, lambda rival: rival.clearly_beats(best) and rival.merit > least)

    def begin(self, reg_covar: float | str) -> Plan[None]:
        """Climb from each partition, and keep the best."""
        state, K, is_pair = self.state, self.n_components, self._is_pair
        repeats, n_passes = (min(K, 3), self.n_passes) if self.is_cheap and not is_pair else (1, 12)
        opening = Opening(self.model, K, repeats, is_pair, n_passes, reg_covar)
        if self.is_cheap and self.sample.suits_kernels(K):
            opened = yield from open_together(opening, self.sample, state.seed, self.tol)
        else:
            opened = yield from self.open_alone(opening)
        plain, daring, state.ridge, state.n_passes = opened
        if not (best := plain[0] if len(plain) == 1 else _best_of(plain or daring)):
            raise SingularCovariance
        if daring:
            best = (yield from self._winner(best, daring)) or best
        self._keep(best)
        if is_pair and not best.has_faults:  # its further starts stand for the one round of moves
            self.state.n_failures = 1

    @property
    def _is_pair(self) -> bool:
        """Whether this is a cheap search for two full components and nothing else, which has the starts of `pairs`."""
        rows, is_full = self.sample.rows, self.model.name == "VVV"
        plain = self.classes is None and not self._clutter and len(rows) > pairs.N_PIECES
        return self.n_components == 2 and is_full and self.is_cheap and plain and rows.n_features <= MOST_COLUMNS

    def _move(self, grown: ClusterStats, chosen: Array) -> Plan[Candidate | None]:
        """Climb with extra components, which come from the ``chosen``, and merge back by another way."""
        K, n_classes = self.n_components, 0 if self.classes is None else len(self.classes.counts)
        (larger,) = yield from self.climb([grown], SPLIT_PASSES)
        parents, moved = np.concatenate([np.arange(K), chosen]), False
        while larger and (excess := len(larger.mixture.means) - K):
            merges = Merges.of(larger.mixture, self.model, self.sample, larger.penalties, n_classes)
            pairs = merges.cheapest(excess)
            a, b = merges.a[pairs], merges.b[pairs]  # where they are equal, the component goes to the noise
            moved = moved or bool(np.where(a == b, ~np.isin(parents[a], chosen), parents[a] != parents[b]).any())
            if len(pairs) == excess and not moved:  # That would lead back, so the split that gains most has to stay.
                pairs, moved = merges.cheapest(excess, barred=pairs[-1]), True
            parents = np.delete(parents, merges.b[pairs])
            if not pairs:
                return None
            (larger,) = yield from self.climb(
                [merges.merge(pairs)], self.n_passes if len(pairs) == excess else MERGE_PASSES
            )
        return larger

    def _moves_from_noise(self, size: int) -> list[Plan[Candidate | None]]:
        """Return moves that each put ``size`` new components where the noise is densest."""
        if self._clutter is None:
            return []
        mixture, K = self.best.mixture, self.n_components
        peaks = self._clutter.peaks(mixture, size * (2 if self.is_cheap else 1) + self.state.n_failures)
        lots = [peaks[i : i + size] for i in range(min(self.state.n_failures, len(peaks)), len(peaks), size)]
        grown = [self._clutter.with_components_at(mixture, lot, self.model.scatter) for lot in lots]
        return [self._move(stats, np.arange(K, len(stats.counts))) for stats in grown]

    def moves(self, size: int) -> Plan[list[Candidate | None]]:
        """Make the moves of one round, each of which replaces about ``size`` components."""
        best, rng = self.best, stream(self.state.seed, self.state.n_rounds)
        fewest = max(best.fewest, 1) * self.sample.row_weight
        cuts = yield from Cuts.of(best.mixture, self.model, self.sample, fewest, rng)
        # A cheap search tries several moves at once: the worst components, and then the next worst.
        firsts = range(0, len(cuts.ranking), size)[: 3 if self.is_cheap else 1]
        moves = [(cuts.split(chosen), chosen) for chosen in (cuts.ranking[i : i + size] for i in firsts)]
        if moves and not (self.state.n_failures or self._clutter) and (far := best.badly_fitted()).any():
            newborn = self.sample.statistics(np.where(far, 0, -1), 1, self.model.scatter)  # no cut can part so few
            moves[0] = with_newborn(moves[0][0], newborn, best.mixture), np.append(moves[0][1], self.n_components)
        return (yield from together([self._move(*move) for move in moves] + self._moves_from_noise(size)))

    def _can_move(self) -> bool:
        state, labels, K = self.state, self.sample.rows.labels, self.n_components
        if self.classes is not None:  # Classes keep their components only if the sample holds rows of each.
            assert labels is not None
            if len(self.classes.counts) == K or len(np.unique(labels[labels >= 0])) < len(self.classes.counts):
                return False
        patience = min(K - 1, 2 + K // 8, 4) + (self._clutter is not None)
        budget = self.budget * (3 if state.gain > self.n_parameters / 4 else 1)
        return state.n_failures < patience and state.n_passes + SPLIT_PASSES + self.n_passes / 2 < budget

    def improve(self, after_round: Callable[[], None] = lambda: None) -> Plan[None]:
        """Split and merge until the budget is spent, or several rounds running have failed."""
        state, K, best = self.state, self.n_components, self.best
        while self._can_move():
            state.n_rounds += 1
            size = max(1, round(K / 3 * 0.7**state.n_failures))
            winner = yield from self._winner(best, (yield from self.moves(size)))
            state.n_passes += 3 + min(CUT_WORK * K / self._pass_cost, 15)  # beyond its climbs
            state.gain = winner.merit - best.merit if winner else 0.0
            state.n_failures = 0 if state.gain > SLIGHT_GAIN * self.sample.rows.weight else state.n_failures + 1
            self._keep(best := winner or best)
            after_round()
