"""A `Program` lists kernels and lays out their memory. A `Runner` gives it a model and rows, and runs it."""

import ctypes
import math
from collections.abc import Callable, Sequence
from ctypes import CFUNCTYPE, PYFUNCTYPE, addressof, c_size_t, c_void_p
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any, Literal, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from ...core.rows import DOUBLE, SINGLE, Rows
from ...core.stats import Array
from .kernels import tiles
from .kernels.declaration import HEADER, REGIONS, VARIABLES, Kernel, Step
from .kernels.variables import BLOCK, GROUP, OVERREAD, TOTALS, Sizes, round_up
from .loader import address_of
from .simd import target

_ONE = np.ones(1)

EVERY_ROW = slice(None)


class Program:
    """The ``steps`` to run on each tile, and the layout of their memory. It never changes, so passes can share it.

    The kernels in ``once`` are run by the caller, before or after a pass. ``numbers`` give variables their values,
    where a kernel declares them. Each tile is fetched first, unless the first step reads the ``source`` itself.
    """

    def __init__(self, sizes: Sizes, steps: Sequence[Step], once: Sequence[Step] = (), **numbers: float) -> None:
        self.sizes, self.steps, self.real, self.numbers = sizes, tuple(steps), sizes.dtype.name, numbers
        # The kernels that fetch a tile all declare the same variables. The runner picks one for each block.
        kernels = [tiles.driver, tiles.fetch_contiguous, *(step.kernel for step in (*steps, *once))]
        used = dict.fromkeys([*REGIONS, *BLOCK, *TOTALS, *(name for kernel in kernels for name in kernel.variables)])
        self.arrays: dict[str, tuple[tuple[int, ...], np.dtype, int]] = {}  # shape, type and byte offset
        self.model_size, self.scratch_size, self.totals_size = (
            self._lay_out([name for name in used if VARIABLES[name].storage == region]) for region in REGIONS
        )
        self._words = [name for name in used if name not in self.arrays]

        self._tables: list[int] = []
        self.driver = self._add_table(tiles.driver, address_of(tiles.driver(), self.real))
        fetches = not steps or "source" not in steps[0].kernel.variables
        self.fetch = self._add_table(tiles.fetch_contiguous, 0) if fetches else None
        for step in steps:
            self._add_table(step.kernel, address_of(step, self.real))
        self._tables.append(0)  # the driver stops here
        self.once = {step.kernel: self._add_table(step.kernel, address_of(step, self.real)) for step in once}

        assert numbers.keys() <= VARIABLES.keys()
        initial = {name: numbers.get(name, VARIABLES[name].initial(sizes)) for name in self._words}
        self.state = self._struct()(tables=tuple(self._tables), **initial)
        self.state.totals_size = self.totals_size
        self.state.weights = _ONE.ctypes.data  # until a block brings its own

    def _lay_out(self, names: list[str]) -> int:
        """Place arrays one after another, each on a cache line; return the float64 numbers that they take."""
        offset = 0
        for name in names:
            storage, number, initial = VARIABLES[name]
            shape, dtype = initial(self.sizes), np.dtype(self.real if number == "real" else number)
            padding = GROUP * self.sizes.d + OVERREAD if storage == "model" else 0
            self.arrays[name] = shape, dtype, offset
            offset += round_up((math.prod(shape) + padding) * dtype.itemsize, 64)
        return offset // 8

    def _add_table(self, kernel: Kernel, address: int) -> int:
        """Append the table that `kernels.declaration` describes, and return its position among the tables."""
        position = len(self._tables)
        self._tables += [address, HEADER + len(kernel.variables)]
        for name in kernel.variables:
            if name in self.arrays:
                self._tables.append(self.arrays[name][2])
            else:
                self._tables.append(self._words.index(name) - len(self._words) - position)
        return position

    def _struct(self) -> Any:
        """Return the C struct of the words and the tables. It refuses a name that no kernel declared."""
        fields: list[tuple[str, Any]] = [
            (name, ctypes.c_double if VARIABLES[name][:2] == ("number", "float64") else ctypes.c_int64)
            for name in self._words
        ]
        fields.append(("tables", ctypes.c_int64 * len(self._tables)))
        return type("State", (ctypes.Structure,), {"_fields_": fields, "__slots__": ()})


@cache
def program_of(kernel: Kernel, **constants: int) -> Program:
    """Return the program of one ``kernel`` whose memory does not depend on the shape of a job."""
    return Program(Sizes(DOUBLE, d=1, K=1, tile=1), [], [kernel(**constants)])


# ---------------------------------------------------------------- running

DATA = ctypes.cast(object.__basicsize__, ctypes.POINTER(c_size_t))
"""``DATA[id(array) // 8]`` is an array's first field after the header that every object has. It points to the data."""


def address(array: Array) -> int:
    """Return where an array begins, as NumPy's ``PyArray_DATA`` does. ``array.ctypes`` takes ten times as long."""
    return DATA[id(array) // 8]


def aligned(size: int, allocate: Callable[..., Array] = np.empty, dtype: Any = DOUBLE) -> Array:
    """Return memory for ``size`` numbers that begins on a cache line, so that no vector straddles two."""
    memory = allocate(size + 16, dtype)
    first = -address(memory) % 64 // memory.itemsize
    return memory[first : first + size]


def contiguous(array: ArrayLike, dtype: Any) -> Array:
    """Return the array, or a copy of it, contiguous and aligned in ``dtype``."""
    array = np.ascontiguousarray(array, dtype)
    return array if array.flags.aligned else array.copy()


@cache
def as_function(code: int, release_gil: bool) -> Callable[[int], None]:
    """Return a compiled kernel as a Python function of the address of its table."""
    return (CFUNCTYPE if release_gil else PYFUNCTYPE)(None, c_void_p)(code)


def call(state: Any, position: int, release_gil: bool) -> None:
    """Run the kernel whose table is at ``position``."""
    tables = state.tables
    as_function(tables[position], release_gil)(addressof(tables) + 8 * position)


Layout = Literal["C", "F", "strided", "indexed", "some columns"]


def _layout(X: Array, rows: Rows) -> Layout:
    """Name the way in which some ``rows`` lie in their matrix ``X``."""
    if rows.columns is not None:
        return "some columns"
    if rows.index is not None:
        return "indexed"
    return "C" if X.flags.c_contiguous else "F" if X.strides[0] == X.itemsize else "strided"


@cache
def _fetcher(real: str, stored: np.dtype, layout: Layout) -> int:
    """Return the address of the kernel that fetches tiles of the type ``real`` from rows of this type and layout."""
    if stored == real:
        steps = {
            "C": tiles.fetch_contiguous(),
            "F": tiles.fetch_columns(lanes=target.lanes(stored.itemsize)),
            "strided": tiles.fetch_scattered(indexed=False),
            "indexed": tiles.fetch_scattered(indexed=True),
        }
    else:
        steps = {"C": tiles.fetch_cast(from_doubles=stored == DOUBLE)}
    return address_of(steps.get(layout) or tiles.fetch_any(from_doubles=stored == DOUBLE), real)


class Call(NamedTuple):
    """The kernel whose ``table`` is at this address within a ``state``, which lacks only its scratch memory."""

    state: Any
    table: int
    totals: Array
    alive: Any  # what the state points to


class Runner:
    """A program with the memory for one model. Threads may `run` it at once, but do nothing else.

    The attributes of ``state`` are the program's numbers and pointers.
    """

    def __init__(self, program: Program) -> None:
        self.program, self._copy = program, type(program.state).from_buffer_copy
        self.state = self._copy(program.state)
        self._memory = aligned(program.model_size, np.zeros)
        self._lent: dict[str, Array] = {}
        self.state.model = address(self._memory)

    def array(self, name: str) -> Array:
        """Return a view of a variable whose storage is "model", or the array that has been lent to it."""
        if name in self._lent:
            return self._lent[name]
        shape, dtype, offset = self.program.arrays[name]
        return np.ndarray(shape, dtype, self._memory, offset)

    def lend(self, name: str, array: Array) -> None:
        """Point a "borrowed" variable at an array, which must have the type and layout that the kernels expect."""
        self._lent[name] = array
        setattr(self.state, name, address(array))

    def can_read(self, rows: Rows) -> bool:
        """Whether the kernels can take the values of these ``rows`` as they are, with no copy by NumPy."""
        X, program = rows.X, self.program
        if program.fetch and rows.errors is None:
            return X.flags.aligned and X.dtype in (DOUBLE, SINGLE)
        return X.flags.aligned and X.dtype == program.sizes.dtype and rows.columns is None

    def set_up(self, rows: Rows, part: slice, offset: int) -> Call:
        """Return the call of the driver for a ``part`` of the ``rows``, which has this ``offset`` in its pass."""
        program, sizes = self.program, self.program.sizes
        if not self.can_read(rows):
            with np.errstate(over="ignore"):
                rows = replace(block := rows.take(part), X=block.X.astype(sizes.dtype))
            return self.set_up(rows, EVERY_ROW, offset)
        if rows.X.ndim != 2 or rows.n_features != sizes.d:
            raise ValueError(f"X has shape {rows.X.shape}, but the model has {sizes.d} features.")
        state, weights, labels, errors, columns = self._copy(self.state), rows.weights, rows.labels, None, None
        if rows.index is None:
            X, which = rows.X[part], cast("slice | Array", part)
            state.n = len(X)
        else:
            X, which = rows.X, contiguous(rows.index[part], np.int64)
            state.index, state.n = address(which), len(which)
        state.source, state.offset = address(X), offset
        state.row_step, state.column_step = X.strides[0] // X.itemsize, X.strides[1] // X.itemsize
        if program.fetch:
            state.doubles = state.singles = state.source
            state.tables[program.fetch] = _fetcher(program.real, X.dtype, _layout(X, rows))
        if rows.columns is not None:
            state.chosen_columns = address(columns := contiguous(rows.columns, np.int64))
        if weights is not None:
            state.weights, state.weight_step = address(weights := contiguous(weights[which], np.float64)), 1
        if labels is not None:
            state.labels = address(labels := contiguous(labels[which], np.int64))
        if rows.errors is not None and "observed" in program.arrays:  # only the kernels for errors use that
            errors = contiguous(rows.errors[which], np.float64)
            state.errors, state.error_side = address(errors), errors[0].size // sizes.d
        state.totals = address(totals := aligned(program.totals_size))
        table = addressof(state.tables) + 8 * program.driver
        return Call(state, table, totals, (self, X, which, columns, weights, labels, errors))

    def keep_block_memory(self) -> None:
        """Give the runner's own state the memory of a block of contiguous rows, for a kernel that calls the driver."""
        self.state, _, totals, _ = self.set_up(Rows(np.zeros((1, self.program.sizes.d))), EVERY_ROW, 0)
        self._block_memory = totals, aligned(self.program.scratch_size)
        self.state.scratch = address(self._block_memory[1])

    def make(self, driver: Call) -> Array:
        """Make a call that has been `set_up`, on this thread. Return its totals as one flat array."""
        driver.state.scratch = address(_scratch := aligned(self.program.scratch_size))
        call(driver.state, self.program.driver, release_gil=True)
        return driver.totals

    def run(self, block: Rows, span: slice, **borrowed: Array) -> Array:
        """`make` the call for the block that lies at ``span``, lending arrays for this block alone."""
        driver = self.set_up(block, EVERY_ROW, span.start)
        for name in borrowed:
            setattr(driver.state, name, address(borrowed[name]))
        return self.make(driver)

    def once(self, kernel: Kernel, totals: Array | None = None) -> None:
        """Run one of the program's ``once`` kernels, perhaps on the merged ``totals`` of a pass."""
        if totals is not None:
            self.state.totals = address(totals)
        call(self.state, self.program.once[kernel], release_gil=False)


@cache
def _type_of(name: str) -> np.dtype:
    return np.dtype(VARIABLES[name].dtype)


class Routine:
    """A ``kernel`` that works on the caller's arrays. Its variables keep their values between calls."""

    def __init__(self, kernel: Kernel, source: "Program | Runner | Routine", release_gil: bool = False) -> None:
        """The variables begin as those of the ``source``, whose memory the routine keeps alive."""
        self._source = source
        self.program: Program = source if isinstance(source, Program) else source.program
        self.state: Any = type(source.state).from_buffer_copy(source.state)
        self._lent: dict[str, Array] = {}
        tables, position = self.state.tables, self.program.once[kernel]
        self.table = addressof(tables) + 8 * position
        self.run: Callable[[], None] = partial(as_function(tables[position], release_gil), self.table)

    def lend(self, **arrays: Array) -> None:
        """Point variables at arrays. Those that the kernel writes must be contiguous, and of the declared type."""
        state, lent = self.state, self._lent
        for name, given in arrays.items():
            lent[name] = array = np.ascontiguousarray(given, _type_of(name))
            setattr(state, name, DATA[id(array) // 8])  # as `address`, without the call

    def set(self, **numbers: float) -> None:
        """Give variables their values."""
        for name, value in numbers.items():
            setattr(self.state, name, value)

    def run_on(self, **arrays: Array) -> None:
        """Run the kernel, and then let go of these arrays."""
        self.lend(**arrays)
        self.run()
        self._lent.clear()


@lru_cache(maxsize=256)
def routine_of(thread: int, kernel: Kernel, release_gil: bool = False, **constants: int) -> Routine:
    """Return a ``thread``'s own routine for one ``kernel``."""
    return Routine(kernel, Runner(program_of(kernel, **constants)), release_gil)
