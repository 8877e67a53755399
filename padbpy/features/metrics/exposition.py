"""Prometheus's text format, version 0.0.4."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from padbpy.model.cluster import PlacedJob
from padbpy.model.job import Job
from padbpy.text import terminal

# The format has escapes for these alone.
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
# What is not text: controls that a terminal would obey, and surrogates, which UTF-8 cannot hold.
_NOT_TEXT = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_UNDECODED = range(0xDC80, 0xDD00)  # how Python keeps the bytes that were not UTF-8

Labels = Mapping[str, "str | None"]


class Metric(NamedTuple):
    name: str
    help: str
    type: str = "gauge"


Sample = tuple[Metric, Labels, "float | None"]


def job_labels(job: Job | PlacedJob) -> Labels:
    """Only what cannot change while it runs. The server keeps the label `job` for itself."""
    return {"job_id": job.id, "user": job.owner}


class _Series(str):
    """A line whose labels are escaped. One of `terminal.write`'s escapes would spoil the file."""

    __slots__ = ()

    def isprintable(self) -> bool:
        return True


def exposition(samples: Iterable[Sample]) -> Iterator[str]:
    """Each metric once, with its series together. What is unknown is left out.

    Of samples with the same labels only the first is kept, since a second would spoil the file.
    """
    families: dict[Metric, dict[str, str]] = {}
    for metric, labels, value in samples:
        # No figure here is negative. This also drops a NaN, and what no float can hold.
        if value is not None and 0 <= value <= sys.float_info.max:
            families.setdefault(metric, {}).setdefault(_braced(labels), _number(value))
    for metric, series in families.items():
        yield f"# HELP {metric.name} {metric.help}"
        yield f"# TYPE {metric.name} {metric.type}"
        yield from (_Series(f"{metric.name}{labels} {text}") for labels, text in series.items())


def _braced(labels: Labels) -> str:
    """To Prometheus, an empty label is the same as none."""
    pairs = [f'{name}="{_escaped(text)}"' for name, text in labels.items() if text]
    return f"{{{','.join(pairs)}}}" if pairs else ""


def _escaped(text: str) -> str:
    return _NOT_TEXT.sub(_spelt_out, text).translate(_ESCAPES)


def _spelt_out(match: re.Match[str]) -> str:
    code = ord(match[0])
    return f"\\x{code & 0xFF:02x}" if code in _UNDECODED else terminal.printable(match[0])


def _number(value: float) -> str:
    return str(int(value)) if value == int(value) else repr(value)
