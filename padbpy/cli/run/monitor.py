"""Checking the command's launches, and acting on a hang."""

from __future__ import annotations

import contextlib
import logging
import os
import select
import signal
import sys
import threading
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Callable, NamedTuple, TextIO

import psutil

from padbpy.cli.output import OutputGate, for_output_files, say, warn
from padbpy.cli.run import hang_command, launchers, news
from padbpy.cli.run.clock import HangClock, period, relaxed
from padbpy.cli.run.launchers import Launchers, RunningLaunch, Suspended
from padbpy.cli.run.outside import Change, Outside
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

_LEAVING = "leaving the command running"
_AGE_ERROR_SECONDS = 2  # a wait's age is a lower bound, in whole seconds
_BEAT_SECONDS = 1
_STALL_SECONDS = 4


class _Heartbeat:
    """A thread that notices when the monitor has not been allowed to run."""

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


class _Diagnosed(NamedTuple):
    running: RunningLaunch
    diagnosis: Diagnosis
    clock: HangClock


class _Report(NamedTuple):
    snapshot: Snapshot  # fit to be shown
    write: Callable[[TextIO], None]


class Monitor:
    """Runs in a child of the supervisor. `environ` is the command's."""

    def __init__(
        self, command: int, request: Request, environ: Mapping[bytes, bytes], life: int, told: int
    ) -> None:
        self._command, self._environ = psutil.Process(command), environ
        # A wait on the outside world that lasts for the whole hang-timeout has stalled.
        stall = min(request.settings.stall_timeout, request.settings.hang_timeout)
        self._request, self._settings = request, replace(request.settings, stall_timeout=stall)
        self._tell = partial(os.write, told)  # the supervisor
        self._heartbeat = _Heartbeat(life)
        self._outside = Outside(self._command)
        self._clocks: dict[object, HangClock] = {}
        self._warned = False
        self._troubled = False
        self._healthy = False  # at the latest check
        self._has_hung = False

    def run(self) -> None:
        """Returns only once it has ended the command."""
        settings, start = self._settings, time.monotonic()
        seconds = shortest = period(settings.interval, settings.hang_timeout)
        for path in self._request.output_files:
            try:
                files.rehearse(path)
            except PadbError as error:
                warn(f"{error.message}, so a hang would only be printed")
        if settings.hang_command:
            hang_command.rehearse(settings.hang_command)
        rest(seconds, lambda: None)
        self._launchers = Launchers(self._command, settings)
        while not (doomed := self._check()):
            late = not self._launchers.any_seen and time.monotonic() - start > settings.hang_timeout
            if late and not self._launchers.may_yet_start():
                self._warn("the command has started no ranks so far, so none are watched")
            longer = relaxed(seconds, settings.interval, settings.hang_timeout)
            seconds = longer if self._healthy else shortest
            rest(seconds, self._launchers.keep_alive)
        self._tell(news.ENDING)
        if left := launchers.end(self._command, doomed):
            hosts = words.hosts(list(dict.fromkeys(rank.host for rank in left)))
            warn(f"{words.ranks([rank.rank for rank in left])} on {hosts} could not be seen to end")
        self._launchers.close()

    def _check(self) -> list[RunningLaunch]:
        """The launches to end, if it has come to that."""
        self._healthy = False
        try:
            seen = self._look(hang.FOR_VERDICT)
            if any(launch.clock.report_due for launch in seen) or _all_due(seen):
                # This fuller look must bear the others out.
                return self._act(self._look(for_output_files(hang.FOR_REPORT, self._request)))
            self._note_trouble(_why_unread(seen))
            return []
        except Suspended:
            pass
        except PadbError as error:
            self._note_trouble(error.message)
        except Exception as error:
            logging.getLogger(__name__).debug("checking for a hang", exc_info=True)
            self._warn(f"a check for hangs failed: {type(error).__name__}: {error}")
        for clock in self._clocks.values():
            clock.interrupt()
        return []

    def _look(self, parts: Parts) -> list[_Diagnosed]:
        if _stopped([psutil.Process(os.getppid()), self._command]):
            raise Suspended
        began = time.monotonic()
        found = [self._examine(running, began) for running in self._launchers.look(parts)]
        if self._heartbeat.stalled() or any(_suspended(launch.running) for launch, _ in found):
            raise Suspended
        self._healthy = all(
            launch.diagnosis.verdict in ("progressing", "slow") for launch, _ in found
        )
        self._clocks = {_key(launch.running): launch.clock for launch, _ in found}
        matters = any(
            counters is not None or launch.clock.slow.is_new(launch.diagnosis)
            for launch, counters in found
        )
        outside = self._outside.change(one.running for one, _ in found) if matters else Change()
        now = time.monotonic()
        for (running, diagnosis, clock), counters in found:
            age = running.snapshot.progress.output_age if running.snapshot.progress else None
            clock.record(diagnosis, now)
            clock.slow.record(diagnosis, now, output=outside.output, output_age=age)
            if counters is not None:
                clock.guard.record(counters, outside.life, now)
        return [launch for launch, _ in found]

    def _examine(
        self, running: RunningLaunch, began: float
    ) -> tuple[_Diagnosed, dict[int, RankCounters | None] | None]:
        """With the ranks' counters if it may come to ending them: a healthy job pays for none."""
        settings, snapshot = self._settings, running.snapshot
        fresh = HangClock(settings.hang_timeout, settings.hang_kill)
        clock = self._clocks.get(_key(running), fresh)
        if clock.is_disturbed(began) and snapshot.progress:
            # Its waits had lasted before hang-command woke it, and are not timed afresh.
            snapshot = replace(snapshot, progress=replace(snapshot.progress, stall_timeout=0))
            running = running._replace(snapshot=snapshot)
            if any(rank.state == "t" for rank in snapshot.table.examples):  # from the background
                self._disturb(clock)
        diagnosis = diagnose(snapshot) if snapshot.launch else Diagnosis("unknown")
        counters = _counters(running) if clock.would_end(diagnosis) else None
        return _Diagnosed(running, diagnosis, clock), counters

    def _disturb(self, clock: HangClock) -> None:
        settings = self._settings
        unseen = period(settings.interval, settings.hang_timeout) + _AGE_ERROR_SECONDS
        clock.disturb(time.monotonic() + unseen + settings.stall_timeout)

    def _act(self, seen: list[_Diagnosed]) -> list[RunningLaunch]:
        """Report what is due. Returns the launches to end."""
        ending, command = _all_due(seen), self._settings.hang_command.strip()
        # A command that was told that the job is left running must hear that it no longer is.
        due = [
            launch
            for launch in seen
            if launch.clock.report_due
            or (command and ending and not launch.clock.reported_as_ending)
        ]
        why = self._why_not_ended(due[0]) if due else None
        reports = self._report(due, ending=ending, several=len(seen) > 1)
        if command and due:
            self._run_command(reports, ending=ending)
            for launch in seen:
                self._disturb(launch.clock)
            if ending:
                seen, why = self._look_again()
                ending = _all_due(seen)
        if ending or why:
            say("ending the command and its ranks" if ending else f"{_LEAVING}, {why}")
        self._outside.overlook_own()
        return [launch.running for launch in seen] if ending else []

    def _report(self, due: list[_Diagnosed], *, ending: bool, several: bool) -> list[_Report]:
        gate = OutputGate(self._request, hang.FULL_REPORT.name)
        shown = gate.release_report([launch.running.snapshot for launch in due], several=several)
        hung = any(launch.diagnosis.verdict == "hung" for launch in due)
        # The files of a hang are worth more than those of a later slow spell.
        for error in gate.try_writing() if hung or not self._has_hung else ():
            warn(error.message)
        self._has_hung |= hung
        reports = []
        for snapshot, (_, diagnosis, clock) in zip(shown, due):
            reports.append(_Report(snapshot, partial(self._write, snapshot, several)))
            lasted = f"{diagnosis.verdict} for {words.duration(int(clock.seconds))}"
            clock.mark_reported(ending=ending)
            say(f"the job has been {lasted}{', with no output' * (diagnosis.verdict == 'slow')}")
            reports[-1].write(sys.stderr)
        return reports

    def _write(self, snapshot: Snapshot, several: bool, stream: TextIO) -> None:
        if self._request.json:
            stream.writelines(document.chunks(snapshot))
        else:
            terminal.write(full.full_report(snapshot, self._settings, several=several), stream)

    def _run_command(self, reports: list[_Report], *, ending: bool) -> None:
        self._tell(news.IN_HANG_COMMAND)
        for snapshot, write in reports:
            say("running hang-command")
            told = hang_command.variables(snapshot, diagnose(snapshot), ending=ending)
            hang_command.run(self._settings, self._environ, told, write, self._launchers.keep_alive)
        self._tell(news.AFTER_HANG_COMMAND)
        self._outside.overlook_own()

    def _look_again(self) -> tuple[list[_Diagnosed], str | None]:
        """After hang-command, with the reason if the job is no longer to be ended.

        The first look covers the time that it took, and the second is free of its doings.
        """
        for _ in range(2):
            try:
                seen = self._look(hang.FOR_VERDICT)
            except Exception:
                say(f"{_LEAVING}, as it could not be seen to be still hung")
                raise
            if not seen or not all(launch.clock.has_lasted for launch in seen):
                return seen, "as it has changed since the report"
        return seen, next((self._why_not_ended(one) for one in seen if not one.clock.end_due), None)

    def _why_not_ended(self, seen: _Diagnosed) -> str:
        _, diagnosis, clock = seen
        if diagnosis.verdict == "slow":
            return "as it is not hung"
        if self._settings.hang_kill == "never":
            return "as hang-kill is never"
        if clock.end_due:
            return "for the sake of its other launches"
        if diagnosis.active:
            return f"while {words.ranks(diagnosis.active)} may be at work"
        if diagnosis.on_gpu:
            return "as no verdict that rests on NCCL ends a job"
        if not clock.would_end(diagnosis):
            return "as the wait may yet end; see hang-kill"
        return f"until it has been quiet for the whole hang-timeout: {clock.guard.objection}"

    def _note_trouble(self, trouble: str | None) -> None:
        """A launch that is starting or ending can spoil one check, which is not worth a word."""
        if trouble and self._troubled:
            self._warn(f"a hang may go unnoticed: {trouble}")
        self._troubled = bool(trouble)

    def _warn(self, text: str) -> None:
        if not self._warned:
            warn(text)
        self._warned = True


def _key(running: RunningLaunch) -> object:
    return running.launcher, running.snapshot.launch


def _counters(running: RunningLaunch) -> dict[int, RankCounters | None]:
    """For every rank that is not known to have gone."""
    snapshot = running.snapshot
    read = running.session.counters(snapshot.ranks)
    every = {*range((snapshot.launch and snapshot.launch.size) or 0), *snapshot.numbers()}
    gone = {rank for missing in snapshot.missing if missing.gone for rank in missing.ranks or ()}
    return {rank: read.get(rank) for rank in sorted(every - gone)}


def _all_due(seen: list[_Diagnosed]) -> bool:
    """Ending the command ends all its launches, so one that is healthy saves it."""
    return bool(seen) and all(launch.clock.end_due for launch in seen)


def _why_unread(seen: list[_Diagnosed]) -> str | None:
    gaps = (missing for launch in seen for missing in launch.running.snapshot.missing)
    return next((f"on {gap.host}, {gap.reason}" for gap in gaps if gap.host and not gap.gone), None)


def _suspended(running: RunningLaunch) -> bool:
    """Some schedulers suspend a job by SIGSTOP or the freezer, and mpirun passes Ctrl-Z on."""
    ranks = running.snapshot.ranks
    halted = (r.state == "T" or (r.activity and r.activity.doing == "stopped") for r in ranks)
    return _stopped([running.launcher]) or (bool(ranks) and all(halted))


def _stopped(processes: Iterable[psutil.Process]) -> bool:
    with contextlib.suppress(psutil.Error):
        return any(process.status() == psutil.STATUS_STOPPED for process in processes)
    return False
