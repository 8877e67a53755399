"""Errors that reach the user as a message and a remedy, never as a traceback."""

from __future__ import annotations


class PadbError(Exception):
    """Something went wrong, and `remedy` says what to do about it."""

    exit_status = 1

    def __init__(self, message: str, *, remedy: str) -> None:
        super().__init__(message)
        self.message = message
        self.remedy = remedy


class UsageError(PadbError):
    """A flag, setting, job id or hostlist is malformed."""

    exit_status = 2


class UnknownJob(PadbError):
    """The resource manager knows no such job."""


class SchedulerError(PadbError):
    """A scheduler's command is missing, failed, timed out or printed something unreadable."""


class BadSnapshot(PadbError):
    """A file is not a snapshot, or is damaged, too new or past a limit."""


class NoRanks(PadbError):
    """The job has no ranks running at this moment."""
