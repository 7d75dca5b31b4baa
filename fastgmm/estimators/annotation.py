"""Give each row a model's answers beside its other columns: the work behind every estimator's ``annotate``."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from ..core.rows import Rows
from ..core.runtime import load
from ..core.stats import Array
from ..data.arrays import as_matrix
from ..data.blocks import Blocks, as_blocks, sliced
from ..data.conversion import as_numbers
from ..data.dataset import ANSWER_ROWS, Reading, cut
from ..data.frames import (
    column_titles,
    index_columns,
    index_names,
    is_frame,
    is_instance,
    is_named_series,
    metadata_for,
    select_columns,
)
from ..data.row_columns import length, with_checked_errors
from ..data.sources import is_dask, is_one_shot
from ..data.stream import checked_blocks, unpack
from ..storage.archive import PathLike, destination
from .attributes import feature_names
from .conventions import check_width

Answer = Callable[[Any, Rows], dict[str, Array]]
"""Takes a fitted model and a block of rows, and returns named columns of answers, each of shape (n,)."""

VECTOR_ENTRY = re.compile(r"\[\d+\]$")
"""The end of the name of a feature that comes from a column of vectors, as in ``v[0]``."""

OTHER_FORMATS = {".arrow", ".csv", ".feather", ".h5", ".json", ".jsonl", ".npy", ".tsv", ".txt", ".xlsx"}


def _as_list(titles: Any) -> list[Any]:
    return [titles] if isinstance(titles, str) or not isinstance(titles, Iterable) else list(titles)


def _check_present(titles: Sequence[Any], found: Sequence[Any], whose: str) -> None:
    present = set(found)
    if absent := [title for title in titles if title not in present]:
        raise ValueError(f"X lacks the columns {absent}, which {whose}. Its columns are {list(found) or 'unnamed'}.")


def _holds_vectors(column: Any, size: int) -> bool:
    try:
        return as_numbers(getattr(column, "iloc", column)[:100], "X").shape[1:] == (size,)
    except (TypeError, ValueError):
        return False


class Annotator:
    """Annotates one block at a time."""

    def __init__(
        self, model: BaseEstimator, answer: Answer, reading: Reading, keep: Any, prefix: str, errors: Any
    ) -> None:
        self.model, self.answer, self.prefix = model, answer, prefix
        self.names, self.n_features = feature_names(model), model.n_features_in_
        self.reading = replace(reading, scalars=self.n_features == 1)
        self.keep = None if keep is None else list(dict.fromkeys(_as_list(keep)))
        self.errors = [] if errors is None else _as_list(errors)
        if not all(isinstance(title, str) for title in self.errors):
            raise TypeError("annotate takes error_covariance as the names of the columns of X that hold variances.")
        # The answers for a made-up row give the types of all, even before any row has been read. They are float32
        # if the model is.
        self.example = answer(self.model, self.reading.rows(np.zeros((1, self.n_features), np.float32), {}))

    def _named_features(self, frame: Any) -> list[str]:
        titles = dict.fromkeys(column_titles(frame))
        features = [name if name in titles else VECTOR_ENTRY.sub("", name) for name in self.names]
        _check_present(features := list(dict.fromkeys(features)), list(titles), "the model was fitted to")
        return features

    def _features(self, frame: Any) -> list[Any]:
        """Return the titles of the model's columns. One with no names takes a column of vectors, or all not kept."""
        if self.names:
            return self._named_features(frame)
        others = {*index_columns(frame), *self.errors}
        titles = [title for title in column_titles(frame) if title not in others]
        vectors = [title for title in titles if _holds_vectors(frame[title], self.n_features)]
        kept = set(self.keep or ())
        features = vectors if len(vectors) == 1 else [title for title in titles if title not in kept]
        if len(features) > self.n_features:
            raise ValueError(
                f"The model has {self.n_features} features but no names for them, so it cannot choose among the "
                f"columns {features}. Fit it to a frame of named columns, or list all the others in keep."
            )
        return features

    def _kept(self, block: Any) -> list[Any]:
        """Return the titles of the columns that pass through. An index always does."""
        titles, index, levels = column_titles(block), index_columns(block), index_names(block)
        _check_present(self.keep or (), [*titles, *levels], "keep names")
        present = set(titles)
        kept = titles if self.keep is None else [t for t in dict.fromkeys([*self.keep, *index]) if t in present]
        if taken := [title for name in self.example if (title := self.prefix + name) in (*kept, *levels)]:
            raise ValueError(
                f"X already has the columns {taken}. Give the answers other names with prefix, such as "
                'prefix="new_", or list the columns to pass through in keep.'
            )
        return kept

    def wanted(self, empty: Any) -> list[Any]:
        """Return the columns that need be read, from a source with those of the ``empty`` frame."""
        kept, titles = self._kept(empty), column_titles(empty)
        used = {*kept, *self.errors, *(self._named_features(empty) if self.names else titles)}
        return [title for title in titles if title in used]

    def _rows(self, block: Any, row_columns: dict[str, Any]) -> Rows:
        _check_present(self.errors, column_titles(block), "error_covariance names")
        if self.errors:
            row_columns = {"errors": select_columns(block, self.errors)}
        features = self._features(block) if is_frame(block) else None
        matrix, found = as_matrix(block if features is None else select_columns(block, features), self.reading.scalars)
        if self.names and features and found and found != self.names:  # the model has some entries of a vector
            found = [title if isinstance(title, str) else f"{features[0]}[{title}]" for title in found]
            if len(set(found)) < len(found):
                raise ValueError(f"X has several columns of one name among the model's: {found}.")
            _check_present(self.names, found, "the model was fitted to")
            places = {name: place for place, name in enumerate(found)}
            matrix, found = matrix[:, [places[name] for name in self.names]], self.names
        check_width(self.model, Rows(matrix), self.n_features)
        return replace(self.reading.rows(matrix, row_columns), feature_names=found)

    def __call__(self, block: Any, first_row: int = 0) -> Any:
        """Return a frame of the same kind as ``block``, or a structured array of the answers if it is no frame."""
        block, row_columns = unpack(block)
        block = block.to_frame() if is_named_series(block) else block
        kept, n_rows, parts = self._kept(block), length(block), [self.example]
        if n_rows:
            rows = self._rows(block, {name: values for name, values in row_columns.items() if name == "errors"})
            rows = replace(rows, offset=first_row, row_numbers=range(first_row, first_row + n_rows))
            parts = [self.answer(self.model, part) for part in cut(with_checked_errors(rows), ANSWER_ROWS)]
        elif self.names and is_frame(block):
            self._named_features(block)
        answers = {
            self.prefix + name: np.concatenate([part[name] for part in parts], dtype=example.dtype)
            for name, example in self.example.items()
        }
        return _beside(block, None if self.keep is None else kept, answers, n_rows)

    def each(self, blocks: Blocks) -> Iterator[Any]:
        """Annotate the blocks of a source in order."""
        n_rows = None
        for block in checked_blocks(blocks.read()):
            yield (annotated := self(block, n_rows or 0))
            n_rows = (n_rows or 0) + len(annotated)
        if n_rows is None:
            raise ValueError("The source yielded no blocks. An iterator can be read only once.")


def _beside(block: Any, kept: list[Any] | None, answers: dict[str, Array], n_rows: int) -> Any:
    """Return the ``kept`` columns, or all, and the first ``n_rows`` answers: an empty block takes only their types."""
    if not is_frame(block):
        # A record array cannot hold NumPy's strings of variable width.
        fields = [(title, object if values.dtype.kind == "T" else values.dtype) for title, values in answers.items()]
        return np.rec.fromarrays(list(answers.values()), fields)[:n_rows]
    if is_instance(block, "polars", "DataFrame"):
        polars = sys.modules["polars"]
        columns = [polars.Series(t, a.tolist() if a.dtype == object else a)[:n_rows] for t, a in answers.items()]
        return polars.DataFrame([*map(block.get_column, block.columns if kept is None else kept), *columns])
    frame = block if kept is None else select_columns(block, kept)
    if is_instance(block, "pandas", "DataFrame"):
        return frame.assign(**{title: values[:n_rows] for title, values in answers.items()})
    # pandas would give an answer the type that it has noted for a dropped column of the same name
    metadata = metadata_for(frame.schema, frame.column_names)
    for title, values in answers.items():
        frame = frame.append_column(title, sys.modules["pyarrow"].array(values)[:n_rows])
    return frame.replace_schema_metadata(metadata)


def _check_output(output: PathLike, source: Blocks) -> None:
    """Refuse to write where the input is, or may be."""
    if (target := destination(output)).suffix.lower() in OTHER_FORMATS:
        raise ValueError(f"annotate writes Parquet, but output ends in {target.suffix}.")
    if source.paths is None and target.exists():
        raise FileExistsError(
            f"{output} exists, and X does not tell which files it reads, so replacing it could destroy the input. "
            "Delete the file first, or choose another name."
        )
    places = [place for place in (target, *target.parents) if place.exists()]
    for path in source.paths or ():
        if any(map(path.samefile, places)):
            raise ValueError(f"output={str(output)!r} would change the input, {path}. Write it somewhere else.")


def annotate(
    model: BaseEstimator,
    X: Any,
    answer: Answer,
    reading: Reading,
    keep: Any = None,
    output: PathLike | None = None,
    prefix: str = "",
    error_covariance: Any = None,
) -> Any:
    """Do the ``annotate`` of a ``model``, whose columns of answers for a block of rows are ``answer(model, rows)``."""
    check_is_fitted(model)
    annotator = Annotator(model, answer, reading, keep, prefix, error_covariance)
    source = as_blocks(X, annotator.wanted)
    if output is not None:
        _check_output(output, source := source or sliced(X))
        return load("fastgmm.storage.parquet").write_blocks(output, annotator.each(source))
    if source is None:
        return annotator(X)
    annotator = deepcopy(annotator)  # the model may be refitted before a lazy result is used
    if is_instance(X, "polars", "LazyFrame"):
        schema = annotator(X.clear().collect()).schema
        return X.map_batches(
            annotator, schema=schema, streamable=True, predicate_pushdown=False, projection_pushdown=False
        )
    if is_dask(X) and hasattr(X, "map_partitions"):
        return X.map_partitions(annotator, meta=annotator(X._meta), enforce_metadata=False)
    return annotator.each(source) if is_one_shot(X) else Blocks(partial(annotator.each, source), source.paths)
