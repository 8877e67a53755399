"""Reading Grid Engine's `qstat -xml` and `qacct -j`.

No XML parser is used, because qstat's XML is often not well-formed: it has nameless elements, and
passes on whatever bytes are in a name. No name can hold a `/`, so none can close an element.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

# With -f, which a site's sge_qstat file may add, a job's queue is named above it instead.
_PARTS = re.compile(
    r"<Queue-List>\s*<name>([^<]*)</name>|</Queue-List>|<job_list\b([^>]*)>(.*?)</job_list>",
    re.DOTALL,
)
_FIELD = re.compile(r"<(\w+)(?: [^>]*)?>([^/]*?)</\1>")
_TASKS = re.compile(r"([0-9]{1,10})(?:-([0-9]{1,10})(?::([1-9][0-9]{0,9}))?)?")


@dataclass(frozen=True)
class Row:
    """One job or task in one queue. A parallel job has a row for each slot or queue."""

    number: str
    tasks: str  # empty outside an array; else 3, or for tasks that wait, 4-10:2,15
    state: str
    owner: str | None
    name: str | None
    host: str | None
    master: bool = False
    started: str | None = None
    group: str | None = None
    seconds: int | None = None

    @property
    def id(self) -> str:
        return f"{self.number}.{self.tasks}" if self.tasks else self.number

    def has_task(self, task: int) -> bool:
        return any(
            task in range(int(first), int(last or first) + 1, int(step or 1))
            for first, last, step in _TASKS.findall(self.tasks)
        )


def read_listing(text: str) -> list[Row] | None:
    """None unless the text is a whole answer."""
    if is_unknown(text):
        return []
    opened = len(re.findall(r"<job_info\b[^>]*(?<!/)>", text))
    if not re.search(r"<job_info\b", text) or text.count("</job_info>") < opened:
        return None
    rows, queue = [], ""
    for part in _PARTS.finditer(text):
        if part[3] is None:
            queue = part[1] or ""
            continue
        fields = _fields(part[3])
        if "JB_job_number" not in fields:
            return None
        tasks = fields.get("tasks", "")
        rows.append(
            Row(
                number=fields["JB_job_number"],
                tasks=tasks if _TASKS.match(tasks) else "",
                state="z" if "zombie" in part[2] else fields.get("state", ""),
                owner=fields.get("JB_owner"),
                name=fields.get("JB_name"),
                host=fields.get("queue_name", queue).partition("@")[2] or None,
                master=fields.get("master") == "MASTER",
                started=fields.get("JAT_start_time"),
            )
        )
    return rows


def is_unknown(text: str) -> bool:
    return re.match(r"\s*(?:<\?xml[^>]*>\s*)?<unknown_jobs\b", text) is not None


def owner_in_details(text: str) -> str | None:
    match = re.search(r"<JB_owner>(\w[^<,\s]*)</JB_owner>", text)
    return match[1] if match else None


def read_accounting(text: str) -> list[Row]:
    """Oldest first."""
    rows = []
    for block in re.split(r"^=+\s*$", text, flags=re.MULTILINE):
        fields = dict(re.findall(r"^(\w+) +(\S.*?)\s*$", block, re.MULTILINE))
        seconds = re.match(r"[0-9]{1,10}", fields.get("ru_wallclock", ""))
        task = fields.get("taskid", "")
        if "jobnumber" in fields:
            rows.append(
                Row(
                    number=fields["jobnumber"],
                    tasks=task if _TASKS.fullmatch(task) and int(task.split("-")[0]) else "",
                    state="z",
                    owner=fields.get("owner"),
                    name=fields.get("jobname"),
                    # Of a parallel job, this is only one host among several.
                    host=fields.get("hostname") if fields.get("granted_pe") == "NONE" else None,
                    group=fields.get("group"),
                    seconds=int(seconds[0]) if seconds else None,
                )
            )
    return rows


def _fields(text: str) -> dict[str, str]:
    fields: dict[str, str] = {}
    for name, value in _FIELD.findall(text):
        if value := value.strip():
            fields.setdefault(name, _unescaped(value) if ";" in value else value)
    return fields


def _unescaped(text: str) -> str:
    import html

    return html.unescape(text.replace("%lt;", "&lt;"))  # as version 8.1.9 misspells it
