"""Reading what bjobs prints: JSON from LSF 10, or the wide table from any version and OpenLava."""

from __future__ import annotations

import re
from dataclasses import dataclass

_ID = re.compile(r"([0-9]+)(?:\[([0-9]{1,10})\])?")
_HEADER = re.compile(r"^\s*JOBID +USER +STAT +QUEUE +FROM_HOST +EXEC_HOST\b.*", re.MULTILINE)
_ROW = re.compile(rf"{_ID.pattern} +(\S+) +([A-Z_]+) +\S+ +\S+( *)(.*)")
_MORE_HOSTS = re.compile(r"\s{8,}(\S+)\s*")
# The name is all before the last of these; or, with -W, before the first of the other form.
_SUBMITTED = re.compile(
    r"(.*?) +\d\d/\d\d-\d\d:\d\d:\d\d .*|(.*) +\S+ +\d{1,2} \d\d:\d\d(?::\d\d)?(?: \d{4})?\s*"
)
# Padding after FROM_HOST is shorter than this, so such a gap is an empty EXEC_HOST.
_EMPTY_COLUMN = 13
_NEVER_PLACED = ("PEND", "PSUSP")


@dataclass
class Record:
    number: str
    index: int | None  # 0 outside an array; None if bjobs did not say
    state: str = ""
    owner: str | None = None
    hosts: str = ""
    name: str | None = None
    seconds: int | None = None
    error: str | None = None

    @property
    def id(self) -> str:
        return f"{self.number}[{self.index}]" if self.index else self.number


def read_bjobs(text: str) -> list[Record] | None:
    """None if the text is neither form."""
    header = _HEADER.search(text)
    # A site's wrapper, or LSF itself while it is busy, may print something first.
    brace = re.search(r"^\s*\{", text, re.MULTILINE)
    if header and not (brace and brace.start() < header.start()):
        return _table(text[header.end() :])
    return _json(text[brace.end() - 1 :]) if brace else None


def _json(text: str) -> list[Record] | None:
    import json

    try:
        document = json.JSONDecoder(strict=False).raw_decode(text)[0]
    except (ValueError, RecursionError):
        return None
    rows = document.get("RECORDS", [] if document.get("JOBS") == 0 else None)
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        return None
    records = []
    for row in rows:
        fields = {key: str(value) for key, value in row.items() if value not in (None, "", "-")}
        job_id = _ID.fullmatch(fields.get("JOBID", ""))
        if not job_id and "ERROR" not in fields:
            return None
        name = fields.get("JOB_NAME")
        index = _leading_number((job_id and job_id[2]) or fields.get("JOBINDEX"))
        records.append(
            Record(
                number=job_id[1] if job_id else "",
                index=_index_in(name) if index is None else index,
                state=fields.get("STAT", ""),
                owner=fields.get("USER"),
                hosts=fields.get("EXEC_HOST", ""),
                name=name,
                seconds=_seconds(fields.get("RUN_TIME", "")),
                error=fields.get("ERROR"),
            )
        )
    return records


def _table(text: str) -> list[Record] | None:
    records: list[Record] = []
    for line in text.replace("\r\n", "\n").split("\n"):
        if row := _ROW.fullmatch(line):
            number, index, owner, state, gap, rest = row.groups()
            hosts, _, after = rest.partition(" ")
            if hosts != "-" and (len(gap) >= _EMPTY_COLUMN or state in _NEVER_PLACED):
                hosts, after = "", rest
            dated = _SUBMITTED.fullmatch(after)
            name = (dated[1] or dated[2] or "").strip() if dated else None
            # The table's JOBID is the array's. An element's index ends its name.
            element = int(index) if index else _index_in(name)
            records.append(Record(number, element, state, owner, hosts, name or None))
        elif records and records[-1].hosts and (more := _MORE_HOSTS.fullmatch(line)):
            records[-1].hosts += f":{more[1]}"
    return records if records or not text.strip() else None


def _index_in(name: str | None) -> int | None:
    match = re.search(r"\[([0-9]{1,10})\]$", name or "")
    return int(match[1]) if match else (0 if name else None)


def _leading_number(text: str | None) -> int | None:
    match = re.match(r"[0-9]{1,10}", text or "")
    return int(match[0]) if match else None


def _seconds(text: str) -> int | None:
    if clock := re.fullmatch(r"([0-9]{1,9}):([0-9]{2}):([0-9]{2})", text):
        return int(clock[1]) * 3600 + int(clock[2]) * 60 + int(clock[3])
    return _leading_number(text) if "second" in text else None
