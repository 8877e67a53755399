"""For frozen dataclasses of which a large job has hundreds of thousands."""

from __future__ import annotations

import dataclasses
from typing import Any, TypeVar, cast

T = TypeVar("T")


def compact(kind: type[T]) -> type[T]:
    """The same class with slots, and a constructor that fills them in less than half the time."""
    names = [field.name for field in dataclasses.fields(cast(Any, kind))]
    dropped = (*names, "__dict__", "__weakref__")
    body = {key: value for key, value in vars(kind).items() if key not in dropped}
    body["__reduce__"] = lambda self: (type(self), tuple(getattr(self, name) for name in names))
    slotted: Any = type(kind.__name__, (), {**body, "__slots__": names})
    # A frozen dataclass's own constructor goes through object.__setattr__ for every field.
    scope = {f"set_{name}": getattr(slotted, name).__set__ for name in names}
    stores = "; ".join(f"set_{name}(self, {name})" for name in names)
    exec(f"def __init__(self, {', '.join(names)}): {stores}", scope)
    slotted.__init__ = scope["__init__"]
    slotted.__init__.__defaults__ = kind.__init__.__defaults__
    return cast("type[T]", slotted)
