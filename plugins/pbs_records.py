"""Reading the text of `qstat -f`, from Torque, PBS Pro, OpenPBS or Slurm's wrapper.

qstat quotes nothing, not even a newline, so a path or a variable can imitate its other lines. What
tells them apart is that the server sends a job's attributes in a fixed order.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field

_HEADER = re.compile(r"Job Id:[ \t]*(\S+)\s*", re.IGNORECASE)

# Attributes that hold a user's text, in the groups in which they come.
_BEFORE_HOSTS = frozenset({"account_name", "error_path"})
_AFTER_HOSTS = frozenset({"output_path", "mail_users", "variable_list", "shell_path_list"})
_LAST = frozenset(
    {"comment", "sched_hint", "submit_args", "submit_arguments", "init_work_dir", "jobdir"}
    | {"argument_list", "executable", "project"}
)
# A full record always has more attributes after these.
_NEVER_LAST = _BEFORE_HOSTS | _AFTER_HOSTS | {"job_name"}


@dataclass
class Record:
    id: str
    attributes: list[tuple[str, str]] = field(default_factory=list)  # keys in lower case
    # The ids on `Job Id:` lines that seem to be part of a value.
    doubtful: list[str] = field(default_factory=list)

    def early(self, key: str) -> str | None:
        """An attribute that comes after the job's name and before the rest of a user's text."""
        return self._before(key, _BEFORE_HOSTS | _AFTER_HOSTS | _LAST, anywhere=True)

    def placement(self, key: str, *, certain: bool) -> str | None:
        """exec_host or its like. `certain` says that the job must have one somewhere."""
        return self._before(key, _AFTER_HOSTS | _LAST, anywhere=certain)

    def late(self, key: str) -> str | None:
        """An attribute that may come after the job's variables."""
        return self._before(key, _LAST, anywhere=True)

    def _before(self, key: str, fence: frozenset[str], *, anywhere: bool) -> str | None:
        # The true line follows imitations in earlier attributes and precedes those in later ones.
        found = None
        for name, value in self.attributes:
            if name == key:
                found = value
            elif name in fence and (found is not None or not anywhere):
                break
        return found


def read_qstat(text: str) -> list[Record]:
    text = text.replace("\r\n", "\n")
    first = re.search(r"^Job Id:.*\n+([ \t]*)", text, re.IGNORECASE | re.MULTILINE)
    if not first:
        return []
    # A tab after a newline folds a long value, except that Slurm's wrapper indents with it.
    indent = first[1]
    if not indent.startswith("\t"):
        text = text.replace("\n\t", "")
    attribute = re.compile(re.escape(indent) + r"([A-Za-z][\w.-]*) =(?: (.*))?")

    # A server gives every job an Output_Path, so no record ends between Job_Name and that.
    has_paths = f"\n{indent}Output_Path = " in text

    records: list[Record] = []
    key, previous, unfinished = "", "", False
    for line in text.split("\n"):
        if header := _HEADER.fullmatch(line):
            if unfinished or key in _NEVER_LAST or (key in _LAST and previous.strip()):
                records[-1].doubtful.append(header[1])
            else:
                records.append(Record(header[1]))
                key = ""
        elif records and (match := attribute.fullmatch(line)):
            key = match[1].lower()
            if key == "output_path" or not records[-1].attributes:
                unfinished = has_paths and key == "job_name"
            records[-1].attributes.append((key, (match[2] or "").strip()))
        previous = line
    return records
