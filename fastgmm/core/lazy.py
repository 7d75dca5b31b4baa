"""A cached property without a lock."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

T = TypeVar("T")

_assign = object.__setattr__


class lazy(Generic[T]):
    """As ``functools.cached_property``, which in Python 3.11 makes all threads queue on one lock per class."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self._name, self.__doc__ = compute, compute.__name__, compute.__doc__

    def __get__(self, instance: Any, owner: Any = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        # Touching `__dict__` would slow all the instance's attributes, and `setattr` is refused by frozen ones.
        _assign(instance, self._name, value := self._compute(instance))
        return value

    if TYPE_CHECKING:  # it may be assigned, which simply fills the instance's dict

        def __set__(self, instance: Any, value: T) -> None: ...
