"""The one argument of every kernel: a C struct of sizes and pointers that Python fills in.

``FIELDS`` is the contract between the kernels. "real" is the tile's number type, float32 or float64.
"""

import ctypes
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, lower_getattr_generic, lower_setattr_generic, models, register_model

from . import target
from .vector import I64, primitive


class Field(NamedTuple):
    """A number, or a pointer to numbers. A field with a ``base`` holds a byte offset from that other field."""

    number: str
    pointer: bool = False
    base: str | None = None


def _fields(names: str, number: str, pointer: bool = False, base: str | None = None) -> dict[str, Field]:
    return dict.fromkeys(names.split(), Field(number, pointer, base))


FIELDS = {
    # The program: addresses of the kernel that fetches each tile, and of those to run on it, ending with 0.
    **_fields("fetch", "int64"),
    **_fields("program scratch totals model", "int64", pointer=True),
    # The block: n rows of d numbers at source[t * row_step + j * column_step], one weight (weight_step is 0 when
    # they are all the same) and one label per row. Label `low` is component 0.
    # With an index, row t is row index[t] of the source; weights and labels come gathered already.
    # The block begins at row `first` of the arrays that hold k-means state.
    **_fields("n d row_step column_step weight_step low first", "int64"),
    **_fields("source", "real", pointer=True),
    **_fields("weights", "float64", pointer=True),
    **_fields("labels index", "int64", pointer=True),
    # The model: K components. `between.prepare` derives biases and scales (K, d) from log_weights and the factors'
    # diagonals. Entry (j, i) of matrix factor k is at factors[k * factor_step + j * term_step + i * output_step].
    # Moments are taken about anchors (K, d), which are origins in float64. Exponents below `floor` count as minus
    # infinity, and shares below floor_share of a component's mean share as zero.
    **_fields("K factor_step term_step output_step", "int64"),
    **_fields("means scales biases anchors", "real", pointer=True, base="model"),
    **_fields("log_weights diagonals origins", "float64", pointer=True, base="model"),
    **_fields("factors precisions centre", "real", pointer=True),
    **_fields("floor floor_share", "float64"),
    # The tile: `size` rows from row `start`, at most `tile`, contiguous at `rows`. `active` of them are picked.
    **_fields("tile start size active pitch", "int64"),
    **_fields("rows ahead", "real", pointer=True),
    **_fields("picked", "int64", pointer=True, base="scratch"),
    # copy: the rows when they cannot be read in place. strips (active / strip, d, strip): picked rows, transposed.
    # joint (K, pitch): log-densities, then unnormalised responsibilities. The rest hold one value per row.
    **_fields("copy strips joint row_weights scale reach score best second", "real", pointer=True, base="scratch"),
    # Each component's live rows, as consecutive lists that end at ends[k]. Row t has shares[k * share_step + t].
    **_fields("share_step", "int64"),
    **_fields("shares", "real", pointer=True),
    **_fields("live", "int32", pointer=True, base="scratch"),
    **_fields("ends", "int64", pointer=True, base="scratch"),
    **_fields("deviations weighted", "real", pointer=True, base="scratch"),
    # A list of columns, such as those that one row lacks; and room for two vectors and a matrix.
    **_fields("columns", "int64", pointer=True, base="scratch"),
    **_fields("workspace", "real", pointer=True, base="scratch"),
    # The totals: counts (K,), first moments (K, width), second moments square_step apart in rows of `width`.
    # tally holds the log-likelihood and the entropy.
    **_fields("width square_step", "int64"),
    **_fields("tally counts firsts squares", "float64", pointer=True, base="totals"),
    # The report: the totals unpacked, with their `copies` added up. Each component has its sizes (K,), sums and
    # averages (K, d). Each matrix has its products (side, d) and variances (d,). The totals hold the rows of a matrix
    # square_pitch apart, or only its diagonal if that is 0.
    **_fields("copies side square_pitch doubts", "int64"),
    **_fields("ridge sizes sums averages products variances", "float64", pointer=True, base="model"),
    # Per-row input and output, and k-means state.
    **_fields("values", "real", pointer=True),
    **_fields("drifts peaks", "float64", pointer=True, base="model"),
    **_fields("potentials", "float64", pointer=True),
    **_fields("group potential_step", "int64"),
    **_fields("shift", "float64"),
}
_SLOTS = {name: slot for slot, name in enumerate(FIELDS)}


class Struct(ctypes.Structure):
    """The frame as Python sees it."""

    _fields_ = [
        (name, ctypes.c_double if field == Field("float64") else ctypes.c_int64) for name, field in FIELDS.items()
    ]


Frame = Any
"""The frame as a kernel sees it: ``FIELDS``, and the constants ``lanes``, ``strip``, ``line`` and ``eps``."""


class FrameType(types.Type):
    """Numba's type for a pointer to a `Struct`."""

    def __init__(self, dtype: str) -> None:
        self.real = dtype
        super().__init__(f"Frame({dtype})")

    def constants(self) -> dict[str, float]:
        """Numbers per vector, per strip and per cache line, and the rounding unit."""
        lanes = target.lanes(np.dtype(self.real).itemsize)
        eps = float(np.finfo(self.real).eps)
        return {"lanes": lanes, "strip": lanes * target.STRIP, "line": lanes * target.LINE, "eps": eps}

    def attribute(self, name: str) -> Any:
        """Numba's type for a field or a constant."""
        if name not in FIELDS:
            return types.float64 if isinstance(self.constants()[name], float) else types.int64
        field = FIELDS[name]
        number = getattr(types, self.real if field.number == "real" else field.number)
        return types.CPointer(number) if field.pointer else number


@register_model(FrameType)
class _FrameModel(models.PrimitiveModel):
    def __init__(self, manager: Any, frame: FrameType) -> None:
        super().__init__(manager, frame, I64.as_pointer())


@infer_getattr
class _Attributes(AttributeTemplate):
    key = FrameType

    def generic_resolve(self, frame: FrameType, name: str) -> Any:
        return frame.attribute(name)


def _slot(builder: Any, frame: Any, name: str) -> Any:
    return builder.gep(frame, [I64(_SLOTS[name])])


@lower_getattr_generic(FrameType)
def _get(context: Any, builder: Any, kind: FrameType, frame: Any, name: str) -> Any:
    if name not in FIELDS:
        return context.get_constant(kind.attribute(name), kind.constants()[name])
    field, word = FIELDS[name], builder.load(_slot(builder, frame, name))
    if field.base:
        word = builder.add(word, builder.load(_slot(builder, frame, field.base)))
    return (builder.inttoptr if field.pointer else builder.bitcast)(word, context.get_value_type(kind.attribute(name)))


@lower_setattr_generic(FrameType)
def _set(context: Any, builder: Any, sig: Any, values: Any, name: str) -> None:
    frame, value = values
    word = (builder.ptrtoint if FIELDS[name].pointer else builder.bitcast)(value, I64)
    builder.store(word, _slot(builder, frame, name))


@primitive
def advance(p: Any, i: Any) -> Any:
    """The pointer to ``p[i]``."""
    return p, lambda b, p, i: b.gep(p, [i])


@primitive
def call(address: Any, frame: Any) -> Any:
    """Run the kernel at ``address`` on the frame."""

    def emit(b: Any, address: Any, frame: Any) -> None:
        b.call(b.inttoptr(address, ir.FunctionType(ir.VoidType(), [frame.type]).as_pointer()), [frame])

    return types.void, emit
