"""The PyTorch backend: chunked passes over tensors, on a CUDA device or on the CPU."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from math import prod
from typing import Any

import numpy as np
import torch

from ...core.algebra import Algebra
from ...core.backend import LoadedRows, NoDevice, Work, get_backend
from ...core.covariance import Covariance, SingularCovariance
from ...core.device import DeviceArray, host_values, memory_checked
from ...core.mixture import Components
from ...core.rows import DOUBLE, SINGLE, Rows
from ...core.stats import Array
from ...core.triangular import WORTH_A_THREAD
from ..host.bisection import Groups, project
from ..host.loaded import HostRows, RoutinesBackend
from .memory import has_room, upload
from .routines import TorchRoutines


class TorchAlgebra(Algebra):
    """Factorises on the ``device`` any matrices that take longer than handing them over."""

    def __init__(self, device: torch.device) -> None:
        self._device = device

    @memory_checked()
    def factorised(self, form: type[Covariance], values: Array) -> Covariance:
        if not form.scatter.matrices or (d := values.shape[-1]) < WORTH_A_THREAD:
            return super().factorised(form, values)
        lower, failures = torch.linalg.cholesky_ex(upload(values, self._device))
        if failures.any():
            raise SingularCovariance
        factors = torch.linalg.solve_triangular(lower.mT, upload(np.eye(d), self._device), upper=True)
        return form(values, host_values(factors.contiguous()))

    @memory_checked()
    def eigh(self, values: Array) -> tuple[Array, Array]:
        if values.shape[-1] >= WORTH_A_THREAD:
            with suppress(torch.linalg.LinAlgError):  # a GPU's solver may fail on repeated eigenvalues
                eigenvalues, eigenvectors = torch.linalg.eigh(upload(values, self._device))
                return host_values(eigenvalues), host_values(eigenvectors)
        return super().eigh(values)


class TorchRows(HostRows):
    """Rows whose passes are made on a device."""

    routines: TorchRoutines

    def positions_below(self, components: Components, level: float) -> Array:
        is_low = self.evaluate(components, "score", DOUBLE) < level
        return np.flatnonzero(is_low if self.rows.weights is None else is_low & (self.rows.weights > 0))

    @memory_checked()
    def projections(self, X: Array, members: Array, weights: Array, groups: Groups, own: bool) -> tuple[Array, Array]:
        to_device = partial(upload, device=self.routines.device)
        residuals = (self.routines.reader.read(X, members) - to_device(groups.means[:, None])).mT
        projections, radii = project(residuals, weights, groups, own, torch, to_device)
        return host_values(projections), host_values(radii)


class TorchBackend(RoutinesBackend):
    """See `core.backend.Backend`. It visits every row and component, and merges or skips none."""

    def __init__(self, device: torch.device) -> None:
        self._place, self.device, self.algebra = device, str(device), TorchAlgebra(device)

    def __repr__(self) -> str:
        return f"torch on {self.device}"

    def __reduce__(self) -> tuple[Any, ...]:
        return get_backend, ("torch", self.device)  # jobs carry their backend to Dask's workers

    def on(self, device: str | None) -> TorchBackend:
        if (place := torch.device(device or "cpu")).type == "cpu":
            return _backend_on(place)
        if (place.index or 0) >= (n_devices := torch.cuda.device_count()) or not torch.cuda.is_available():
            found = f"finds {n_devices or 'no'} usable GPU(s)" if torch.version.cuda else "was built without CUDA"
            raise NoDevice(f'device="{device}" is not available: PyTorch {torch.__version__} {found}.')
        return _backend_on(torch.device("cuda", torch.cuda.current_device() if place.index is None else place.index))

    def load(self, rows: Rows, work: Work | None = None) -> LoadedRows:
        rows = replace(rows, missing=False) if rows.missing else rows  # so any NaN is refused
        return TorchRows(rows, TorchRoutines(self._place, rows))

    @memory_checked()
    def allocate(self, shape: tuple[int, int], dtype: np.dtype) -> DeviceArray | None:
        if not has_room(self._place, prod(shape) * dtype.itemsize):
            return None
        kind = torch.float32 if dtype == SINGLE else torch.float64
        return DeviceArray(torch.empty(shape, dtype=kind, device=self._place))


_backend_on = cache(TorchBackend)  # runs share a batch only if they have the very same backend

BACKEND = _backend_on(torch.device("cpu"))
