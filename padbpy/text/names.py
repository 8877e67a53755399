"""The names of functions and types, without what a compiler adds to them."""

from __future__ import annotations

import re
from functools import lru_cache

from padbpy import lazy
from padbpy.text.layout import cut

_LONGEST, _LONGEST_WHOLE = 60, 160
_UNWRITTEN = lazy.pattern(r"\(anonymous namespace\)::|\[abi:\w+\]|(?<=std::)__(cxx11|1)::")
_OPERATOR = lazy.pattern(r"operator(<=>|<<=?|>>=?|->\*?|[<>]=?|\(\))")
_DEFAULT = lazy.pattern(r", std::(allocator|char_traits|less|hash|equal_to|default_delete)<")
_OPENMP = lazy.pattern(r"(?:.*::)?(?:__\w+?_MOD_)?(\w+?)_?\._omp_fn\.\d+")
_CYTHON = lazy.pattern(r"__pyx_(?:pw|pf|f)_(\d\w+)")


@lru_cache(maxsize=4096)
def short(name: str) -> str:
    """As the source has it. A long one loses what is in its brackets, the deepest first."""
    if match := _CYTHON.fullmatch(name):
        return _cython(match[1])
    if match := _OPENMP.fullmatch(name):
        return f"{match[1]}'s parallel region"
    name = _UNWRITTEN.sub("", name)
    while match := _DEFAULT.search(name):
        name = name[: match.start()] + name[_closing(name, match.end()) :].lstrip()
    name = name.replace("std::basic_string<char>", "std::string").replace("> >", ">>")
    name = name.replace("> >", ">>")  # three in a row overlap
    for depth in (3, 2, 1):
        if len(name) > _LONGEST:
            name = _emptied(name, depth)
    return cut(name, 2 * _LONGEST)


def bounded(name: str) -> str:
    """Whole, unless it would fill several lines."""
    return name if len(name) <= _LONGEST_WHOLE else short(name)


def _closing(text: str, start: int) -> int:
    """Just past the `>` that closes what is open at `start`."""
    depth = 1
    for index in range(start, len(text)):
        depth += (text[index] == "<") - (text[index] == ">")
        if not depth:
            return index + 1
    return len(text)


def _emptied(name: str, level: int) -> str:
    """With `...` for all that is `level` brackets deep."""
    masked = _OPERATOR.sub(lambda match: "_" * len(match[0]), name)
    kept, depth = [], 0
    for index, character in enumerate(masked):
        depth -= character in ">)"
        if depth < level:
            kept.append(name[index])
        if character in "<(":
            depth += 1
            if depth == level and not masked.startswith("()", index):
                kept.append("...")
    return "".join(kept)


def _cython(rest: str) -> str:
    """Each scope has its length before it. The function has a serial number, or nothing."""
    scopes = []
    while match := re.match(r"\d+", rest):
        end = match.end() + int(match[0])
        if rest[end : end + 1] != "_" or not rest[end + 1 :].strip("_"):
            break
        scopes.append(rest[match.end() : end])
        rest = rest[end + 1 :]
    return ".".join([*scopes, rest.lstrip("0123456789")])
