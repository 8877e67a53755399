"""Checking the command's launches, and acting on a hang."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import sys
import threading
import time
from collections.abc import Iterable
from typing import NamedTuple

import psutil

from padbpy.cli.output import OutputGate, for_output_files, say, warn
from padbpy.cli.run import launchers
from padbpy.cli.run.clock import HangClock, period, relaxed
from padbpy.cli.run.launchers import Launchers, Sighted, Suspended
from padbpy.cli.run.output import Output
from padbpy.cli.watch import rest
from padbpy.collect.rounds import Parts
from padbpy.errors import PadbError
from padbpy.features import hang
from padbpy.features.request import Request
from padbpy.model.diagnosis import Diagnosis
from padbpy.model.snapshot import Snapshot
from padbpy.protocol.progress import RankCounters
from padbpy.report import document, full
from padbpy.store import files
from padbpy.text import terminal, words
from padbpy.verdict.rules import diagnose

_BEAT_SECONDS = 1
_STALL_SECONDS = 4


class Pulse:
    def __init__(self, life: int) -> None:
        """The process exits when the pipe `life` closes."""
        self._stalled = False
        self._last = _now()
        signal.signal(signal.SIGCONT, self._continued)
        threading.Thread(target=self._beat, args=(life,), daemon=True).start()

    def stalled(self) -> bool:
        """Whether the job was suspended, or the clock jumped, since this was last asked."""
        stalled, self._stalled = self._stalled, False
        return stalled or _now() - self._last > _STALL_SECONDS

    def _continued(self, *_: object) -> None:
        self._stalled = True

    def _beat(self, life: int) -> None:
        poller = select.poll()
        poller.register(life)
        while not poller.poll(1000 * _BEAT_SECONDS):
            if _now() - self._last > _STALL_SECONDS:
                self._stalled = True
            self._last = _now()
        os._exit(0)


def _now() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)  # which runs on while the machine sleeps


class _Seen(NamedTuple):
    sighted: Sighted
    diagnosis: Diagnosis
    clock: HangClock


class Monitor:
    def __init__(self, command: int, request: Request, life: int, news: int) -> None:
        self._command = psutil.Process(command)
        self._request, self._settings = request, request.settings
        self._news = news
        self._pulse = Pulse(life)
        self._output = Output(self._command)
        self._clocks: dict[object, HangClock] = {}
        self._warned = False
        self._troubled = False
        self._well = False  # at the latest check

    def run(self) -> None:
        """Returns only once it has ended the command."""
        settings, start = self._settings, time.monotonic()
        seconds = shortest = period(settings.interval, settings.hang_timeout)
        for path in self._request.output_files:
            try:
                files.rehearse(path)
            except PadbError as error:
                warn(f"{error.message}, so a hang would only be printed")
        rest(seconds, lambda: None)
        self._launchers = Launchers(self._command, settings)
        while not (doomed := self._check()):
            if not self._launchers.any_seen and time.monotonic() - start > settings.hang_timeout:
                self._warn("the command has started no MPI ranks so far, so none are watched")
            longer = relaxed(seconds, settings.interval, settings.hang_timeout)
            seconds = longer if self._well else shortest
            rest(seconds, self._launchers.keep_alive)
        os.write(self._news, b"!")
        if left := launchers.end(self._command, doomed):
            hosts = words.hosts(list(dict.fromkeys(rank.host for rank in left)))
            warn(f"{words.ranks([rank.rank for rank in left])} on {hosts} could not be seen to end")
        self._launchers.close()

    def _check(self) -> list[Sighted]:
        """The launches to end, if it has come to that."""
        self._well = False
        try:
            seen = self._look(hang.FOR_VERDICT)
            if any(one.clock.report_due for one in seen) or _all_due(seen):
                # This fuller look must bear the others out.
                seen = self._look(for_output_files(hang.FOR_REPORT, self._request))
                self._report(seen)
                return [one.sighted for one in seen] if _all_due(seen) else []
            self._note_trouble(_blindness(seen))
            return []
        except Suspended:
            pass
        except PadbError as error:
            self._note_trouble(error.message)
        except Exception as error:
            self._warn(f"a check for hangs failed: {type(error).__name__}: {error}")
        for clock in self._clocks.values():
            clock.interrupt()
        return []

    def _look(self, wants: Parts) -> list[_Seen]:
        if _stopped([psutil.Process(os.getppid()), self._command]):
            raise Suspended
        found = [self._examine(one) for one in self._launchers.look(wants)]
        if self._pulse.stalled() or any(_suspended(one.sighted) for one, _ in found):
            raise Suspended
        self._well = all(one.diagnosis.verdict in ("progressing", "slow") for one, _ in found)
        self._clocks = {_key(one.sighted): one.clock for one, _ in found}
        guarded = any(vitals is not None for _, vitals in found)
        launchers = {one.sighted.launcher for one, _ in found}
        outside = self._output.change(launchers) if guarded else None
        now = time.monotonic()
        for one, vitals in found:
            one.clock.record(one.diagnosis, now)
            if vitals is not None:
                one.clock.guard.record(vitals, outside, now)
        return [one for one, _ in found]

    def _examine(self, sighted: Sighted) -> tuple[_Seen, dict[int, RankCounters | None] | None]:
        """With the ranks' counters if it may come to ending them: a healthy job pays for none."""
        settings, snapshot = self._settings, sighted.snapshot
        fresh = HangClock(settings.hang_timeout, settings.hang_kill)
        clock = self._clocks.get(_key(sighted), fresh)
        diagnosis = diagnose(snapshot) if snapshot.launch else Diagnosis("unknown")
        vitals = _vitals(sighted) if clock.would_end(diagnosis) else None
        return _Seen(sighted, diagnosis, clock), vitals

    def _report(self, seen: list[_Seen]) -> None:
        due = [one for one in seen if one.clock.report_due]
        shown = self._keep([one.sighted.snapshot for one in due], several=len(seen) > 1)
        with contextlib.suppress(OSError):  # with nobody to read it, the hang is still a hang
            for snapshot, (_, _, clock) in zip(shown, due):
                clock.mark_reported()
                say(f"the job has been hung for {words.duration(int(clock.seconds))}")
                if self._request.json:
                    sys.stderr.writelines(document.chunks(snapshot))
                else:
                    lines = full.full_report(snapshot, self._settings, several=len(seen) > 1)
                    terminal.write(lines, sys.stderr)
            if _all_due(seen):
                say("ending the command and its ranks")
            elif due:
                say(f"leaving the command running, {self._why_not_ended(due[0])}")
        self._output.overlook_own()

    def _why_not_ended(self, seen: _Seen) -> str:
        _, diagnosis, clock = seen
        if self._settings.hang_kill == "never":
            return "as hang-kill is never"
        if clock.end_due:
            return "for the sake of its other launches"
        if diagnosis.active:
            return f"while {words.ranks(diagnosis.active)} may be at work"
        if not clock.would_end(diagnosis):
            return "as the wait may yet end; see hang-kill"
        return f"until it has been quiet for the whole hang-timeout: {clock.guard.objection}"

    def _keep(self, snapshots: list[Snapshot], *, several: bool) -> list[Snapshot]:
        gate = OutputGate(self._request, hang.FULL_REPORT.name)
        shown = gate.release_report(snapshots, several=several)
        for error in gate.try_writing():
            warn(error.message)
        return shown

    def _note_trouble(self, trouble: str | None) -> None:
        """A launch that is starting or ending can spoil one check, which is not worth a word."""
        if trouble and self._troubled:
            self._warn(f"a hang may go unnoticed: {trouble}")
        self._troubled = bool(trouble)

    def _warn(self, text: str) -> None:
        if not self._warned:
            warn(text)
        self._warned = True


def _key(sighted: Sighted) -> object:
    return sighted.launcher, sighted.snapshot.launch


def _vitals(sighted: Sighted) -> dict[int, RankCounters | None]:
    """For every rank that is not known to have gone."""
    snapshot = sighted.snapshot
    read = sighted.session.counters(snapshot.ranks)
    every = {*range((snapshot.launch and snapshot.launch.size) or 0), *snapshot.numbers()}
    gone = {rank for one in snapshot.missing if one.gone for rank in one.ranks or ()}
    return {rank: read.get(rank) for rank in sorted(every - gone)}


def _all_due(seen: list[_Seen]) -> bool:
    """Ending the command ends all its launches, so one that is healthy saves it."""
    return bool(seen) and all(one.clock.end_due for one in seen)


def _blindness(seen: list[_Seen]) -> str | None:
    unread = (m for one in seen for m in one.sighted.snapshot.missing if m.host and not m.gone)
    return next((f"on {missing.host}, {missing.reason}" for missing in unread), None)


def _suspended(sighted: Sighted) -> bool:
    """Some schedulers suspend a job by SIGSTOP, and mpirun passes Ctrl-Z on that way."""
    ranks = sighted.snapshot.ranks
    return _stopped([sighted.launcher]) or (bool(ranks) and all(r.state == "T" for r in ranks))


def _stopped(processes: Iterable[psutil.Process]) -> bool:
    with contextlib.suppress(psutil.Error):
        return any(process.status() == psutil.STATUS_STOPPED for process in processes)
    return False
