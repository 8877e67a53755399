"""Counts, sizes, times, ranks and the like, written the same way in every view."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from contextvars import ContextVar
from signal import Signals

from padbpy import hostlist
from padbpy.model.job import Job
from padbpy.model.ranges import fold
from padbpy.model.stack import Frame, Thread, Variable, Wait
from padbpy.text.layout import cut

_LONGEST_LIST = 60
# Is told of each set of ranks that is cut, and of its whole text. It gives the label to show.
ON_CUT: ContextVar[Callable[[str, str], str] | None] = ContextVar("ON_CUT", default=None)
_QUEUE_TITLES = {"slurm": "Partition"}
STATES = {
    "R": "running",
    "S": "sleeping",
    "D": "in uninterruptible sleep (state D)",
    "T": "stopped",
    "t": "stopped by a debugger",
    "Z": "a zombie",
}


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def rank_set(ranks: Collection[int]) -> str:
    """In brackets, cut short when long."""
    return cut_ranges(fold(sorted(ranks)), len(ranks))


def cut_ranges(text: str, size: int | None) -> str:
    """Folded ranges in brackets. If they are cut short, `size` says how many ranks they hold."""
    total = f" ({count(size, 'rank')})" if size and len(text) > _LONGEST_LIST else ""
    label = f"[{cut(text, _LONGEST_LIST, at=',')}]{total}"
    relabel = ON_CUT.get() if len(text) > _LONGEST_LIST else None
    return relabel(label, text) if relabel else label


def ranks(numbers: Collection[int]) -> str:
    return f"rank {min(numbers)}" if len(numbers) == 1 else f"ranks {rank_set(numbers)}"


def hosts(names: Iterable[str]) -> str:
    names = list(names)
    text = hostlist.compress(names)
    if len(text) <= _LONGEST_LIST:
        return text
    return f"{count(len(names), 'host')} ({cut(text, _LONGEST_LIST, at=',')})"


def duration(seconds: int) -> str:
    minutes, hours, days = seconds // 60, seconds // 3600, seconds // 86400
    if days:
        return f"{days}d{hours % 24:02}h"
    if hours:
        return f"{hours}h{minutes % 60:02}m"
    return f"{minutes}m{seconds % 60:02}s" if minutes else f"{seconds}s"


def cpu_time(seconds: float) -> str:
    return f"{seconds:.1f}s" if seconds < 59.95 else duration(round(seconds))


def percent(part: float, whole: float = 1) -> str:
    return f"{100 * part / whole:,.0f}%"


def size(number: float) -> str:
    """Bytes, in the binary units that schedulers call K, M and G."""
    for unit in ("B", "KB", "MB", "GB", "TB"):
        if number < 1000 or unit == "TB":
            break
        number /= 1024
    return f"{number:.0f} {unit}" if unit == "B" or number >= 99.95 else f"{number:.1f} {unit}"


def job_title(job: Job) -> str:
    return f"Job {job.id}" + (f' "{job.name}"' if job.name else "") + f" ({job.rmgr})"


def queue_title(rmgr: str) -> str:
    """What this scheduler calls a queue."""
    return _QUEUE_TITLES.get(rmgr, "Queue")


def ending(status: int | None, signal: int | None) -> list[str]:
    """What is known of how a job or step ended, such as `exit status 0`, `signal 9 (SIGKILL)`."""
    parts = [] if status is None else [f"exit status {status}"]
    if signal:
        name = next((f" ({known.name})" for known in Signals if known == signal), "")
        parts.append(f"signal {signal}{name}")
    return parts


def sentence(text: str) -> str:
    """With a capital first letter."""
    return text[:1].upper() + text[1:]


def remedy_lines(remedy: str | None) -> list[str]:
    """What goes under a note or a gap."""
    return [f"  {sentence(remedy)}."] if remedy else []


def thread_state(thread: Thread) -> str:
    return STATES.get(thread.state or "", "in an unknown state") + wait(thread.wait)


def wait(what: Wait | None) -> str:
    """Such as ` in read on /data/x (kernel: pipe_read)`; empty if nothing is known."""
    if what is None:
        return ""
    parts = [
        what.syscall and f" in {what.syscall}",
        what.file and f" on {what.file}",
        what.channel and f" (kernel: {what.channel})",
    ]
    return "".join(filter(None, parts))


def declaration(variable: Variable) -> str:
    kind = variable.type or ""
    return f"{kind}{'' if not kind or kind[-1] in '*&' else ' '}{variable.name}"


def value(text: str | None) -> str:
    return "<unknown>" if text is None else cut(text, 100)


def address(frame: Frame) -> str:
    """Where a frame with no name is, in the form that addr2line takes."""
    parts = (frame.library, None if frame.offset is None else f"{frame.offset:#x}")
    return "+".join(filter(None, parts)) or "unknown code"


def term(value: int | str | None, noun: str) -> str:
    """Such as `tag 7`, `any tag` or `an unknown tag`."""
    if value is None:
        return f"an unknown {noun}"
    return f"any {noun}" if value == "any" else f"{noun} {value}"
