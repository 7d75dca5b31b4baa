"""The container for saved models and checkpoints: a ZIP of ``header.json`` and ``.npy`` arrays, with no pickle."""

import io
import json
import math
import os
import shutil
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from uuid import uuid4

import numpy as np

from .. import __version__

VERSIONS = {"model": 1, "checkpoint": 3}
"""The newest format of each kind of file."""

LARGEST_EXPANSION, SMALL = 100, 2**24
"""A file may unpack to this many times its own size, or to this many bytes. What fastgmm writes is not compressed."""

PathLike = str | os.PathLike[str]
PathOrFile = PathLike | IO[bytes]


def _encode(value: Any, name: str, arrays: dict[str, np.ndarray]) -> Any:
    """Return ``value`` as JSON data, moving its numeric arrays to ``arrays``."""
    if isinstance(value, np.generic):
        value = value.item()
    elif hasattr(value, "__array__"):
        value = np.array(value, order="C")
    if isinstance(value, np.ndarray) and value.dtype.kind in "OUT":
        return {"objects" if value.dtype.kind == "O" else "strings": _encode(value.tolist(), name, arrays)}
    if isinstance(value, np.random.RandomState):
        return {"random_state": _encode(value.get_state(legacy=False), name, arrays)}
    if isinstance(value, dict):
        return {"fields": {key: _encode(item, f"{name}/{key}", arrays) for key, item in value.items()}}
    if isinstance(value, list | tuple):
        items = [_encode(item, f"{name}/{i}", arrays) for i, item in enumerate(value)]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, float) and not np.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if not isinstance(value, np.ndarray):
        raise TypeError(f"Cannot save {name}: a {type(value).__name__} has no place in the file format.")
    arrays[f"{name}.npy"] = value.astype(value.dtype.newbyteorder("<"), copy=False)
    return {"array": f"{name}.npy"}


def _read_array(archive: zipfile.ZipFile, name: str, unread: set[str]) -> np.ndarray:
    """Read a member once, if it holds as much as its header declares."""
    if name not in unread:
        raise ValueError(f"the member {name} is missing, or is named more than once")
    unread.remove(name)
    with archive.open(name) as member:
        npy = np.lib.format
        read_header = npy.read_array_header_1_0 if npy.read_magic(member) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(member)
        if math.prod(shape) * max(dtype.itemsize, 1) > archive.getinfo(name).file_size:
            raise ValueError(f"the member {name} is too short for the shape {shape} that it declares")
        member.seek(0)
        return npy.read_array(member, allow_pickle=False)


def _decode(value: Any, read_array: Callable[[str], np.ndarray]) -> Any:
    if isinstance(value, list):
        return [_decode(item, read_array) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "array":
        return read_array(content)
    if kind == "fields":
        return {key: _decode(item, read_array) for key, item in content.items()}
    if kind == "random_state":
        state = _decode(content, read_array)
        generators = {g.__name__: g for g in np.random.BitGenerator.__subclasses__()}
        rng = np.random.RandomState(generators[state["bit_generator"]]())
        rng.set_state(state)
        return rng
    if kind == "tuple":
        return tuple(_decode(content, read_array))
    if kind == "float":
        return float(content)
    return np.array(_decode(content, read_array), {"objects": object, "strings": str}[kind])


def destination(path: PathLike) -> Path:
    """Return the file that `write` would replace, or say why it could not."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {path}: it is not a regular file, so it cannot be replaced atomically.")
    return target


@contextmanager
def replacing(path: PathLike) -> Iterator[IO[bytes]]:
    """Provide a hidden file, which takes the place of ``path`` if the ``with`` block ends without an error."""
    target = destination(path)
    draft = target.with_name(f".fastgmm-{uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _binary(file: IO[bytes]) -> IO[bytes]:
    if isinstance(file, io.TextIOBase):
        raise TypeError('The file is open in text mode. Open it with "rb" to load, or "wb" to save.')
    return file


def _write_zip(file: IO[bytes], header: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    with zipfile.ZipFile(file, "w") as archive:  # members carry no date, so equal models give equal files
        archive.writestr(zipfile.ZipInfo("header.json"), json.dumps(header, indent=1, allow_nan=False))
        for name, array in arrays.items():
            with archive.open(name, "w", force_zip64=array.nbytes > 2**30) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def write(path: PathOrFile, kind: str, content: dict[str, Any]) -> None:
    """Write ``content`` to an open file, or to a path, which afterwards holds all of it or is as it was."""
    arrays: dict[str, np.ndarray] = {}
    header = {"format": f"fastgmm-{kind}", "version": VERSIONS[kind], "fastgmm_version": __version__}
    header |= {key: _encode(value, key, arrays) for key, value in content.items()}
    if not isinstance(path, str | os.PathLike):
        _write_zip(buffer := io.BytesIO(), header, arrays)  # writing a ZIP seeks, which not every open file can
        _binary(path).write(buffer.getvalue())
        return
    with replacing(path) as file:
        _write_zip(file, header, arrays)


@contextmanager
def blaming(path: PathOrFile, problem: str) -> Iterator[None]:
    """Turn whatever goes wrong with a file's content into one ValueError that names the file."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise ValueError(f"{path} {problem} ({type(error).__name__}: {error}).") from error


def _opened(path: PathOrFile) -> IO[bytes]:
    if isinstance(path, str | os.PathLike):
        return open(path, "rb")
    if not hasattr(path, "read"):
        raise TypeError(f"Expected a path or an open file, got {type(path).__name__}. Wrap bytes in io.BytesIO.")
    if not (rest := _binary(path).read()):
        raise ValueError(f"{path} has nothing left to read. If you have just written to it, call its seek(0) first.")
    return io.BytesIO(rest)


def read(path: PathOrFile, kind: str) -> dict[str, Any]:
    """Return what `write` stored, and the ``version`` of its format. An open file is read to its end."""
    with _opened(path) as file:
        with blaming(path, f"is not a fastgmm {kind} file, or is truncated"):
            archive = zipfile.ZipFile(file)
            unpacked = sum(member.file_size for member in archive.infolist())
            if unpacked > max(SMALL, LARGEST_EXPANSION * file.seek(0, os.SEEK_END)):
                raise ValueError(f"it would unpack to {unpacked:,} bytes, out of all proportion to its size")
            if min(member.header_offset for member in archive.infolist()):  # a ZIP is read from its end
                raise ValueError(f"other data come before the last {kind} in it")
            header = json.loads(archive.read("header.json"))
            found, version = header.pop("format"), header["version"]
        if found != f"fastgmm-{kind}":
            raise ValueError(f"{path} is not a fastgmm {kind} file: its format is {found!r}.")
        if type(version) is not int or version < 1:
            raise ValueError(f"{path} is damaged: its format version is {version!r}.")
        if version > VERSIONS[kind]:
            raise ValueError(
                f"{path} has format version {version}, newer than the {VERSIONS[kind]} that this fastgmm reads. "
                "Upgrade it."
            )
        with blaming(path, "is damaged"):
            if len(unread := set(archive.namelist())) < len(archive.namelist()):
                raise zipfile.BadZipFile("two members have one name")
            if broken := archive.testzip():
                raise zipfile.BadZipFile(f"bad checksum in {broken}")
            return {
                key: _decode(value, lambda name: _read_array(archive, name, unread)) for key, value in header.items()
            }
