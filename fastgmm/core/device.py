"""PyTorch's tensors and CuPy's arrays, whose values may be on a GPU. Nothing here imports either library first."""

from __future__ import annotations

import sys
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
    return None if device is None else str(device)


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
        if is_tensor(values):
            return cls(values.detach())
        is_reversed = min(values.strides, default=0) < 0  # which no tensor can be
        return cls(require("torch", "torch").from_dlpack(values.copy() if is_reversed else values), "cupy")

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, which: Any) -> Any:
        selected = self.tensor[which]
        return DeviceArray(selected, self.library) if isinstance(which, slice) else host_values(selected)

    def __setitem__(self, which: slice, values: Array) -> None:
        self.tensor[which].copy_(host_tensor(values, self.dtype))

    def __lt__(self, level: float) -> Array:
        return host_values(self.tensor < float(level))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(host_values(self.tensor), dtype, copy=copy)

    def astype(self, dtype: Any, **options: Any) -> Array:
        """Return the values on the host, in a ``dtype``."""
        return np.asarray(self).astype(dtype, **options)

    def beside(self, answers: Array | DeviceArray) -> Any:
        """Return ``answers`` about these rows as an array of their library, on their device. Text stays in NumPy."""
        if answers.dtype.kind not in "fiub":
            return answers
        tensor = answers.tensor if isinstance(answers, DeviceArray) else host_tensor(answers).to(self.tensor.device)
        return tensor if self.library == "torch" else sys.modules[self.library].from_dlpack(tensor)
