"""What ssh's configuration and known_hosts files say about one host."""

from __future__ import annotations

import base64
import contextlib
import glob
import hmac
import os
import pwd
import re
import shlex
from collections.abc import Iterable
from itertools import takewhile
from typing import Literal, NamedTuple

from paramiko import SSHConfig  # type: ignore[import-untyped]

Verdict = Literal["known", "unknown", "changed", "revoked", "certified"]

_KEYS = ("~/.ssh/id_rsa", "~/.ssh/id_ecdsa", "~/.ssh/id_ed25519")
_USER_HOSTS = "~/.ssh/known_hosts ~/.ssh/known_hosts2"
_SYSTEM_HOSTS = "/etc/ssh/ssh_known_hosts /etc/ssh/ssh_known_hosts2"
_SETTING = re.compile(r"\s*(\w+)(?:\s*=\s*|\s+)(.+)")
_JUMP = re.compile(r"(?:ssh://)?(?:(.+)@)?(?:\[(.+)\]|([^:]+))(?::(\d+))?")


class Entry(NamedTuple):
    """A line of known_hosts."""

    marker: str
    names: str
    kind: str
    key: bytes


def text_of(path: str) -> str:
    """Empty if the file cannot be read."""
    with contextlib.suppress(OSError), open(path, errors="replace") as file:
        return file.read()
    return ""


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
    hits = [part for part in names.lower().split(",") if _fits(part.removeprefix("!"), name)]
    return bool(hits) and not any(hit.startswith("!") for hit in hits)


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


class Target(NamedTuple):
    """How to log in to one host."""

    address: str
    port: int
    user: str
    key_names: tuple[str, ...]  # in known_hosts; the second is tried if the first is absent
    user_hosts: tuple[str, ...]
    system_hosts: tuple[str, ...]
    accepts_new: bool
    identities: tuple[str, ...]
    identities_only: bool
    jumps: str | None
    proxy_command: str | None


class Config:
    """The user's and the system's ssh_config."""

    def __init__(self, paths: tuple[str, ...] = ("~/.ssh/config", "/etc/ssh/ssh_config")) -> None:
        lines = []
        for path in map(os.path.expanduser, paths):
            lines += ["Host *", *_lines(path, os.path.dirname(path), "Host *")]
        self._config = SSHConfig.from_text("\n".join(lines))

    def jump(self, jumps: str) -> Target:
        """The last hop of a ProxyJump, which is itself reached through those before it."""
        before, _, last = jumps.rpartition(",")
        if not (match := _JUMP.fullmatch(last.strip())):
            raise ValueError(f"ProxyJump {jumps} cannot be read")
        target = self.target(match[2] or match[3], match[1], match[4])
        return target._replace(jumps=before, proxy_command=None) if before else target

    def target(self, host: str, user: str | None = None, port: str | None = None) -> Target:
        options = self._config.lookup(host)
        me = pwd.getpwuid(os.geteuid()).pw_name
        address, number = options["hostname"], int(port or options.get("port", 22))
        user = user or options.get("user", me)
        tokens = {"d": os.path.expanduser("~"), "h": address, "n": host, "p": str(number)}
        tokens.update({"r": user, "u": me, "i": str(os.geteuid()), "%": "%"})

        def expand(text: str) -> str:
            return os.path.expanduser(re.sub("%(.)", lambda m: tokens.get(m[1], m[0]), text))

        def files(key: str, default: str) -> tuple[str, ...]:
            return tuple(expand(w) for w in shlex.split(options.get(key, default)) if w != "none")

        # Of these two, whichever comes first stands.
        proxy = next((key for key in options if key in ("proxyjump", "proxycommand")), "")
        way = options.get(proxy) or "none"
        way = "" if way.lower() == "none" else expand(way)
        alias = options.get("hostkeyalias")
        checking = options.get("stricthostkeychecking", "ask").lower()
        return Target(
            address,
            number,
            user,
            (alias.lower(),) if alias else (name_of(address, number), address.lower()),
            files("userknownhostsfile", _USER_HOSTS),
            files("globalknownhostsfile", _SYSTEM_HOSTS),
            checking in ("no", "off", "false", "accept-new"),
            tuple(map(expand, options.get("identityfile", _KEYS))),
            options.get("identitiesonly", "no").lower() == "yes",
            way if way and proxy == "proxyjump" else None,
            way if way and proxy == "proxycommand" else None,
        )


def _lines(path: str, folder: str, section: str, nesting: int = 0) -> list[str]:
    """With each Include put in place, which paramiko does not do."""
    lines = []
    for match in filter(None, map(_SETTING.match, text_of(path).splitlines())):
        key, value = match[1].lower(), match[2].strip()
        if key != "proxycommand":
            value = re.sub(r"\s+#[^\"]*$", "", value)
        if key in ("host", "match"):
            section = f"{key} {value}"
        if key != "include":
            lines.append(f"{key} {value}")
            continue
        for pattern in shlex.split(value) if nesting < 16 else ():
            for name in sorted(glob.glob(os.path.join(folder, os.path.expanduser(pattern)))):
                inner = _lines(name, folder, section, nesting + 1)
                if section.lower() not in ("host *", "match all"):
                    # Its sections hold only where this one does, which paramiko cannot be told.
                    inner = list(takewhile(lambda s: not s.startswith(("host ", "match ")), inner))
                lines += [*inner, section]
    return lines
