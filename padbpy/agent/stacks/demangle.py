"""Symbol names as the programmer wrote them, in the form that gdb shows."""

from __future__ import annotations

import ctypes
import re
from functools import cache
from typing import Any

from padbpy.agent.stacks.libdw import free

_CLONE = re.compile(r"(\.(cold|isra|constprop|part|lto_priv|llvm)(\.\d+)?)+$")
_FORTRAN_MODULE = (
    re.compile(r"__(\w+?)_MOD_(\w+)"),  # GNU
    re.compile(r"([a-z]\w*?)_mp_(\w+)_"),  # Intel
    re.compile(r"_QM([a-z0-9_]+)P([a-z0-9_]+)"),  # flang
)
_OPERATOR = re.compile(r"\boperator(\(\)|[-<>=!+*/%^&|~,\[\]]+| [^(]+)( (?=<))?")


def demangle(symbol: str) -> str:
    symbol = _CLONE.sub("", symbol)
    if symbol.startswith("_Z") and (text := _itanium(symbol)):
        return _bare(text)
    for pattern in _FORTRAN_MODULE:
        if match := pattern.fullmatch(symbol):
            return f"{match[1]}::{match[2]}"
    return symbol


@cache
def _demangler() -> Any:
    try:
        function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    except OSError:
        return None
    function.restype = ctypes.c_void_p
    return function


def _itanium(symbol: str) -> str | None:
    buffer = _demangler() and _demangler()(symbol.encode(), None, None, None)
    if not buffer:
        return None
    text = ctypes.string_at(buffer).decode(errors="replace")
    free(buffer)
    return text


def _bare(signature: str) -> str:
    """Drop the parameters, and the return type that a template function's name carries."""
    masked = _OPERATOR.sub(lambda match: "_" * len(match[0]), signature)
    depth, start, end = 0, 0, len(masked)
    spaces = []
    for index, character in enumerate(masked):
        if character in "(<{[":
            if depth == 0 and character == "(":
                end = index
            depth += 1
        elif character in ")>}]":
            depth -= 1
        elif character == " " and depth == 0 and not masked.startswith(" const::", index):
            spaces.append(index)
    start = max((index + 1 for index in spaces if index < end), default=0)
    return signature[start:end] or signature
