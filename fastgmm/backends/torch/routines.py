"""The passes of the PyTorch backend, a block at a time. `backends.host.routines.Routines` says what each promises."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from torch import Tensor

from ...core.backend import Output
from ...core.device import DeviceArray, host_values, memory_checked
from ...core.mixture import NOISE, Components
from ...core.rows import SINGLE, Rows, raise_overflow
from ...core.scatter import Scatter
from ...core.stats import Array, ClusterStats, Summary
from .densities import Densities, Distances, posterior
from .memory import Reader, upload, write_both
from .moments import Moments, anchored_statistics

UNDERFLOW = -707.0
"""Log-odds below which a responsibility that is returned to the caller counts as zero."""


def _is_cluster(labels: Tensor, n_clusters: int) -> Tensor:
    """Mark each row's cluster, (n, K). A row whose label is no cluster has no mark."""
    return labels[:, None] == torch.arange(n_clusters, device=labels.device)


def _answers(joint: Tensor, output: Output, n_gaussians: int, n_top: int) -> tuple[Tensor, Tensor]:
    """Return an `Output` of a block, and a value for each row that is finite unless the row cannot be answered."""

    def numbered(columns: Tensor) -> Tensor:
        return columns.masked_fill(columns == n_gaussians, NOISE)

    if output == "joint":
        return joint, joint[:, 0].clamp(min=0)
    if output == "label":
        top, likeliest = joint.max(1)
        return numbered(likeliest), top
    resp, scores = posterior(joint, UNDERFLOW)
    if output == "score":
        return scores, scores.clamp(min=0)
    if output == "proba":
        return resp, scores
    if output == "best":
        return torch.stack([numbered(joint.argmax(1)), scores], 1), scores
    assert output == "top"
    order = joint.argsort(dim=1, descending=True, stable=True)[:, :n_top]
    return torch.stack([numbered(order), resp.gather(1, order)], 1), scores


class TorchRoutines:
    """Passes on a ``device``, which keeps the arrays of the ``kept`` rows if it has room."""

    def __init__(self, device: torch.device, kept: Rows) -> None:
        self.device, self.reader = device, Reader(device, kept)

    def _densities(self, components: Components) -> Densities:
        return components.derived(self.device, lambda: Densities(components, self.device))

    @memory_checked()
    def expectation(
        self, rows: Rows, components: Components, scatter: Scatter | None, hard: bool = False, ridge: Array | float = 0
    ) -> Summary:
        densities, K = self._densities(components), len(components.means)
        totals = np.zeros(3)  # the log-likelihood, the entropy, and the weight of the noise

        def sweep(moments: Moments | None) -> None:
            sums = upload(np.zeros(3), self.device)
            for span, X, weights in self.reader.blocks(rows, max(densities.width, moments.width if moments else 0)):
                joint = densities(X)
                chosen = joint.argmax(1) if hard else None
                if rows.labels is not None:
                    labels = self.reader.column(rows, rows.labels, span, integers=True)
                    chosen = labels if chosen is None else torch.where(labels < 0, chosen, labels)
                if chosen is not None:
                    joint.masked_fill_((chosen[:, None] >= 0) & ~_is_cluster(chosen, joint.shape[1]), -torch.inf)
                resp, scores = posterior(joint)
                sums += torch.stack([scores, torch.special.entr(resp).sum(1), resp[:, K:].sum(1)]) @ weights
                if moments:
                    moments.add(X, resp[:, :K] * weights[:, None])
            totals[:] = host_values(sums)
            if not np.isfinite(totals[0]):
                rows.check_finite()
                raise_overflow()

        if scatter is None:
            sweep(None)
            return Summary(rows.weight, totals[0], totals[1], None)
        stats = anchored_statistics(
            rows, sweep, scatter, self.device, components.means, components.covariance.scales, ridge
        )
        return Summary(rows.weight, totals[0], totals[1], replace(stats, noise=totals[2]))

    @memory_checked()
    def labelled(self, rows: Rows, classes: range, scatter: Scatter, near: Array | None = None) -> ClusterStats:
        def sweep(moments: Moments) -> None:
            assert rows.labels is not None
            for span, X, weights in self.reader.blocks(rows, moments.width):
                labels = self.reader.column(rows, rows.labels, span, integers=True) - classes.start
                members = _is_cluster(labels, len(classes))
                moments.add(X.where(members.any(1, keepdim=True), 0), members * weights[:, None])  # others may be NaN

        means = np.zeros((len(classes), rows.n_features)) if near is None else near.astype(np.float64)
        return anchored_statistics(rows, sweep, scatter, self.device, means)

    @memory_checked()
    def weighted(self, rows: Rows, resp: Array, scatter: Scatter) -> ClusterStats:
        def sweep(moments: Moments) -> None:
            for span, X, weights in self.reader.blocks(rows, moments.width):
                moments.add(X, self.reader.column(rows, resp, span) * weights[:, None])

        return anchored_statistics(rows, sweep, scatter, self.device, np.zeros((resp.shape[1], rows.n_features)))

    def grouped(self, rows: Rows, sizes: Array, components: Components, scatter: Scatter) -> list[ClusterStats]:
        groups = (rows.block(slice(end - size, end)) for size, end in zip(sizes, sizes.cumsum(), strict=True))
        return [stats for group in groups if (stats := self.expectation(group, components, scatter).stats)]

    @memory_checked()
    def evaluate(self, rows: Rows, components: Components, output: Output, dtype: np.dtype, n_top: int = 0) -> Array:
        """The answers for a `DeviceArray` are one too, on its device."""
        densities, is_sound, out = self._densities(components), [], None
        home = rows.X.tensor.device if isinstance(rows.X, DeviceArray) else "cpu"
        kind = torch.int64 if output == "label" else torch.float32 if dtype == SINGLE else torch.float64
        for span, X, _ in self.reader.blocks(rows, densities.width):
            answers, checks = _answers(densities(X), output, len(components.means), n_top)
            if out is None:
                out = torch.empty((len(rows), *answers.shape[1:]), dtype=kind, device=home)
            out[span].copy_(answers)
            is_sound.append(checks.isfinite().all())
        if not torch.stack(is_sound).all():
            rows.check_finite()
            raise_overflow()
        return cast(Array, DeviceArray(out)) if isinstance(rows.X, DeviceArray) else host_values(out)

    @memory_checked()
    def seeding(self, rows: Rows, n_centres: int, closest: Array, group: int) -> Callable[[Array], Array]:
        reader, least = self.reader.also_keeping(rows), upload(closest, self.device).clone()

        @memory_checked()
        def one_round(centres: Array) -> Array:
            measure, parts = Distances(Components.unit(centres), self.device), []
            for span, X, weights in reader.blocks(rows, measure.width, grain=group):
                distances = measure(X)
                write_both(closest[span], least[span], least[span].minimum(distances[:, 0]))
                terms = distances.minimum(least[span, None]).where(weights[:, None] > 0, 0) * weights[:, None]
                padded = torch.nn.functional.pad(terms, (0, 0, 0, -len(terms) % group))
                parts.append(padded.view(-1, group, len(centres)).sum(1))
            return host_values(torch.cat(parts)).T

        return one_round

    def lloyd(self, rows: Rows, centres: Array, dtype: np.dtype) -> Iterator[tuple[Array, Array, float]]:
        assert rows.labels is not None
        with memory_checked():
            reader, labels = self.reader.also_keeping(rows), torch.full((len(rows),), -1, device=self.device)
            while True:
                measure = Distances(Components.unit(centres), self.device)
                counts, sums = measure.centre.new_zeros(len(centres)), measure.centre.new_zeros(centres.shape)
                for span, X, weights in reader.blocks(rows, measure.width):
                    write_both(rows.labels[span], labels[span], measure(X).argmin(1))
                    members = _is_cluster(labels[span], len(centres)) * weights[:, None]
                    counts += members.sum(0)
                    sums.addmm_(members.T, X - measure.centre)
                means, sizes = host_values(measure.centre + sums / counts[:, None]), host_values(counts)
                before, centres = centres, np.where(sizes[:, None] > 0, means, centres)
                yield sizes, centres.copy(), np.square(centres - before).sum()
