"""The maximum-likelihood M-step, with parameters that may be held and covariances that may be shrunk."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from ...core.batches import PADDING, choose
from ...core.covariance import Covariance, SingularCovariance
from ...core.mixture import Mixture
from ...core.runtime import lazy
from ...core.scatter import RELATIVE_FLOOR, add_ridge
from ...core.stats import Array, ClusterStats, Summary
from ...fitting.family import EMPTY, Family, Result
from ...fitting.progress import SearchState
from ...fitting.sample import Sample
from ...fitting.search import Search
from ...fitting.settings import Settings
from ...models.covariance_models import MODELS
from . import constraints
from .moves import GaussianSearch
from .shrinkage import choose_shrinkage, shrunk

FIXABLE = ("weights", "means", "covariances")


@dataclass(frozen=True)
class Held:
    """The components whose weight, mean or covariance keeps its starting value.

    A parameter that is held in every component is among the ``fixed``, and needs no starting value from the user.
    A covariance that is held alone must share nothing with the others.
    """

    fixed: tuple[str, ...] = ()
    weights: tuple[int, ...] = ()
    means: tuple[int, ...] = ()
    covariances: tuple[int, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.fixed or self.weights or self.means or self.covariances)

    def count(self, name: str, n_components: int) -> int:
        """Return the number of components in which a parameter is held."""
        return n_components if name in self.fixed else len(getattr(self, name))

    def kept_means(self, found: Array, before: Array) -> Array:
        """Return the means ``found``, but for those that are held."""
        if "means" in self.fixed:
            return before
        means = found.copy()
        means[..., self.means, :] = before[..., self.means, :]
        return means

    def kept_weights(self, found: Array, before: Array) -> Array:
        """Return weights in which the free ones share what the held ones leave, in the proportions ``found``."""
        if "weights" in self.fixed:
            return before
        if not self.weights:
            return found
        is_free = ~np.isin(np.arange(found.shape[-1]), self.weights)
        left, total = (np.sum(each, -1, where=is_free, keepdims=True) for each in (before, found))
        return np.where(is_free, found * (left / np.where(total > 0, total, 1)), before)


def proportions(counts: Array) -> Array:
    """Return each count's part of their total. An empty component has a tiny one."""
    total = np.add.accumulate(counts, -1)[..., -1:]  # in order, so that padding changes no bit
    if np.count_nonzero(counts) == counts.size:
        return counts / total
    return np.where(counts > 0, counts, EMPTY) / np.where(counts > 0, total, np.maximum(total, 1))


def _where(mask: Array, yes: Covariance, no: Covariance) -> Covariance:
    """Take each component's covariance from ``yes`` or from ``no``, to the bit."""
    mask = yes.scatter.per_matrix(mask)
    return type(yes)(np.where(mask, yes.values, no.values), np.where(mask, yes.factors, no.factors))


@dataclass(frozen=True, eq=False, kw_only=True)
class Gaussian(Family):
    """Weights ``N_k / N``, sample means, and the likeliest covariances that the ``model`` allows."""

    held: Held = field(default_factory=Held)
    shrinkage: Any = 0.0  # pseudo-rows with the pooled covariance that each component gains; or "auto", until chosen
    partial: bool = False  # whether an M-step with no closed form only improves the fit, as in generalised EM
    partial_start: bool = False  # the same for the first M-step, which has no earlier fit to improve

    STORED = (*Family.STORED, "shrinkage")

    @property
    def counts_rows(self) -> str | None:
        return "shrinkage" if self.shrinkage else None

    @property
    def numbers_components(self) -> bool:
        return bool(self.held.weights or self.held.means or self.held.covariances)

    @property
    def can_overfit(self) -> bool:
        return self.model.own_matrices and not (self.shrinkage or "covariances" in self.held.fixed)

    @property
    def can_overfit_shared(self) -> bool:
        return self.model.scatter.pooled and "covariances" not in self.held.fixed

    def n_free_parameters(self, n_components: int, n_features: int) -> int:
        """Return the number of parameters that are not held."""
        K, d, held = n_components, n_features, self.held
        n_weights = self.n_weights(K) - 1 if "weights" in held.fixed else len(held.weights)
        n_free = 0 if "covariances" in held.fixed else self.model.n_parameters(K - len(held.covariances), d)
        n_held = n_weights + held.count("means", K) * d + self.model.n_parameters(K, d) - n_free
        return self.n_parameters(K, d) - n_held

    def n_weights(self, n_components: int) -> int:
        """Return the length of `Mixture.all_weights`."""
        return n_components

    @lazy
    def _shrinks(self) -> bool:
        return bool(self.shrinkage.any() if isinstance(self.shrinkage, np.ndarray) else self.shrinkage)

    @lazy
    def _key(self) -> Hashable:
        return (
            type(self),
            self.model,
            self.held or None,
            self.blur is None,
            (self.partial, self.partial_start),
            self._shrinks,
            bool(self.ridge.item(0)),
        )

    def batch_key(self, n_components: int) -> Hashable:
        return (self._key, n_components) if self.held else self._key

    @property
    def parts(self) -> Sequence[Any]:
        return (self.ridge, self.shrinkage) if self.blur is None else (self.ridge, self.shrinkage, self.blur)

    def rebuilt(self, parts: Sequence[Any]) -> Self:
        return replace(self, ridge=parts[0], shrinkage=parts[1], blur=parts[2] if len(parts) > 2 else None)

    # ------------------------------------------------------------ preparing for the data

    def check(self, settings: Settings) -> None:
        """Without starting values, nothing says which component a number stands for, or at what it is to be held."""
        starts = settings.weights_init, settings.means_init, settings.covariance_init
        for name, argument, start in zip(FIXABLE, ("weights", "means", "precisions"), starts, strict=True):
            if (components := getattr(self.held, name)) and start is None:
                raise ValueError(
                    f"fixed holds the {name} of the components {list(components)}, but they have no starting values. "
                    f"Give {argument}_init, or continue from a fitted model with warm_start=True."
                )

    def completed(self, ridge: Array, partition: Callable[[], ClusterStats], previous: Result | None) -> Self:
        shrinkage = self.shrinkage
        if isinstance(shrinkage, str):
            kept = previous.shrinkage if previous else None
            shrinkage = self._automatic_shrinkage(partition, ridge) if kept is None else kept
        return replace(self, ridge=ridge, shrinkage=shrinkage if isinstance(shrinkage, str) else float(shrinkage))

    def _automatic_shrinkage(self, partition: Callable[[], ClusterStats], ridge: Array) -> float | str:
        return choose_shrinkage(self.model, partition(), ridge)

    def may_collapse(self, n_components: int) -> Array:
        is_free = np.full(n_components, n_components > 1 and "covariances" not in self.held.fixed)
        if self.held.covariances:
            is_free[list(self.held.covariances)] = False
        return is_free

    def result(self, mixture: Mixture) -> Result:
        return Result(mixture, self.ridge, shrinkage=self.shrinkage, blur=self.blur)

    # ------------------------------------------------------------ the M-step

    def maximise(self, stats: ClusterStats, previous: Mixture | None) -> Mixture:
        weights, means = proportions(stats.counts), stats.means
        if previous and stats.any_empty:
            means = np.where(stats.counts[..., None] > 0, means, previous.means)
        if not (previous and self.held):
            return Mixture(weights, means, self._covariance(stats, stats.scatter, previous))
        weights, means = self.held.kept_weights(weights, previous.weights), self.held.kept_means(means, previous.means)
        if "covariances" in self.held.fixed:
            return Mixture(weights, means, previous.covariance)
        scatter, before = stats.about(means).squares, previous.covariance
        if self.held.covariances:  # their own rows may have no covariance at all
            is_held = stats.form.per_matrix(np.isin(np.arange(means.shape[-2]), self.held.covariances))
            scatter = np.where(is_held, before.as_scatter(stats.counts, stats.form, means.shape[-1]), scatter)
        return Mixture(weights, means, self._with_held(self._covariance(stats, scatter, previous), before))

    def _with_held(self, found: Covariance, before: Covariance) -> Covariance:
        if not self.held.covariances:
            return found
        return _where(np.isin(np.arange(found.values.shape[found.scatter.axis]), self.held.covariances), before, found)

    def _blurred(self, scatter: Array, stats: ClusterStats, sign: int = 1) -> Array:
        """Add the blur to the ``scatter`` of the rows of the ``stats``, or with a negative ``sign`` take it off."""
        if self.blur is None:
            return scatter
        spread = sign * stats.counts[..., None] * self.blur
        return stats.form.add_to_diagonal(scatter, spread.sum(-2, keepdims=True) if stats.form.pooled else spread)

    def _covariance(self, stats: ClusterStats, scatter: Array, previous: Mixture | None) -> Covariance:
        """An empty component keeps a covariance that is its own, or else takes the pooled one."""
        form, before = stats.form, previous.covariance if previous else None
        counts = form.pool(stats.counts)
        scatter = self._blurred(scatter, stats)
        if some_empty := stats.any_empty and not form.pooled:
            scatter = scatter + form.per_matrix(PADDING * (counts == 0)) * scatter.sum(form.axis, keepdims=True)
            counts = counts + PADDING * (counts == 0) * counts.sum(-1, keepdims=True)
        if self._shrinks:
            scatter, counts = shrunk(scatter, counts, form, self.shrinkage)
        if self.model.is_unconstrained:
            found = self.algebra.estimated(self.model.form, scatter, counts, self.ridge)
        else:
            found = self._constrained(add_ridge(scatter, form, counts, self.ridge), counts, before)
        if some_empty and before and self.model.varies and type(before) is type(found):
            return _where(stats.counts > 0, found, before)
        return found

    def _constrained(self, scatter: Array, counts: Array, before: Covariance | None) -> Covariance:
        floor = RELATIVE_FLOOR * bool(self.ridge.item(0))
        rounds = (
            constraints.PARTIAL_ROUNDS if (self.partial if before else self.partial_start) else constraints.MAX_ROUNDS
        )
        try:
            values = constraints.estimate(self.model, scatter, counts, before, floor, rounds, self.algebra.eigh)
        except np.linalg.LinAlgError:
            raise SingularCovariance from None
        return self.algebra.factorised(self.model.form, values)

    def lower_bound(self, summary: Summary, mixture: Mixture) -> Any:
        return summary.log_likelihood / summary.weight

    def trades_likelihood(self, mixture: Mixture) -> Array:
        """Shrinkage or a large ridge leads EM to give up likelihood for wider components."""
        if self._shrinks:
            return np.ones(mixture.weights.shape[:-1], bool)
        return (mixture.weights * mixture.covariance.blur_penalty(self.ridge[..., None, :])).sum(-1) > 1e-3

    def statistics(self, mixture: Mixture, weight: float) -> ClusterStats:
        covariance = mixture.covariance.implied
        bare = type(covariance)(covariance.scatter.add_to_diagonal(covariance.values, -self.ridge))
        stats = replace(mixture, covariance=bare).moments(weight, self.model.scatter)
        return ClusterStats.centred(stats.counts, stats.means, self._blurred(stats.scatter, stats, -1), stats.form)

    def moved(self, mixture: Mixture, extra: Array, sizes: Array) -> Mixture:
        if self.model.is_unconstrained and not self.held:
            return self.algebra.displaced(mixture, extra, sizes, with_values=False)
        moved = self.algebra.displaced(mixture, extra, sizes)
        weights, covariance = moved.weights, moved.covariance
        if "covariances" in self.held.fixed:
            covariance = mixture.covariance
        elif not self.model.is_unconstrained:  # the nearest that the model allows
            scatter = covariance.as_scatter(weights, self.model.scatter, moved.means.shape[-1])
            covariance = self._constrained(scatter, weights, mixture.covariance)
        moved = Mixture(weights, moved.means, self._with_held(covariance, mixture.covariance))
        if self.held:
            moved.weights = self.held.kept_weights(weights, mixture.weights)
            moved.means = self.held.kept_means(moved.means, mixture.means)
        return choose(extra.any(-1), moved, mixture)

    # ------------------------------------------------------------ starts

    def adopted(self, mixture: Mixture) -> Mixture:
        return Mixture(proportions(mixture.weights), mixture.means, mixture.covariance) if mixture.noise else mixture

    def for_search(self, sample: Sample, n_components: int) -> Gaussian:
        """Return the family to search in. It is the tied one, if only shrinkage lets the sample support this one."""
        needed = 2 * n_components * self.model.fewest_rows(sample.n_features)
        is_tied = self.shrinkage and self.model.own_matrices and sample.weight < needed
        family = self._with_tied_model() if is_tied else self
        return replace(family, held=Held(), shrinkage=0.0, partial=True, partial_start=True)

    def _with_tied_model(self) -> Gaussian:
        return replace(self, model=MODELS["tied"])

    def search(self, sample: Sample, n_components: int, state: SearchState, classes: ClusterStats | None) -> Search:
        family = self.for_search(sample, n_components)
        return family.search_type()(sample, family, n_components, state, classes)

    def search_type(self) -> type[Search]:
        """Return the class that has this family's starts and moves."""
        return GaussianSearch


def adapt(family: Gaussian, mixture: Mixture, stats: ClusterStats, relevance: float) -> Mixture:
    """Return the maximum a posteriori adaptation of all that the family does not hold (Reynolds and others, 2000).

    Each component of the model counts as ``relevance`` rows, and the M-step takes those together with the new rows.
    """
    (K, d), held, form = mixture.means.shape, family.held, family.model.scatter
    counts = np.append(stats.counts, stats.noise) if mixture.noise else stats.counts
    weights = (counts * counts / (counts.sum() or 1) + relevance * mixture.all_weights) / (counts + relevance)
    means = mixture.means + (stats.counts / (stats.counts + relevance))[:, None] * (stats.means - mixture.means)
    adapted = replace(mixture, means=held.kept_means(means, mixture.means))
    if "covariances" not in held.fixed:
        prior_counts = np.full(K, float(relevance))
        scatter = mixture.covariance.as_scatter(prior_counts, form, d)
        both = ClusterStats.centred(prior_counts, mixture.means, scatter, form) + stats.reduced(form)
        of_covariances = replace(family, held=replace(held, fixed=("weights", "means")))
        adapted.covariance = of_covariances.maximise(both, adapted).covariance
    return adapted.reweighted(held.kept_weights(weights / weights.sum(), mixture.all_weights))
