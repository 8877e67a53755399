"""Fair share from sshare, and a waiting job's priority from sprio."""

from __future__ import annotations

import re
import time
from typing import NamedTuple

from padbpy.errors import SchedulerError
from padbpy.model.details import Algorithm, FairShare, Priority
from padbpy.model.job import Note
from padbpy.rmgr import Settings

from .client import Client, Config
from .records import seconds

_COLUMNS = "Account,User,Partition,NormShares,EffectvUsage,FairShare,LevelFS"
_PARTS = {"FAIRSHARE": "fair_share", "JOBSIZE": "job_size", "ASSOC": "association"}
# Slurm works the figures out only every PriorityCalcPeriod, a minute at the least.
_FRESH_SECONDS = 60


class Shares(NamedTuple):
    found: tuple[FairShare, ...] | None
    notes: tuple[Note, ...] = ()


# Under --watch each refresh has a new manager, but the same settings.
_cache: dict[str, tuple[Settings, float, Shares]] = {}


def shares(client: Client, user: str) -> Shares:
    """The user's fair share in each account, or a note on why there is none."""
    cached = _cache.get(user)
    if cached and cached[0] is client.settings and time.monotonic() - cached[1] < _FRESH_SECONDS:
        return cached[2]
    try:
        found = _shares(client, user)
    except SchedulerError as error:
        found = _none(error.message)
    _cache[user] = client.settings, time.monotonic(), found
    return found


def priority(client: Client, raw_id: str, value: int, partition: str | None) -> Priority:
    if value == 0:
        return Priority(0)
    # A version that lacks a column leaves it out, heading and all.
    sprio = client.try_ask("sprio", "-j", raw_id, "-o", "%i|%Y|%A|%F|%J|%P|%Q|%N|%T|%S|%B")
    table = "" if sprio.status else sprio.stdout
    rows = [row for row in _table(table, "JOBID") if row["JOBID"] == raw_id]
    # There is a row for each of the job's partitions.
    rows.sort(key=lambda row: row.get("PRIORITY") != str(value))
    ahead = None
    if partition and re.fullmatch(r"\w[\w.-]*", partition):
        others = client.try_ask("squeue", "-h", "-t", "PENDING", "-p", partition, "-o", "%Q")
        values = re.findall(r"^ *(\d{1,10}) *$", others.stdout, re.MULTILINE)
        if values and not others.status:
            ahead = sum(int(other) > value for other in values)
    return Priority(value, _parts(rows[0]) if rows else None, ahead)


def _parts(row: dict[str, str]) -> dict[str, int]:
    parts = {}
    for heading, text in row.items():
        # TRES is a list such as cpu=12,mem=3.
        points = sum(map(int, re.findall(r"(?:^|=)(-?\d{1,10})", text)))
        if points and heading not in ("JOBID", "PRIORITY"):
            parts[_PARTS.get(heading, heading.lower())] = -points if heading == "NICE" else points
    return parts


def _shares(client: Client, user: str) -> Shares:
    config = client.config()
    if config.get("AccountingStorageType") in ("accounting_storage/none", "(null)"):
        return _none("this cluster keeps no accounting")
    if config.get("PriorityType") == "priority/basic":
        return _none("this cluster starts jobs in the order of their submission")
    output = client.ask("sshare", "-P", "-u", user, "-o", _COLUMNS)
    rows = _table(output.stdout, "Account")
    if not rows:
        said = output.stderr.strip().splitlines()
        return _none(f"sshare says {said[-1][:200]!r}" if said else "sshare shows no accounts")
    accounts = {row["Account"]: row for row in rows if not row.get("User")}
    weight = config.get("PriorityWeightFairShare")
    found = []
    for row in (row for row in rows if row.get("User") == user):
        account = accounts.get(row["Account"], {}) if row["Account"] != "root" else {}
        found.append(
            FairShare(
                account=row["Account"],
                factor=_fraction(row.get("FairShare")),
                algorithm=_algorithm(config, row),
                share_fraction=_fraction(row.get("NormShares")),
                usage_fraction=_fraction(row.get("EffectvUsage")),
                account_share_fraction=_fraction(account.get("NormShares")),
                account_usage_fraction=_fraction(account.get("EffectvUsage")),
                queue=row.get("Partition") or None,
                weight=int(weight) if re.fullmatch(r"[0-9]{1,10}", weight) else None,
                half_life_seconds=seconds(config.get("PriorityDecayHalfLife")),
            )
        )
    return Shares(tuple(found)) if found else _none(f"sshare shows no account for {user}")


def _algorithm(config: Config, row: dict[str, str]) -> Algorithm | None:
    flags = config.get("PriorityFlags").split(",")
    if "DEPTH_OBLIVIOUS" in flags:
        return "depth_oblivious"
    if "NO_FAIR_TREE" in flags:
        return "classic"
    # Only Fair Tree works out a LevelFS. With no flag, it has been the default since 19.05.
    if "FAIR_TREE" in flags or row.get("LevelFS", "").strip("0."):
        return "fair_tree"
    if not config.version:
        return None
    return "fair_tree" if config.version >= (19,) else "classic"


def _table(text: str, first: str) -> list[dict[str, str]]:
    rows = [[cell.strip() for cell in line.split("|")] for line in text.split("\n")]
    heading = next((row for row in rows if row[0] == first), [])
    return [dict(zip(heading, row)) for row in rows if len(row) == len(heading) and row != heading]


def _fraction(text: str | None) -> float | None:
    return float(text) if text and re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", text) else None


def _none(why: str) -> Shares:
    return Shares(None, (Note(f"fair share is not available: {why}"),))
