"""--usage of a finished job: its scheduler's account, and what to ask for next time."""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterator
from dataclasses import replace

from padbpy import efficiency
from padbpy.errors import PadbError
from padbpy.features.usage.running_advice import Advice
from padbpy.features.usage.schedulers import Dialect, Needs, dialect, is_launched
from padbpy.model.accounting import Account, Ending, Step
from padbpy.model.job import Missing, Note
from padbpy.model.snapshot import Snapshot
from padbpy.report import overview
from padbpy.rmgr import Job, ResourceManager
from padbpy.text import words
from padbpy.text.layout import table, wrap
from padbpy.text.terminal import Styled

_SHORTEST_SECONDS = 3  # wall time is kept in whole seconds
_USUAL_SAMPLE_SECONDS = 30  # Slurm's default
_IDLE, _NEAR, _WASTED = 0.7, 0.9, 0.5
_MEMORY_MARGIN, _TIME_MARGIN = 1.25, 1.5
_SMALL_BYTES = 200 << 20
_LEAST_SPARE_SECONDS = 1800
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
        advice = _advise(account, snapshot.job.rmgr)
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
    advice = _advise(account, snapshot.job.rmgr) if account else []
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


def _advise(account: Account, rmgr: str) -> list[Advice]:
    """Each rule also notes what the next run needs, and the last line asks for all of that."""
    if reasons := efficiency.doubts(account).values():
        said = " ".join(f"{words.sentence(why)}." for why in reasons)
        zero = 0 in (account.cpu_seconds, account.peak_memory_bytes)
        return [Advice("not_credible", said + (" The node may have gone down." if zero else ""))]
    if account.cpus == 0:
        return []
    needs, scheduler = Needs(), dialect(rmgr)
    found = [*_memory_advice(account, needs), *_time_advice(account, needs)]
    found += _cores_advice(account, needs, scheduler)
    # The components of a heterogeneous job each have a request of their own.
    if not account.components and (flags := " ".join(scheduler.submit_flags(account, needs))):
        found.append(Advice("better_request", f"For another run like this one, try: {flags}"))
    return found


def _memory_advice(account: Account, needs: Needs) -> Iterator[Advice]:
    limit, share = account.memory_limit_bytes, efficiency.memory_efficiency(account)
    killed = [s.id for s in account.steps if s.state == "OUT_OF_MEMORY" and not s.is_padbpy]
    if account.ending == "out_of_memory" or killed:
        who = "It was" if account.ending == "out_of_memory" else f"Step {killed[0]} was"
        text = f"{who} killed for lack of memory: it needed more than it could have."
        yield Advice("out_of_memory", text)
        needs.memory_bytes = 2 * limit if limit else None
    elif limit and share is not None:
        yield from _memory_against_limit(account, needs, limit, share)


def _memory_against_limit(
    account: Account, needs: Needs, limit: int, share: float
) -> Iterator[Advice]:
    nodes = account.nodes or 1
    fullest = share if account.components else max(share, _fullest_node(account) * nodes / limit)
    if fullest >= _NEAR:
        of = "the limit" if fullest == share else "one node's share of the limit"
        yield Advice("memory_near_limit", f"Memory reached {fullest:.0%} of {of}.")
        needs.memory_bytes = fullest * limit * _MEMORY_MARGIN
        return
    sampled = 2 * (account.sample_seconds or _USUAL_SAMPLE_SECONDS)
    if (account.elapsed_seconds or 0) < sampled:
        text = "It ran for so short a time that the samples of its memory may have missed the peak."
        yield Advice("short_job", text)
        return
    most = max(share * limit, (account.node_memory_bound_bytes or 0) * nodes)
    # A job that was cut short might have gone on to need more.
    if account.ending == "completed" and most < _WASTED * limit and limit > _SMALL_BYTES:
        spare = words.size(limit - share * limit)
        yield Advice("memory_unused", f"{spare} of its {words.size(limit)} of memory went unused.")
        if not _may_have_escaped(account):
            needs.memory_bytes = most * _MEMORY_MARGIN


def _fullest_node(account: Account) -> float:
    """What one node is known to have held."""
    sizes = [step.largest_task_bytes or 0 for step in account.steps if not step.is_padbpy]
    return max(filter(efficiency.is_figure, sizes), default=0)


def _time_advice(account: Account, needs: Needs) -> Iterator[Advice]:
    elapsed, limit = account.elapsed_seconds, account.time_limit_seconds
    if account.ending == "out_of_time":
        of = f" of {words.duration(limit)}" if limit else ""
        text = f"It was killed at its time limit{of}: it needs longer, or it had hung."
        yield Advice("out_of_time", text)
        needs.seconds = 2 * limit if limit else None
    elif elapsed is None or not limit:
        return
    elif elapsed >= _NEAR * limit:
        yield Advice("time_near_limit", f"It took {elapsed / limit:.0%} of its time limit.")
        needs.seconds = elapsed * _TIME_MARGIN
    elif account.ending == "completed" and elapsed and limit - 3 * elapsed > _LEAST_SPARE_SECONDS:
        took = f"It took {words.duration(elapsed)} of the {words.duration(limit)} allowed"
        yield Advice("time_unused", f"{took}; a job with a shorter limit can start sooner.")
        needs.seconds = elapsed * _TIME_MARGIN


def _cores_advice(account: Account, needs: Needs, scheduler: Dialect) -> Iterator[Advice]:
    share = efficiency.cpu_efficiency(account)
    cpus, elapsed = account.cpus, account.elapsed_seconds or 0
    if share is None or not cpus or elapsed < _SHORTEST_SECONDS:
        return
    busy = share * cpus
    if efficiency.exceeds_cores(account.cpu_seconds, elapsed, cpus):
        text = f"On average {busy:,.1f} cores were busy, but it was given {cpus:,}"
        yield Advice("cores_exceeded", f"{text}: it ran on others too, or the record is wrong.")
    at_most = busy * elapsed / (elapsed - 1)
    if at_most >= (_IDLE if cpus > 1 else _WASTED) * cpus:
        return
    if cpus == 1:
        text = f"Its core was idle {1 - share:.0%} of the time: it slept, or waited for something."
    else:
        text = f"Cores were idle: on average {busy:,.1f} of {cpus:,} were busy."
    asked = account.requested_cpus or cpus
    if asked < cpus and at_most >= _IDLE * asked:
        text += f" It asked for {asked:,}, and was given whole cores or nodes."
    elif _may_have_escaped(account):
        text += " Either only its first node worked, or the scheduler did not start, and so did"
        text += " not count, the processes on the others."
    elif account.ending == "completed":
        needs.cpus = max(1, math.ceil(busy * 1.1 - 0.2))
    elif scheduler.killed_step_caveat and any(s.signal and not s.is_padbpy for s in account.steps):
        text += f" {scheduler.killed_step_caveat}"
    yield Advice("idle_cores", text)


def _may_have_escaped(account: Account) -> bool:
    """Whether the job may have reached its other nodes by ssh, where nothing is measured."""
    nodes = account.nodes or 1
    if nodes == 1:
        return False
    if account.steps:
        return not any(map(is_launched, account.steps))
    return (efficiency.cpu_efficiency(account) or 0) * nodes <= 1.05
