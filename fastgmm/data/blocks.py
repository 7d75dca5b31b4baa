"""Read any input once, as blocks that keep all their columns and types, and know which files that reads."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from os import PathLike, fspath
from os.path import commonpath, relpath
from pathlib import Path
from typing import Any

import numpy as np

from ..core.runtime import load, require
from .dataset import ANSWER_ROWS
from .files import array_slices, arrow_batches, check_streams, scanner_of
from .frames import is_frame, is_instance
from .sources import check_opened, is_dask, is_one_shot, is_stored_array


@dataclass(frozen=True)
class Blocks:
    """A source that is read only when asked: call it, or loop over it, for its blocks in order."""

    read: Callable[[], Iterable[Any]]
    paths: tuple[Path, ...] | None = None  # of all the files and folders that it reads, if those are known

    def __call__(self) -> Iterator[Any]:
        return iter(self.read())

    __iter__ = __call__


def _open_parquet(path: str) -> Any:
    """Open a file or folder, with the columns of all its files. Folders named as ``zip=01234`` give columns of text."""
    ds, pa = require("pyarrow.dataset", "files"), load("pyarrow")
    if not (dataset := ds.dataset(path)).files:
        raise ValueError(f"The folder {path} has no Parquet files.")
    schemas = [fragment.physical_schema for fragment in dataset.get_fragments()]
    schema = pa.unify_schemas(schemas, promote_options="permissive")
    folders = Path(relpath(dataset.files[0], path)).parent.parts
    keys = [key for key, equals, _ in (folder.partition("=") for folder in folders) if equals]
    in_names = pa.schema([(key, pa.string()) for key in keys if key not in schema.names])
    return ds.dataset(path, pa.unify_schemas([schema, in_names]), partitioning=ds.partitioning(in_names, flavor="hive"))


def _check_index(scanner: Any) -> None:
    """Refuse a named pandas index that would be lost. A range is only described, and only the first file's is seen."""
    for index in (scanner.projected_schema.pandas_metadata or {}).get("index_columns", ()):
        is_named_range = isinstance(index, dict) and index["name"]
        if is_named_range and len(range(index["start"], index["stop"], index["step"])) != scanner.count_rows():
            raise ValueError(
                f"The index {index['name']!r} would be lost, since pandas stored it as a range, which PyArrow cannot "
                "follow through several files or a filter. Write the files with to_parquet(..., index=True)."
            )


def _folder_of(files: list[Path]) -> list[Path]:
    """Return the folder that these ``files`` make up, if any. A PyArrow dataset does not keep the path that opened it.

    One file stands for itself. PyArrow passes over names that begin with a dot or an underscore.
    """
    if len(files) < 2:
        return []
    folder, known = Path(commonpath(files)), set(files)
    shown = (path for path in folder.rglob("*") if all(name[0] not in "._" for name in path.relative_to(folder).parts))
    return [folder] if all(path in known or path.is_dir() for path in shown) else []


def _arrow_blocks(source: Any, wanted: Callable[[Any], list[str]], *folders: Path) -> Blocks:
    scanner = scanner_of(source, wanted(source.schema.empty_table())) if hasattr(source, "scanner") else source
    _check_index(scanner)
    empty = load("pyarrow").RecordBatch.from_pylist([], scanner.projected_schema)

    def read() -> Iterator[Any]:
        yield empty  # so that a source with no rows still shows its columns
        yield from arrow_batches(scanner)

    is_local = is_instance(getattr(source, "filesystem", None), "pyarrow.fs", "LocalFileSystem")
    files = [Path(file).absolute() for file in source.files] if is_local else []
    return Blocks(read, (*folders, *_folder_of(files), *files) if is_local else None)


def _polars_blocks(query: Any, wanted: Callable[[Any], list[str]]) -> Iterator[Any]:
    check_streams(query)
    empty = query.clear().collect()
    query = query.select(load("polars").nth([*map(empty.columns.index, wanted(empty))]))
    yield query.clear().collect()
    yield from query.collect_batches()


def _dask_blocks(collection: Any) -> Iterator[Any]:
    from .dask_columns import blocks_of, in_whole_rows

    return (block.compute() for block in blocks_of(in_whole_rows(collection)))


def as_blocks(X: Any, wanted: Callable[[Any], list[str]]) -> Blocks | None:
    """Return ``X`` as blocks, unless it is rows in memory.

    ``wanted`` takes an empty frame with the columns of ``X``, and names those that need be read.
    """
    if isinstance(X, Blocks):
        return X
    if isinstance(X, str | PathLike):
        return _arrow_blocks(_open_parquet(fspath(X)), wanted, Path(X).expanduser())
    if is_instance(X, "pyarrow.dataset", "Dataset") or is_instance(X, "pyarrow.dataset", "Scanner"):
        return _arrow_blocks(X, wanted)
    if is_instance(X, "polars", "LazyFrame"):
        return Blocks(lambda: _polars_blocks(X, wanted))
    if is_dask(X):
        return Blocks(lambda: _dask_blocks(X))
    if is_stored_array(X):
        return Blocks(lambda: array_slices(X))
    if is_one_shot(X):
        return Blocks(lambda: X)
    if isinstance(X, list | tuple) and X and (is_frame(X[0]) or getattr(X[0], "ndim", 0) == 2):
        return Blocks(lambda: X, ())
    check_opened(X)
    return Blocks(X) if callable(X) else None


def sliced(X: Any) -> Blocks:
    """Return rows in memory as blocks."""
    if not (is_frame(X) or isinstance(X, np.ndarray)):
        return Blocks(lambda: [X], () if isinstance(X, list | tuple) else None)
    rows, starts = X.iloc if hasattr(type(X), "iloc") else X, range(0, len(X) or 1, ANSWER_ROWS)
    paths = (Path(X.filename),) if isinstance(X, np.memmap) and X.filename else ()
    return Blocks(lambda: (rows[start : start + ANSWER_ROWS] for start in starts), paths)
