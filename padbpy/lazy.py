"""Dataclasses and patterns that are compiled on first use, since a run uses few of the hundreds."""

from __future__ import annotations

import dataclasses
import re
import reprlib
from functools import partial
from typing import TYPE_CHECKING, Any, AnyStr, Callable, NoReturn, cast

__all__ = ["dataclass", "pattern"]


def pattern(text: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """As `re.compile`, for a pattern that is used only through its own methods."""
    return cast("re.Pattern[AnyStr]", _Pattern(text, flags))


class _Pattern:
    def __init__(self, text: str | bytes, flags: int) -> None:
        self.pattern, self._flags = text, flags

    def __getattr__(self, name: str) -> Any:
        found = vars(self)[name] = getattr(re.compile(self.pattern, self._flags), name)
        return found


def _dataclass(kind: Any = None, /, *, frozen: bool = False, eq: bool = True) -> Any:
    """As `dataclasses.dataclass`, in a tenth of the time. There is no `__post_init__`."""
    if kind is None:
        return partial(_dataclass, frozen=frozen, eq=eq)
    kind.__doc__ = kind.__doc__ or kind.__name__  # or one is made from its signature
    # Freezing compiles two methods, so it is left to `dataclasses` only where a base demands it.
    derived = dataclasses.is_dataclass(kind)
    dataclasses.dataclass(kind, init=False, repr=False, eq=False, frozen=frozen and derived)
    kind.__dataclass_params__.frozen = frozen
    kind.__init__, kind.__repr__ = _Method(kind, _init), _repr
    if frozen:
        kind.__setattr__ = kind.__delattr__ = _refuse
    if eq:
        kind.__eq__ = _Method(kind, _eq)
        kind.__hash__ = _Method(kind, _hash) if frozen else None
    return kind


if TYPE_CHECKING:
    from dataclasses import dataclass
else:
    dataclass = _dataclass


class _Method:
    """Puts the real one in its place. `write` gives its source, and fills in the names it uses."""

    def __init__(self, kind: type, write: Callable[[Any, dict[str, Any]], str]) -> None:
        self._kind, self._write = kind, write

    def __set_name__(self, kind: type, name: str) -> None:
        self._kind = kind  # a copy of the class, as `compact` makes

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        made: dict[str, Any] = {}
        scope: dict[str, Any] = {}
        exec(self._write(self._kind, scope), scope, made)
        ((name, method),) = made.items()
        method.__qualname__ = f"{self._kind.__qualname__}.{name}"
        setattr(self._kind, name, method)
        return method.__get__(instance, owner)


def _init(kind: Any, scope: dict[str, Any]) -> str:
    scope.update(_unset=dataclasses.MISSING, _set=object.__setattr__)
    parameters, stores = ["self"], []
    for field in dataclasses.fields(kind):
        name = value = field.name
        scope[f"_default_{name}"], scope[f"_new_{name}"] = field.default, field.default_factory
        if field.default_factory is not dataclasses.MISSING:
            value = f"_new_{name}() if {name} is _unset else {name}"
        required = field.default is field.default_factory is dataclasses.MISSING
        parameters.append(name if required else f"{name}=_default_{name}")
        if kind.__setattr__ is not _refuse:
            stores.append(f"self.{name} = {value}")
        elif name in vars(kind).get("__slots__", ()):  # which takes less than half the time
            scope[f"_set_{name}"] = getattr(kind, name).__set__
            stores.append(f"_set_{name}(self, {value})")
        else:
            stores.append(f"_set(self, {name!r}, {value})")
    return f"def __init__({', '.join(parameters)}): {'; '.join(stores) or 'pass'}"


def _eq(kind: Any, scope: dict[str, Any]) -> str:
    return (
        f"def __eq__(self, other): return {_compared(kind, 'self')} == {_compared(kind, 'other')}"
        " if other.__class__ is self.__class__ else NotImplemented"
    )


def _hash(kind: Any, scope: dict[str, Any]) -> str:
    return f"def __hash__(self): return hash({_compared(kind, 'self')})"


def _compared(kind: Any, of: str) -> str:
    return f"({''.join(f'{of}.{f.name},' for f in dataclasses.fields(kind) if f.compare)})"


@reprlib.recursive_repr()
def _repr(self: Any) -> str:
    shown = (f"{f.name}={getattr(self, f.name)!r}" for f in dataclasses.fields(self) if f.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"


def _refuse(self: object, name: str, *value: object) -> NoReturn:
    raise dataclasses.FrozenInstanceError(f"cannot change field {name!r}")
