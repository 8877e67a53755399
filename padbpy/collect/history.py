"""--trace: asking a scheduler or its logs for a job's history."""

from __future__ import annotations

import ipaddress
import socket
import threading
from contextlib import suppress
from dataclasses import replace

from padbpy.analysis.credibility import implausible
from padbpy.collect.request import Managers, Request
from padbpy.errors import PadbError, UnknownJob, UsageError
from padbpy.model.history import History
from padbpy.model.snapshot import Note
from padbpy.rmgr import ResourceManager


def ask(managers: Managers, request: Request) -> History:
    history = _find(managers, request)
    used = history.resources
    doubts = implausible(
        elapsed_seconds=used.elapsed_seconds,
        cpu_seconds=used.cpu_seconds,
        memory_bytes=used.peak_memory_bytes,
        cpus=used.cpus,
        nodes=len(history.job.hosts or ()),
        memory_limit_bytes=used.memory_limit_bytes,
    )
    history = replace(history, not_credible=doubts)
    return _resolved(history, request.settings.connect_timeout) if request.resolve else history


def _find(managers: Managers, request: Request) -> History:
    errors: list[PadbError] = []
    for manager in _likely(managers, request):
        try:
            if history := manager.history(request.job_id or ""):
                return history
        except UsageError:
            raise
        except PadbError as error:
            errors.append(error)
    if errors:
        raise next((error for error in errors if not isinstance(error, UnknownJob)), errors[0])
    raise PadbError(
        f"padbpy cannot ask {request.settings.rmgr} for a job's history",
        remedy="--trace needs Slurm's accounting, or PBS's logs with -Ormgr=pbs",
    )


def _likely(managers: Managers, request: Request) -> list[ResourceManager]:
    """PBS's logs can be read where none of its commands is installed."""
    settings = request.settings
    if settings.rmgr:
        return list(managers.in_use())
    if settings.pbs_log_dir or settings.gatekeeper_log or "://" in (request.job_id or ""):
        return [managers.load("pbs")]
    able = [one for one in managers.in_use() if type(one).history is not ResourceManager.history]
    return able or [managers.load("pbs")]


def _resolved(history: History, seconds: float) -> History:
    if not history.grid or not history.grid.address:
        return history
    address, names = history.grid.address, []

    def look_up() -> None:
        with suppress(OSError, ValueError):
            names.append(socket.gethostbyaddr(str(ipaddress.ip_address(address)))[0])

    # The resolver has no time limit of its own.
    thread = threading.Thread(target=look_up, daemon=True)
    thread.start()
    thread.join(seconds)
    if names:
        return replace(history, grid=replace(history.grid, address_name=names[0]))
    late = f" within {seconds:g} s" if thread.is_alive() else ""
    return replace(history, notes=(*history.notes, Note(f"no name was found for {address}{late}")))
