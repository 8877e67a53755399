"""For frozen dataclasses of which a large job has hundreds of thousands."""

from __future__ import annotations

import dataclasses
from typing import Any, TypeVar, cast

T = TypeVar("T")


def compact(kind: type[T]) -> type[T]:
    """The same class with slots, which `lazy.dataclass` fills in less than half the time."""
    names = [field.name for field in dataclasses.fields(cast(Any, kind))]
    dropped = (*names, "__dict__", "__weakref__")
    body = {key: value for key, value in vars(kind).items() if key not in dropped}
    body["__reduce__"] = lambda self: (type(self), tuple(getattr(self, name) for name in names))
    return cast("type[T]", type(kind.__name__, (), {**body, "__slots__": names}))
