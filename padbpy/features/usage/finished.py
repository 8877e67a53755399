"""--usage of a finished job: its scheduler's account, and what to ask for next time."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from dataclasses import replace

from padbpy import efficiency
from padbpy.errors import PadbError
from padbpy.features.usage.finished_advice import advise
from padbpy.model.accounting import Account, Ending, Step
from padbpy.model.job import Missing, Note
from padbpy.model.snapshot import Snapshot
from padbpy.report import overview
from padbpy.rmgr import Job, ResourceManager
from padbpy.text import words
from padbpy.text.layout import table, wrap
from padbpy.text.terminal import Styled

_INDENT = 12
_PROSE = 96
_MOST_STEPS = 5
_ENDINGS: dict[Ending | None, tuple[str, str]] = {
    "completed": ("completed", "green"),
    "failed": ("failed", "red"),
    "cancelled": ("cancelled", "yellow"),
    "out_of_memory": ("out of memory", "red"),
    "out_of_time": ("out of time", "red"),
    "node_failure": ("ended by a node's failure", "red"),
    "preempted": ("preempted", "yellow"),
    None: ("finished", ""),
}


def ask(manager: ResourceManager, job: Job) -> Snapshot:
    try:
        account = manager.account(job)
    except PadbError as error:
        return _unmeasured(Snapshot(job), Note(error.message, error.remedy))
    if account is None:
        raise PadbError(
            f"job {job.id} has finished, and padbpy cannot ask {manager.name} what it used",
            remedy="use --usage while a job runs; finished jobs need Slurm or PBS",
        )
    bare = replace(account, notes=(), unmeasured=None)
    snapshot = Snapshot(job, notes=account.notes, account=bare)
    return _unmeasured(snapshot, account.unmeasured) if account.unmeasured else snapshot


def _unmeasured(snapshot: Snapshot, why: Note) -> Snapshot:
    note = Note(f"the job's use of CPU and memory is unknown: {why.text}", why.remedy)
    missing = (Missing(host, None, why.text, part="usage") for host in snapshot.job.hosts)
    return replace(snapshot, missing=tuple(missing), notes=(note, *snapshot.notes))


def lines(snapshot: Snapshot) -> Iterator[str]:
    account = snapshot.account and efficiency.in_range(snapshot.account)
    yield _heading(snapshot.job, account)
    if account:
        yield ""
        yield from _figures(account)
        yield from _steps(account.steps)
        advice = advise(account, snapshot.job.rmgr)
        yield from [""] if advice or snapshot.notes else []
        for item in advice:
            if item.kind == "better_request":
                yield Styled((item.text, "bold"))
            else:
                yield from wrap(item.text, _PROSE, hanging="  ", split_hyphens=True)
    # A note says why anything is missing.
    yield from overview.caveats(replace(snapshot, missing=()))


def keys(snapshot: Snapshot) -> dict[str, object]:
    """What --json adds to the snapshot."""
    account = snapshot.account and efficiency.in_range(snapshot.account)
    cpu = efficiency.cpu_efficiency(account) if account else None
    memory = efficiency.memory_efficiency(account) if account else None
    advice = advise(account, snapshot.job.rmgr) if account else []
    return {
        "cpu_efficiency": cpu and round(cpu, 4),
        "memory_efficiency": memory and round(memory, 4),
        "advice": [item._asdict() for item in advice],
    }


def with_step(snapshot: Snapshot, name: str | None) -> Snapshot:
    """For an id such as 123.0: the limits are the job's, so the step's figures go in a note."""
    if not name or not snapshot.account:
        return snapshot
    step = next((s for s in snapshot.account.steps if s.id.partition(".")[2] == name), None)
    text = f"these figures are of the whole job, and no step {name} is recorded"
    if step:
        _, _, _, wall, cpu, memory, state = (c.replace("?", "unknown") for c in _cells(step))
        text = f"these figures are of the whole job; step {step.id} alone: {state}"
        text += f", wall time {wall}, CPU time {cpu}, memory {memory}"
    return replace(snapshot, notes=(Note(text), *snapshot.notes))


def _heading(job: Job, account: Account | None) -> str:
    text = f"{words.job_title(job)}: finished"
    text += f" on {words.hosts(job.hosts)}" if job.hosts else ""
    return text + (f", according to {account.source}" if account else "")


def _figures(account: Account) -> Iterator[str]:
    ending, colour = _ENDINGS[account.ending]
    # PBS's letters say only that the job is over.
    if account.state and len(account.state) > 1:
        ending = account.state
    state = [ending, *words.ending(account.exit_status, account.signal)]
    yield Styled("State:".ljust(_INDENT), (", ".join(state), colour))
    if account.cpus == 0:
        yield _row("Wall time", "none: it never started")
        return
    yield _row("Wall time", _wall(account))
    yield _row("CPU", _cpu(account))
    yield _row("Memory", _memory(account))
    if account.runs > 1:
        yield _row("Runs", f"{account.runs:,}, as it was requeued; these figures are of the last")
    if account.components:
        first, last = account.components[0], account.components[-1]
        yield _row("Components", f"{first} to {last}, added up; give one's id to see it alone")


def _row(label: str, text: str) -> str:
    return f"{label}:".ljust(_INDENT) + text


def _wall(account: Account) -> str:
    elapsed, limit = account.elapsed_seconds, account.time_limit_seconds
    text = "unknown" if elapsed is None else words.duration(elapsed)
    text += f" of {words.duration(limit)} allowed" if limit else ""
    return text + (f", ending {account.ended[:19].replace('T', ' ')}" if account.ended else "")


def _cpu(account: Account) -> str:
    cores = words.count(account.cpus, "core") if account.cpus else "an unknown number of cores"
    cores += f" over {account.nodes:,} nodes" if account.nodes and account.nodes > 1 else ""
    if account.cpu_seconds is None:
        return f"unknown, on {cores}"
    used = f"{words.cpu_time(account.cpu_seconds)} of CPU time on {cores}"
    if "cpu" in efficiency.doubts(account):
        return f"not credible: {used}"
    share = efficiency.cpu_efficiency(account)
    return used if share is None else f"{share:.1%} efficient: {used}"


def _memory(account: Account) -> str:
    peak, limit = account.peak_memory_bytes, account.memory_limit_bytes
    of = f" of {words.size(limit)}" if limit else ""
    allowed, doubted = of and f",{of} allowed", "memory" in efficiency.doubts(account)
    if not doubted and (why := efficiency.account_memory_gap(account)):
        seen = peak or efficiency.seen_memory(account.steps)
        least = f" (at least {words.size(seen)})" if seen else ""
        return f"unknown{least}{allowed}: {why}"
    if peak is None or not (peak or doubted):
        unseen = account.cpu_seconds is not None and account.steps
        return ("not sampled before it ended" if unseen else "unknown") + allowed
    used = f"a peak of {words.size(peak)}{of}{of and ' allowed'}"
    if doubted:
        return f"not credible: {used}"
    share = efficiency.memory_efficiency(account)
    return f"{used}; no limit is recorded" if share is None else f"{share:.1%} efficient: {used}"


def _steps(steps: tuple[Step, ...]) -> Iterator[str]:
    if all(step.id.endswith((".batch", ".extern")) for step in steps):
        return
    # Those that went wrong, and then the costliest.
    chosen = heapq.nlargest(
        _MOST_STEPS,
        range(len(steps)),
        key=lambda index: (_went_wrong(steps[index]), steps[index].cpu_seconds or 0),
    )
    headings = ("STEP", "NAME", "TASKS", "WALL", "CPU", "MEMORY", "STATE")
    yield ""
    yield from table([headings, *(_cells(steps[index]) for index in sorted(chosen))], "<<>>>><")
    if len(steps) > _MOST_STEPS:
        yield f"And {words.count(len(steps) - _MOST_STEPS, 'more step')}; --json lists all."
    if any(step.is_padbpy for step in steps):
        yield "Steps named padbpy are looks at the job while it ran. Its totals leave them out."


def _went_wrong(step: Step) -> bool:
    return step.state != "COMPLETED" and not step.is_padbpy


def _cells(step: Step) -> tuple[str, ...]:
    wall, cpu, peak = step.elapsed_seconds, step.cpu_seconds, step.peak_memory_bytes
    return (
        step.id,
        (step.name or "?")[:20],
        f"{step.tasks:,}" if efficiency.is_figure(step.tasks) else "?",
        words.duration(wall or 0) if efficiency.is_figure(wall) else "?",
        words.cpu_time(cpu) if cpu and efficiency.is_figure(cpu) else "?",
        words.size(peak) if peak and efficiency.is_figure(peak) else "?",
        ", ".join([step.state or "?", *words.ending(step.exit_status or None, step.signal)]),
    )
