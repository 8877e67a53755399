"""Lists of hosts, as schedulers and people write them.

Every reader returns unique names in the order written, or raises `UsageError`. No name that comes
out can be taken for an option or for shell code.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterable, Sequence

from padbpy import lazy
from padbpy.errors import UsageError

__all__ = [
    "MAX_HOSTS",
    "check_host",
    "compress",
    "exec_host",
    "exec_vnode",
    "expand",
    "lsf_exec_host",
    "lsf_mcpu_hosts",
]

MAX_HOSTS = 1_000_000
_LONGEST_NAME = 255
_NAME = lazy.pattern(r"[A-Za-z0-9_][A-Za-z0-9_.-]*")
_NUMBER = r"[0-9]{1,18}"
# What Slurm's commands print for a job that has no nodes.
_NO_HOSTS = ("(null)", "None assigned")
# A pattern stands for hosts: n7, or r[1-2]n[01,03].
_PATTERN = r"(?:[^\[\],\s]|\[[^\[\]]*\])+"
# n1/0, n1/0-3,8, n1:15002/0*4 or v[5-6]/cpus=0-7/mems=0-1
_SLOTS = r"[0-9][0-9-]*(?:,[0-9][0-9-]*(?![\w.\[-]))*"
_EXEC_TERM = (
    r"((?:[^\[\]/:*,\s]|\[[^\[\]]*\])+)(?::[0-9]+)?"
    rf"(?:/(?:{_SLOTS}|[A-Za-z_]+=(?:{_SLOTS}|[A-Za-z_]\w*)?)|\*[0-9]+)*(?:[,\s]+|$)"
)
# Lists are pasted from mail and wikis, which turn hyphens into dashes and add unseen marks.
_PLAIN = {
    **dict.fromkeys(map(ord, "\u200b\u2060\ufeff"), ""),
    **dict.fromkeys(map(ord, "\u2010\u2011\u2012\u2013\u2212"), "-"),
}

# The text around a pattern's brackets, and each bracket's (first, last, width) ranges.
_Parsed = tuple[list[str], list[list[tuple[int, int, int]]]]


def check_host(name: str) -> str:
    """Return `name` if it is safe to hand to ssh or srun as a host."""
    if len(name) > _LONGEST_NAME or not _NAME.fullmatch(name):
        raise _not_a_host(name)
    return name


def expand(text: str) -> tuple[str, ...]:
    """Read Slurm and pdsh ranges such as `n[01-04],gpu7,-n02`, or either PBS form."""
    text = text.translate(_PLAIN).strip()
    if text in _NO_HOSTS:
        return ()
    if text.startswith("("):
        return exec_vnode(text)
    if re.search(r"[/+]", re.sub(r"\[[^\[\]]*\]", "", text)):
        return exec_host(text)
    if re.search(r"[\[\]]", re.sub(r"\[[^\[\]]*\]", "", text)):
        raise _malformed(text, "its brackets do not pair up", "n[1-4,7]")
    patterns = re.findall(_PATTERN, text)
    wanted = [pattern for pattern in patterns if not pattern.startswith("-")]
    if patterns and not wanted:
        raise _malformed(text, "a leading - only leaves hosts out", "n[1-4],-n2")
    unwanted = set(_hosts(pattern[1:] for pattern in patterns if pattern.startswith("-")))
    return tuple(host for host in _hosts(wanted) if host not in unwanted)


def exec_host(text: str) -> tuple[str, ...]:
    """Read PBS's exec_host: `n1/0*4+n2/0-3,8`, or the compact `v[5-6]/cpus=0-7/mems=0-1`."""
    if text.strip() in ("", "--"):
        return ()
    scan = re.compile(_EXEC_TERM).match
    patterns = []
    for term in map(str.strip, text.split("+")):
        position = 0
        while match := scan(term, position):
            patterns.append(match[1])
            position = match.end()
        if not term or position < len(term):
            problem = f"{_shown(term)} is not host/slots" if term else "a + has no host beside it"
            raise _malformed(text, problem, "n1/0-3+n2/0-3")
    return _hosts(patterns)


def exec_vnode(text: str) -> tuple[str, ...]:
    """Read PBS Pro's exec_vnode: `(a:ncpus=4)+(b[0]:ncpus=2+b[1]:mem=1gb)`."""
    text = "".join(text.split())
    if not text:
        return ()
    vnodes = re.sub(r"\(([^()]*)\)(?=\+|$)", r"\1", text)
    if "(" in vnodes or ")" in vnodes:
        raise _malformed(text, "its parentheses do not pair up", "(n1:ncpus=4)+(n2:ncpus=4)")
    # b[0] is no range: it is the usual name for one part of host b.
    names = (vnode.partition(":")[0] for vnode in vnodes.split("+"))
    return _names(re.sub(r"\[\w+\]$", "", name) for name in names)


def lsf_exec_host(text: str) -> tuple[str, ...]:
    """Read LSF's exec_host: `4*hostA:hostB`, where a host may end in `@cluster`."""
    if text.strip() in ("", "-"):
        return ()
    return _names(re.sub(r"^[0-9]+\*|@[\w.-]+$", "", term.strip()) for term in text.split(":"))


def lsf_mcpu_hosts(text: str) -> tuple[str, ...]:
    """Read LSB_MCPU_HOSTS: `hostA 4 hostB 2`."""
    words = text.split()
    if len(words) % 2 or not all(count.isdigit() for count in words[1::2]):
        raise _malformed(text, "each host needs a count after it", "hostA 4 hostB 2")
    return _names(words[::2])


def compress(hosts: Iterable[str], *, suffixes: bool = True) -> str:
    """Write hosts as ranges that `expand` reads back in the same order.

    Slurm before 23.11 rejects text after a bracket, as in `n[1-2]-ib`: pass `suffixes=False`.
    """
    split = re.compile(f"({_NUMBER})").split
    rows = [split(host) for host in hosts]
    terms = []
    start = 0
    while start < len(rows):
        first, end = rows[start], start + 1
        column = _varying(first, rows[end]) if end < len(rows) else None
        if column is None or (not suffixes and first[column + 1 :] != [""]):
            terms.append("".join(first))
        else:
            while end < len(rows) and _varying(first, rows[end]) == column:
                end += 1
            ranges = _ranges([row[column] for row in rows[start:end]])
            terms.append("".join([*first[:column], f"[{ranges}]", *first[column + 1 :]]))
        start = end
    return ",".join(terms)


def _varying(one: Sequence[str], other: Sequence[str]) -> int | None:
    """Which piece of two split names differs, if that is one number and nothing else."""
    if len(one) != len(other):
        return None
    columns = [column for column, piece in enumerate(one) if piece != other[column]]
    return columns[0] if len(columns) == 1 and columns[0] % 2 else None


def _ranges(numbers: Sequence[str]) -> str:
    runs = [[numbers[0], numbers[0]]]
    for number in numbers[1:]:
        first, last = runs[-1]
        if number == str(int(last) + 1).zfill(len(first)):
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(first if first == last else f"{first}-{last}" for first, last in runs)


def _hosts(patterns: Iterable[str]) -> tuple[str, ...]:
    parsed = [_parse(pattern) for pattern in dict.fromkeys(patterns)]
    _check_count(
        sum(
            math.prod(sum(last - first + 1 for first, last, _ in ranges) for ranges in brackets)
            for _, brackets in parsed
        )
    )
    hosts: list[str] = []
    for texts, brackets in parsed:
        numbers = [
            [str(n).zfill(width) for first, last, width in ranges for n in range(first, last + 1)]
            for ranges in brackets
        ]
        hosts += itertools.starmap("{}".join(texts).format, itertools.product(*numbers))
    return tuple(dict.fromkeys(hosts))


def _parse(pattern: str) -> _Parsed:
    pieces = re.split(r"\[([^\[\]]*)\]", pattern)
    texts = pieces[::2]
    brackets = [[_range(part, pattern) for part in inner.split(",")] for inner in pieces[1::2]]
    # Brackets yield only digits, so checking the longest name checks them all.
    digits = sum(max(max(w, len(str(last))) for _, last, w in ranges) for ranges in brackets)
    if not _NAME.fullmatch("0".join(texts)) or sum(map(len, texts)) + digits > _LONGEST_NAME:
        raise _not_a_host(pattern)
    return texts, brackets


def _range(text: str, pattern: str) -> tuple[int, int, int]:
    match = re.fullmatch(rf"({_NUMBER})(?:\s*-\s*({_NUMBER}))?", text.strip())
    if not match:
        raise _malformed(pattern, f"{_shown(text)} is not a number or a range", "n[1-4,7]")
    first, last = int(match[1]), int(match[2] or match[1])
    if first > last:
        raise _malformed(pattern, f"{match[0]} runs backwards", f"[{match[2]}-{match[1]}]")
    return first, last, len(match[1])


def _names(names: Iterable[str]) -> tuple[str, ...]:
    unique = dict.fromkeys(names)
    _check_count(len(unique))
    return tuple(map(check_host, unique))


def _check_count(count: int) -> None:
    if count > MAX_HOSTS:
        raise UsageError(
            f"the host list names more than the limit of {MAX_HOSTS:,} hosts",
            remedy="look for a mistyped range",
        )


def _shown(text: str) -> str:
    return repr(text if len(text) <= 80 else text[:77] + "...")


def _not_a_host(name: str) -> UsageError:
    return UsageError(
        f"{_shown(name)} is not a host name",
        remedy=f"use up to {_LONGEST_NAME} letters, digits, '.', '_' and '-', starting with a "
        "letter or digit, and put commas between hosts",
    )


def _malformed(text: str, problem: str, example: str) -> UsageError:
    return UsageError(
        f"cannot read the host list {_shown(text)}: {problem}", remedy=f"write it like {example}"
    )
