"""OpenSSH's known_hosts files. paramiko's own reader knows neither patterns nor markers."""

from __future__ import annotations

import base64
import contextlib
import hmac
import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

Verdict = Literal["known", "unknown", "changed", "revoked", "certified"]


class Entry(NamedTuple):
    marker: str
    names: str
    kind: str
    key: bytes


def parse(text: str) -> list[Entry]:
    """A line that cannot be read is skipped, as ssh skips it."""
    entries = []
    for line in text.split("\n"):
        words = line.split()
        marker = words.pop(0) if words and words[0].startswith("@") else ""
        if len(words) >= 3 and not words[0].startswith("#"):
            with contextlib.suppress(ValueError):
                key = base64.b64decode(words[2], validate=True)
                entries.append(Entry(marker, words[0], words[1], key))
    return entries


def name_of(host: str, port: int) -> str:
    return host.lower() if port == 22 else f"[{host.lower()}]:{port}"


def matches(names: str, name: str) -> bool:
    if names.startswith("|"):
        try:
            _, version, salt, digest = names.split("|")
            hashed = hmac.digest(base64.b64decode(salt), name.encode(), "sha1")
            return version == "1" and hashed == base64.b64decode(digest)
        except ValueError:
            return False
    hits = [one for one in names.lower().split(",") if _fits(one.removeprefix("!"), name)]
    return bool(hits) and not any(one.startswith("!") for one in hits)


def about(entries: Iterable[Entry], name: str) -> list[Entry]:
    return [entry for entry in entries if matches(entry.names, name)]


def judge(entries: list[Entry], key: bytes) -> Verdict:
    """`entries` are those about one host. "certified": only an authority vouches for it."""
    if any(entry.marker == "@revoked" and entry.key == key for entry in entries):
        return "revoked"
    if keys := [entry.key for entry in entries if not entry.marker]:
        return "known" if key in keys else "changed"
    return "certified" if any(e.marker == "@cert-authority" for e in entries) else "unknown"


def _fits(pattern: str, name: str) -> bool:
    if "*" not in pattern and "?" not in pattern:
        return pattern == name
    # Unlike in a shell's patterns, brackets stand for themselves.
    escaped = re.escape(re.sub(r"\*+", "*", pattern))
    return bool(re.fullmatch(escaped.replace(r"\*", ".*").replace(r"\?", "."), name))
