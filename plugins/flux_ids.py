"""Flux's job ids: one 64-bit number with several spellings."""

from __future__ import annotations

import re

_DIGITS = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"


def decode(text: str) -> int | None:
    """Read F58 (with either prefix), decimal, hexadecimal or dotted hexadecimal."""
    if re.fullmatch(r"[0-9]{1,20}", text):
        number = int(text)
    elif re.fullmatch(r"0x[0-9a-fA-F]{1,16}|[0-9a-fA-F]{4}(\.[0-9a-fA-F]{4}){3}", text):
        number = int(text.replace(".", ""), 16)
    elif re.fullmatch(rf"[ƒf][{_DIGITS}]{{1,11}}", text):
        number = 0
        for digit in text[1:]:
            number = number * len(_DIGITS) + _DIGITS.index(digit)
    else:
        return None
    return number if number < 1 << 64 else None


def f58(number: int) -> str:
    """With the ASCII prefix, which anyone can type."""
    digits = ""
    while number or not digits:
        number, digit = divmod(number, len(_DIGITS))
        digits = _DIGITS[digit] + digits
    return f"f{digits}"


def pattern(number: int) -> str:
    """Matches the id in a variable, where the prefix depends on the locale of whoever set it."""
    # An agent in another locale reads the two bytes of ƒ as two characters.
    return rf"(?:(?:f|[^\x00-\x7f]{{1,2}}){f58(number)[1:]}|{number})"
