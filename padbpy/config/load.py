"""Reading settings from files, variables and -O, in padb's order."""

from __future__ import annotations

import json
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
    """A setting's key in the spelling of `READERS`."""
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
    loader = _Loader()
    paths = [SITE_FILE if config_file is None else config_file]
    if not norc:
        paths.append(os.path.join(environ.get("HOME") or os.path.expanduser("~"), ".padbrc"))
    for path in paths:
        for where, line in _lines(path, loader.warnings, required=path == config_file):
            loader.read_line(where, line)
    for name in sorted(environ):
        if name.startswith("PADB_"):
            loader.assign(name, name.removeprefix("PADB_"), environ[name])
    for option in options:
        if not asks_for_help(option):
            loader.read_option(option)
    return Settings(**loader.chosen), loader.warnings


class _Loader:
    """Gathers settings, of which the last to be given wins."""

    def __init__(self) -> None:
        self.chosen: dict[str, Any] = {}
        self.warnings: list[str] = []

    def read_line(self, where: str, line: str) -> None:
        if not (match := re.fullmatch(r"([^=:]+)[=:](.*)", line)):
            self.warnings.append(f"{where}: ignored {line[:60]!r}; write key = value")
            return
        key = key_of(match[1])
        if "\ufffd" in (line if key in READERS else key):  # what decoding left of a bad byte
            raise UsageError(
                f"{where}: {line[:60]!r} has bytes that are not UTF-8",
                remedy="save the file as UTF-8, or type that line again",
            )
        text = _once_unquoted(match[2]) if key in VERBATIM else match[2]
        try:
            self.assign(where, match[1], text)
        except UsageError as error:
            if text.strip():
                raise
            self.warnings.append(f"{where}: ignored {key} with no value; {error.remedy}")  # as padb

    def read_option(self, option: str) -> None:
        key, equals, text = option.partition("=")
        if not equals:
            raise UsageError(
                f"-O: {option!r} gives no value", remedy="write -Okey=value; -Ohelp lists the keys"
            )
        self.assign("-O", key, text, strict=True)

    def assign(self, where: str, written: str, text: str, *, strict: bool = False) -> None:
        """With `strict`, an unknown key is an error and not a warning."""
        key, warn = key_of(written), self.warnings.append
        if re.fullmatch(VALUES_WITHOUT_EFFECT.get(key, "(?!)"), unquote(text)):
            warn(f"{where}: padb's {key} = {unquote(text)[:60]} has no effect in padbpy")
        elif key in READERS:
            self.chosen[key.replace("-", "_")] = _value(where, key, text)
        elif key in WITHOUT_EFFECT:
            warn(f"{where}: padb's setting {key} has no effect in padbpy")
        else:
            problem = f"{where}: unknown setting {written.strip()[:60]!r}"
            if strict:
                raise UsageError(problem, remedy=_suggestion(key))
            warn(f"{problem}; {_suggestion(key)}")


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
    if key_of(re.split("[=:]", line)[0]) == "hang-command":
        # As in the shell, a comment begins with a word. Part of a command may do something else.
        return re.sub(r"""(\\.|'[^']*'|"(?:\\.|[^"\\])*")|(?<!\S)#.*""", r"\1", line)
    # Otherwise a # is kept only inside a value that is quoted as a whole.
    quoted = re.match(rf"[^#=]*=\s*[{QUOTES}][^{QUOTES}]*[{QUOTES}](?=\s*(#|$))", line)
    return quoted[0] if quoted else line.partition("#")[0]


def _read(path: str) -> str:
    with open(path, "rb") as file:
        data = file.read(_LARGEST_FILE + 1)
    # Notepad and PowerShell write UTF-16, which JSON's rule for telling encodings apart knows.
    text = data.decode(json.detect_encoding(data), "replace")
    if len(data) > _LARGEST_FILE or "\0" in text:
        raise OSError(0, "it is not a small text file")
    return text
