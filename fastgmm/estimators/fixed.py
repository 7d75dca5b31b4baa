"""Read the parameter ``fixed``: the names of whole parameters, or a dict of the components to hold in each."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..models.held import Held

FIXABLE = ("weights", "means", "covariances")


def _read_components(name: str, components: Any, n_components: int) -> list[int]:
    indices = np.atleast_1d(sorted(components) if isinstance(components, set | frozenset) else components)
    if indices.size and not (
        indices.ndim == 1 and indices.dtype.kind in "iu" and 0 <= indices.min() <= indices.max() < n_components
    ):
        raise ValueError(f"fixed[{name!r}] must list components from 0 to {n_components - 1}, got {components!r}.")
    return sorted(set(indices.tolist()))


def fixed_components(fixed: Any, n_components: int) -> dict[str, list[int]]:
    """Validate ``fixed``, and return the components that it holds of each parameter that it names."""
    names = (fixed,) if isinstance(fixed, str) else tuple(fixed or ())
    if not all(name in FIXABLE for name in names):
        raise ValueError(f"fixed may hold only {FIXABLE}, got {fixed!r}.")
    if isinstance(fixed, Mapping):
        return {name: _read_components(name, fixed[name], n_components) for name in sorted(names)}
    return {name: list(range(n_components)) for name in names}


def read_fixed(fixed: Any, n_components: int) -> tuple[tuple[str, ...], Held]:
    """Return the parameters that are fixed in every component, and what is held of the others."""
    if fixed is None or (isinstance(fixed, tuple) and not fixed):
        return (), Held()
    listed = fixed_components(fixed, n_components)
    whole = tuple(name for name, components in listed.items() if len(components) == n_components)
    return whole, Held(**{name: components for name, components in listed.items() if name not in whole})
