"""Whose jobs this user may read, settled before agents are sent to all their nodes."""

from __future__ import annotations

import contextlib
import subprocess
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from padbpy.collect.discover import owner_uid
from padbpy.errors import PadbError
from padbpy.features.sweep.listing import Target
from padbpy.features.sweep.look import seconds_for
from padbpy.features.sweep.workers import Task, side_by_side
from padbpy.launch import bootstrap
from padbpy.launch.fleet import Fleet
from padbpy.launch.identity import Wrapper, wrapper_for
from padbpy.launch.link import last_words
from padbpy.managers import own_name
from padbpy.model.job import Missing
from padbpy.rmgr import Settings
from padbpy.text import words

# sudo reports each refusal to root, so a wrapper that refuses this many is not asked again.
_FIRST_TRIES = 4
_MOST_NAMED = 4
_NOT_YOURS = (
    "only a job's owner or root may attach to it",
    "sweep as root; for support staff, a site can set a group-wrapper with {user}, such as "
    "sudo -n -u {user} -g {group} {command}",
)
_ASK_THE_SITE = (
    "ask an administrator to let you run group-wrapper as those users; -u USER tries it for one"
)


def split(targets: Sequence[Target], settings: Settings) -> tuple[list[Target], list[Missing]]:
    """The jobs that may be read, and why the rest may not."""
    allowed, foreign, wrapped = [], [], defaultdict(list)
    me = own_name()
    for target in targets:
        wrapper = wrapper_for(target.job, target.job.group, settings)
        if target.job.state != "running":
            allowed.append(target)
        elif not _may_attach(target):
            foreign.append(target)
        elif wrapper and wrapper.user != me:
            wrapped[wrapper].append(target)
        else:
            allowed.append(target)
    missing = [_left_out(foreign, *_NOT_YOURS)] if foreign else []
    refused = _refusals(wrapped, settings)
    allowed += [t for wrapper, own in wrapped.items() if wrapper not in refused for t in own]
    if refused:
        why = f"group-wrapper does not let {me} act as the owner ({next(iter(refused.values()))})"
        missing.append(_left_out([t for w in refused for t in wrapped[w]], why, _ASK_THE_SITE))
    return allowed, missing


def _may_attach(target: Target) -> bool:
    with contextlib.suppress(PadbError):
        return owner_uid(target.job, target.settings) is not None
    return False


def _refusals(wrapped: dict[Wrapper, list[Target]], settings: Settings) -> dict[Wrapper, str]:
    """Each is tried on this host. A site may allow it only on its nodes, so one is asked too."""
    first, rest = list(wrapped)[:_FIRST_TRIES], list(wrapped)[_FIRST_TRIES:]
    refused = _refused_here(first, settings)
    if len(refused) < len(first):
        refused.update(_refused_here(rest, settings))
        rest = []
    if not refused:
        return {}
    wrapper, why = next(iter(refused.items()))
    target = wrapped[wrapper][0]
    task = Task(target.job.id, partial(_refused_on_a_node, target), seconds_for(target))
    (there,) = side_by_side([task], settings)
    if not there:
        return {}
    refused[wrapper] = there if isinstance(there, str) else why
    return {**refused, **dict.fromkeys(rest, why)}


def _refused_here(wrappers: list[Wrapper], settings: Settings) -> dict[Wrapper, str]:
    tasks = [Task(w.user, partial(_try, w), settings.connect_timeout) for w in wrappers]
    answers = zip(wrappers, side_by_side(tasks, settings))
    return {w: why if isinstance(why, str) else why.reason for w, why in answers if why}


def _try(wrapper: Wrapper, _: object) -> str:
    """Why it fails, or nothing. With no terminal, it cannot ask for a password."""
    argv = wrapper.around(bootstrap.marked(["true"]))
    try:
        done = subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, start_new_session=True
        )
    except OSError as error:
        return f"cannot run {argv[0]}: {error.strerror}"
    if not done.returncode:
        return ""
    return last_words(done.stderr.splitlines()) or f"it exited with status {done.returncode}"


def _refused_on_a_node(target: Target, _: object) -> str:
    with contextlib.closing(Fleet(target.job, target.manager, target.settings)) as fleet:
        fleet.add(target.job.hosts[:1])
    return "".join(f"on {host}: {why}" for host, why in fleet.failures.items())


def _left_out(targets: Sequence[Target], why: str, remedy: str) -> Missing:
    owners = sorted({target.job.owner or "" for target in targets})
    whose = ", ".join(owners[:_MOST_NAMED])
    if owners[_MOST_NAMED:]:
        whose += f" and {words.count(len(owners) - _MOST_NAMED, 'other')}"
    which = words.count(len(targets), "running job") if targets[1:] else f"job {targets[0].job.id}"
    return Missing(None, None, f"{which} of {whose} cannot be read: {why}", remedy)
