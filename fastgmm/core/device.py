"""PyTorch's tensors and CuPy's arrays, whose values may be on a GPU. Nothing here imports either library first."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .runtime import require
from .scatter import Array


def is_tensor(values: Any) -> bool:
    """Whether ``values`` is one of PyTorch's tensors."""
    return isinstance(values, getattr(sys.modules.get("torch"), "Tensor", ()))


def device_of(values: Any) -> str | None:
    """Return PyTorch's name for the place of a tensor or a CuPy array, and None for anything else."""
    if is_tensor(values):
        return str(values.device)
    is_cupy = isinstance(values, getattr(sys.modules.get("cupy"), "ndarray", ()))
    return f"cuda:{values.device.id}" if is_cupy else None


def device_name(device: Any) -> str | None:
    """Return a caller's ``device``, which may be a ``torch.device``, as text."""
    return None if device is None else str(device).replace("cpu:0", "cpu")


def host_values(values: Any) -> Array:
    """Return the values of a tensor or a CuPy array. Floats that NumPy lacks, such as bfloat16, become float32."""
    if not is_tensor(values):
        return values.get()
    torch = sys.modules["torch"]
    is_foreign = values.is_floating_point() and values.dtype not in (torch.float16, torch.float32, torch.float64)
    return (values.cpu().float() if is_foreign else values).numpy(force=True)


@np.errstate(over="ignore")
def host_tensor(array: Any, dtype: Any = None) -> Any:
    """Return a tensor on the host with the values of an ``array``. It shares their memory where PyTorch can."""
    return sys.modules["torch"].from_numpy(np.require(array, dtype, ["C", "A", "W", "E"]))


@contextmanager
def memory_checked() -> Iterator[None]:
    """Turn PyTorch's error for a full GPU into one that says what to do."""
    try:
        yield
    except sys.modules["torch"].OutOfMemoryError as error:
        raise MemoryError(
            "The GPU has too little free memory for this model, its answers and one block of rows. Free some, take "
            'fewer components, answer with predict_blocks, or use device="cpu".'
        ) from error


def select(tensor: Any, which: Any) -> Any:
    """Return ``tensor[which]``. A GPU cannot gather unsigned integers, so their bits are gathered as signed ones."""
    if tensor.dtype.is_signed or tensor.itemsize == 1:
        return tensor[which]
    return tensor.view(getattr(sys.modules["torch"], f"int{8 * tensor.itemsize}"))[which].view(tensor.dtype)


class DeviceArray:
    """A tensor that reads as a NumPy array does. Only the PyTorch backend works on it where it is.

    A slice of its rows is a view, which stays on the device. Any other reading copies what it selects to the host.
    ``library`` is the module that the caller's rows came from, "torch" or "cupy".
    """

    def __init__(self, tensor: Any, library: str = "torch") -> None:
        self.tensor, self.library = tensor, library
        self.shape, self.ndim, self.dtype = tuple(tensor.shape), tensor.ndim, host_values(tensor.new_empty(0)).dtype

    @classmethod
    def of(cls, values: Any) -> DeviceArray:
        """Share the memory of a tensor or a CuPy array."""
        torch = require("torch", "torch")
        if is_tensor(values):
            tensor, library = values.detach(), "torch"
        else:  # no tensor can have a negative stride
            tensor, library = torch.from_dlpack(values.copy() if min(values.strides, default=0) < 0 else values), "cupy"
        if tensor.layout != torch.strided:
            raise TypeError("Sparse data was passed for X, but dense data is required. Use '.to_dense()'.")
        if tensor.is_cuda:  # other threads may read it, and their streams would not wait for this one's
            torch.cuda.current_stream(tensor.device).synchronize()
        return cls(tensor, library)

    def __len__(self) -> int:
        return self.shape[0]

    @memory_checked()
    def subset(self, which: Any) -> DeviceArray:
        """Return a selection that stays on the device."""
        return DeviceArray(select(self.tensor, which), self.library)

    def __getitem__(self, which: Any) -> Any:
        return self.subset(which) if isinstance(which, slice) else np.asarray(self.subset(which))

    def __setitem__(self, which: slice, values: Array) -> None:
        self.tensor[which].copy_(host_tensor(values, self.dtype))

    def __lt__(self, level: float) -> Array:
        return host_values(self.tensor < float(level))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(host_values(self.tensor), dtype, copy=copy)

    def astype(self, dtype: Any, **options: Any) -> Array:
        """Return the values on the host, in a ``dtype``."""
        return np.asarray(self).astype(dtype, **options)

    @memory_checked()
    def for_caller(self, answers: Array | DeviceArray) -> Any:
        """Return ``answers`` about these rows as an array of their library, on their device. Text stays in NumPy."""
        if answers.dtype.kind not in "fiub":
            return answers
        tensor = answers.tensor if isinstance(answers, DeviceArray) else host_tensor(answers).to(self.tensor.device)
        return tensor if self.library == "torch" else sys.modules[self.library].from_dlpack(tensor)
