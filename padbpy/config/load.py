"""Reading settings from files, variables and -O, in padb's order."""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from padbpy.config.settings import (
    READERS,
    VALUES_WITHOUT_EFFECT,
    VERBATIM,
    WITHOUT_EFFECT,
    Settings,
)
from padbpy.config.values import QUOTES, BadValue, nearest, unquote
from padbpy.errors import UsageError

SITE_FILE = "/etc/padb.conf"
_LARGEST_FILE = 1 << 20

_STRAIGHT = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
# What text picks up on its way through a web page or a word processor.
_PLAIN = {
    **dict.fromkeys(map(ord, "\u00a0\u2007\u2009\u202f\u3000"), " "),
    **dict.fromkeys(map(ord, "\u00ad\u200b\u200e\u200f\u2060\ufeff\x1a"), ""),
    **dict.fromkeys(map(ord, "\u2010\u2011\u2012\u2013\u2014\u2212"), "-"),
    # The full-width ASCII that East Asian input methods type.
    **{code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)},
}


def key_of(written: str) -> str:
    key = re.sub(r"[\s_]+", "-", unquote(written.translate(_PLAIN)).lower())
    return key.replace("separator", "seperator")  # as padb spells it


def load_settings(
    options: Sequence[str],
    *,
    config_file: str | None = None,
    norc: bool = False,
    environ: Mapping[str, str] = os.environ,
) -> tuple[Settings, list[str]]:
    """The settings, and warnings to show. `options` are the arguments of -O."""
    chosen: dict[str, Any] = {}
    warnings: list[str] = []

    def assign(
        where: str, written: str, text: str, *, strict: bool = False, filed: bool = False
    ) -> None:
        key = key_of(written)
        if key in VERBATIM and filed:
            text = _once_unquoted(text)
        if re.fullmatch(VALUES_WITHOUT_EFFECT.get(key, "(?!)"), unquote(text)):
            warnings.append(f"{where}: padb's {key} = {unquote(text)[:60]} has no effect in padbpy")
        elif key in READERS:
            try:
                chosen[key.replace("-", "_")] = _value(where, key, text)
            except UsageError as error:
                if not filed or text.strip():
                    raise
                warnings.append(
                    f"{where}: ignored {key} with no value; {error.remedy}"
                )  # as padb does
        elif key in WITHOUT_EFFECT:
            warnings.append(f"{where}: padb's setting {key} has no effect in padbpy")
        else:
            problem = f"{where}: unknown setting {written.strip()[:60]!r}"
            if strict:
                raise UsageError(problem, remedy=_suggestion(key))
            warnings.append(f"{problem}; {_suggestion(key)}")

    paths = [SITE_FILE if config_file is None else config_file]
    if not norc:
        paths.append(os.path.join(environ.get("HOME") or os.path.expanduser("~"), ".padbrc"))
    for path in paths:
        for where, line in _lines(path, warnings, required=path == config_file):
            if match := re.fullmatch(r"([^=:]+)[=:](.*)", line):
                assign(where, match[1], match[2], filed=True)
            else:
                warnings.append(f"{where}: ignored {line[:60]!r}; write key = value")

    for name in sorted(environ):
        if name.startswith("PADB_"):
            assign(name, name.removeprefix("PADB_"), environ[name])

    for option in options:
        key, equals, text = option.partition("=")
        if equals and not asks_for_help(option):
            assign("-O", key, text, strict=True)
        elif not asks_for_help(option):
            raise UsageError(
                f"-O: {option!r} gives no value", remedy="write -Okey=value; -Ohelp lists the keys"
            )
    return Settings(**chosen), warnings


def asks_for_help(option: str) -> bool:
    return option.partition("=")[0].lower() == "help"


def _once_unquoted(text: str) -> str:
    """Less the quotes around the whole, if they are a pair."""
    match = re.fullmatch(r"""(["'])((?:(?!\1).)*)\1""", text.strip())
    return match[2] if match else text.strip()


def _value(where: str, key: str, text: str) -> object:
    if key in ("remote-shell", "group-wrapper"):  # a quote at one end may belong to a word
        text = _once_unquoted(text.translate(_PLAIN).translate(_STRAIGHT))
    elif key not in VERBATIM:
        text = unquote(text.translate(_PLAIN))
    try:
        if not text.replace("\t", " ").isprintable():
            raise BadValue("remove the control characters")
        return READERS[key](text)
    except BadValue as error:
        raise UsageError(f"{where}: {key} cannot be {text[:60]!r}", remedy=str(error)) from None


def _suggestion(key: str) -> str:
    guess = nearest(key, [*READERS, *sorted(WITHOUT_EFFECT)])
    if guess in WITHOUT_EFFECT:
        return f"the nearest is padb's {guess}, which has no effect in padbpy"
    return f"did you mean {guess}?" if guess else "padbpy -Ohelp lists the settings"


def _lines(path: str, warnings: list[str], *, required: bool) -> Iterator[tuple[str, str]]:
    """Each line that says something, less its comment, after its file and number."""
    try:
        text = _read(path)
    except OSError as error:
        problem = f"cannot read settings from {path}: {error.strerror}"
        if required:
            raise UsageError(problem, remedy="give --config-file a readable text file") from None
        if not isinstance(error, (FileNotFoundError, NotADirectoryError)):
            warnings.append(problem)
        return
    for number, line in enumerate(re.split(r"\r*\n|\r", text.translate(_PLAIN)), 1):
        line = _without_comment(line).strip()
        if line and not line.startswith(";"):
            yield f"{path}:{number}", line


def _without_comment(line: str) -> str:
    # A # is kept only inside a value that is quoted as a whole.
    quoted = re.match(rf"[^#=]*=\s*[{QUOTES}][^{QUOTES}]*[{QUOTES}](?=\s*(#|$))", line)
    return quoted[0] if quoted else line.partition("#")[0]


def _read(path: str) -> str:
    with open(path, "rb") as file:
        data = file.read(_LARGEST_FILE + 1)
    # Notepad and PowerShell write UTF-16. Without its mark, the zero bytes give the order away.
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        text = data.decode("utf-32", "replace")
    elif data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16", "replace")
    elif b"\0" in data[:2]:
        text = data.decode("utf-16-le" if data[0] else "utf-16-be", "replace")
    else:
        try:
            text = data.decode()
        except UnicodeDecodeError:
            text = data.decode("cp1252", "replace")
    if len(data) > _LARGEST_FILE or "\0" in text:
        raise OSError(0, "it is not a small text file")
    return text
