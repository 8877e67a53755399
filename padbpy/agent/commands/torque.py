"""The session of a job's script, from the task files that Torque's MOM keeps for root."""

from __future__ import annotations

import contextlib
import os
import re
import struct
from collections.abc import Iterable

# A record's size, and where it has the session id. The second is with --enable-maxint-jobids.
_LAYOUTS = ((1136, 1064), (1140, 1068))
_SCRIPT_TASK = 1


def session_of(job_id: str, homes: Iterable[str]) -> int | None:
    """`job_id` is a regular expression. A file's name may be cut short, so its contents decide."""
    for home in homes:
        folder = os.path.join(home, "mom_priv", "jobs")
        with contextlib.suppress(OSError):
            for entry in list(os.scandir(folder)):
                # PBS Pro's is a folder.
                wanted = entry.name.endswith(".TK") and entry.is_file()
                if wanted and (session := _read(entry.path, job_id)):
                    return session
    return None


def _read(path: str, job_id: str) -> int | None:
    with contextlib.suppress(OSError, struct.error), open(path, "rb") as file:
        data = file.read(4096)
        for size, place in _LAYOUTS:
            record = data[size * _SCRIPT_TASK :]
            if re.fullmatch(job_id, record.partition(b"\0")[0].decode("latin-1")):
                (session,) = struct.unpack_from("=i", record, place)
                return int(session) if session > 1 else None
    return None
