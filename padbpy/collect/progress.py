"""The two rounds that show what moves. They are kept apart so that none is held in the first."""

from __future__ import annotations

from typing import NamedTuple

from padbpy.config import Settings
from padbpy.launch.fleet import Fleet
from padbpy.model.activity import Progress
from padbpy.model.protocol import Activities, Observe, Observed, Revisit
from padbpy.model.snapshot import Note


class Watched(NamedTuple):
    progress: Progress | None
    answers: dict[str, Activities]  # by host
    notes: tuple[Note, ...]


UNWATCHED = Watched(None, {}, ())


def watch(fleet: Fleet, settings: Settings) -> Watched:
    before = set(fleet.failures)
    window = settings.progress_window
    fleet.ask(Observe(window), Observed, window + settings.timeout)
    answers = fleet.ask(Revisit(), Activities)
    ages = [one.output_age for one in answers.values() if one.output_age is not None]
    progress = Progress(
        window,
        min(ages, default=None),
        next((one.exception for one in answers.values() if one.exception), None),
        {host: one.oom_kills for host, one in answers.items() if one.oom_kills} or None,
    )
    return Watched(progress, answers, tuple(lost_since(fleet, before, "progress is unknown")))


def lost_since(fleet: Fleet, before: set[str], cost: str) -> list[Note]:
    return [
        Note(f"{cost}: {reason}", hosts=(host,))
        for host, reason in fleet.failures.items()
        if host not in before
    ]
