"""--node-map: asking the scheduler, and giving each job its letter."""

from __future__ import annotations

import pwd
import re
from collections import Counter, defaultdict
from dataclasses import replace
from datetime import datetime
from string import ascii_lowercase, ascii_uppercase
from weakref import WeakKeyDictionary

from padbpy.errors import PadbError, SchedulerError, UsageError
from padbpy.features.request import Request
from padbpy.managers import Managers, own_name
from padbpy.model.cluster import Cluster, Node
from padbpy.rmgr import ResourceManager

# For --watch: the manager that answered last, with all that it has cached, and the letters given.
_LAST: WeakKeyDictionary[Managers, tuple[ResourceManager, dict[str, str]]] = WeakKeyDictionary()
_NUMBERS = re.compile(r"([0-9]{1,18})")


def ask(managers: Managers, request: Request) -> Cluster:
    last = _LAST.get(managers)
    asked = [last[0]] if last else managers.in_use()
    errors = []
    for manager in asked:
        try:
            found = manager.cluster()
        except SchedulerError as error:
            errors.append(error)
            continue
        if found is not None:
            if request.user and not last:
                _require_user(request.user, found)
            cluster = arranged(found, request.user or own_name(), last[1] if last else {})
            letters = {job.family: job.letter for job in cluster.jobs or () if job.letter}
            _LAST[managers] = manager, letters
            return replace(cluster, time=datetime.now().astimezone().isoformat(timespec="seconds"))
    if errors:
        raise errors[0]
    names = [m.name for m in asked if request.settings.rmgr or m.order <= ResourceManager.order]
    raise PadbError(
        f"padbpy cannot list the nodes under {names[0]}" if names else "no scheduler was detected",
        remedy="--node-map needs Slurm or PBS: put its commands on PATH, or set -Ormgr=",
    )


def _require_user(user: str, cluster: Cluster) -> None:
    """A PBS server may have users that this host lacks."""
    try:
        pwd.getpwnam(user)
    except (KeyError, ValueError):
        if all(job.owner != user for job in cluster.jobs or ()):
            raise UsageError(
                f"there is no user {user!r} on this host, and no job on the map is theirs",
                remedy="give -u one login name",
            ) from None


def arranged(cluster: Cluster, user: str, before: dict[str, str]) -> Cluster:
    """Sorted, counted and lettered. `before` has the last refresh's letters, by family."""
    states: dict[str, Counter[str]] = defaultdict(Counter)
    for (names, state), count in Counter((n.partitions, n.state) for n in cluster.nodes).items():
        for name in names or ():
            states[name][state] += count
    letters = _letters(cluster, user, before)
    return replace(
        cluster,
        user=user,
        nodes=tuple(sorted(cluster.nodes, key=_by_name)),
        jobs=cluster.jobs and tuple(replace(j, letter=letters.get(j.family)) for j in cluster.jobs),
        partitions=cluster.partitions
        and tuple(replace(p, node_states=dict(states[p.name])) for p in cluster.partitions),
    )


def _by_name(node: Node) -> tuple[list[str], list[int]]:
    pieces = _NUMBERS.split(node.name)
    return pieces[::2], [int(piece) for piece in pieces[1::2]]


def _letters(cluster: Cluster, user: str, before: dict[str, str]) -> dict[str, str]:
    """Capitals for the user's jobs and small letters for the rest, to those with most nodes."""
    family = {job.id: job.family for job in cluster.jobs or ()}
    own = {job.family for job in cluster.jobs or () if job.owner == user}
    weight = dict.fromkeys(family.values(), 0.0)
    for node in cluster.nodes:
        here = {family[job] for job in node.jobs or () if job in family}
        for name in here:
            weight[name] += 1 if len(here) == 1 else 0.01  # a shared cell shows no letter
    # Only a job of more than twice the size takes a letter away.
    order = sorted(weight, key=lambda n: (-weight[n] * (2 if n in before else 1), n not in before))
    letters, in_use = {}, set(before.values())
    for alphabet, wanted in ((ascii_uppercase, True), (ascii_lowercase, False)):
        chosen = [name for name in order if (name in own) == wanted][: len(alphabet)]
        held = {name: before[name] for name in chosen if before.get(name, "-") in alphabet}
        # A letter that has just come free is used last, or the new job would pass for the old.
        free = sorted(set(alphabet) - set(held.values()), key=lambda c: (c in in_use, c))
        letters.update({**held, **dict(zip((name for name in chosen if name not in held), free))})
    return letters
