"""What matters in a finished job's figures, and what to ask for next time."""

from __future__ import annotations

import math
from collections.abc import Iterator

from padbpy import efficiency
from padbpy.features.usage.running_advice import Advice
from padbpy.features.usage.schedulers import Dialect, Needs, dialect, is_launched
from padbpy.model.accounting import Account
from padbpy.text import words

_SHORTEST_SECONDS = 3  # wall time is kept in whole seconds
_USUAL_SAMPLE_SECONDS = 30  # Slurm's default
_IDLE, _NEAR, _WASTED = 0.7, 0.9, 0.5
_MEMORY_MARGIN, _TIME_MARGIN = 1.25, 1.5
_SMALL_BYTES = 200 << 20
_LEAST_SPARE_SECONDS = 1800


def advise(account: Account, rmgr: str) -> list[Advice]:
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
    share, cpus, elapsed = (
        efficiency.cpu_efficiency(account),
        account.cpus,
        account.elapsed_seconds or 0,
    )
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
