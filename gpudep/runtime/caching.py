"""A cached property that takes no lock."""

import functools
from typing import Any, TypeVar, overload

Value = TypeVar("Value")


class cached_property(functools.cached_property[Value]):
    """Python 3.11's own holds one lock for all instances, which queues threads and breaks forks."""

    @overload
    def __get__(
        self, instance: None, owner: type[Any] | None = None
    ) -> "cached_property[Value]": ...
    @overload
    def __get__(self, instance: object, owner: type[Any] | None = None) -> Value: ...
    def __get__(self, instance: object, owner: type[Any] | None = None) -> Any:
        if instance is None:
            return self
        return vars(instance).setdefault(self.func.__name__, self.func(instance))
