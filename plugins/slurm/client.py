"""Running Slurm's commands: a job's records, the accounting, and the site's configuration."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import replace

from padbpy import lazy
from padbpy.errors import SchedulerError, UnknownJob, UsageError
from padbpy.rmgr import Output

from ..common import BaseClient, failed
from .records import STATES, Row, SlurmJob, holds, read_scontrol, seconds

# Variables for times in seconds since 1970, and an array's list of indices not cut short.
EXACT = {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"}
# With no configuration a client searches DNS for a controller, which can take many seconds.
SIGNS = (
    "/etc/slurm/slurm.conf",
    "/etc/slurm-llnl/slurm.conf",
    "/etc/slurm.conf",
    "/usr/local/etc/slurm.conf",
    "/run/slurm/conf",
    "/run/munge/munge.socket.2",
)
# A distribution's package may be installed and never set up, unlike a site's own build.
_PACKAGED = ("/usr/bin", "/bin")
# Of the commands that padbpy runs, these take --clusters but ignore SLURM_CLUSTERS.
_NEED_THE_FLAG = ("sacct", "sshare")
_OFF = lazy.pattern(r"accounting storage is disabled|not running a supported accounting", re.I)
_DOWN = lazy.pattern(r"talking to the database|persist(ent)?[ _]conn|slurmdbd|PersistInit", re.I)
# The same seven columns from either command. None of them is text that a user chooses.
_SQUEUE_FORMAT = "%i|%A|%T|%u|%g|%N|%M"
_SACCT_FORMAT = "JobID,JobIDRaw,State,User,Group,NodeList,Elapsed"
_ROW = lazy.pattern(
    r"(?P<parent>\d+)(?:_(?P<task>[^|]+)|\+(?P<offset>\d+))?\|(?P<raw>\d+)\|"
    r"(?P<state>[A-Z_]+)(?: by \d+)?\|(?P<owner>[^|]*)\|(?P<group>[^|]*)\|"
    r"(?P<nodes>[^|]*)\|(?P<time>[^|]*)"
)


class NoAccounting(SchedulerError):
    """Slurm keeps no record of past jobs here, or cannot reach it just now."""


class Config:
    """What `scontrol show config` printed."""

    def __init__(self, text: str) -> None:
        pairs = re.findall(r"^(\w+) *= (.*)$", text, re.MULTILINE)
        self._values: dict[str, str] = {name.lower(): value.strip() for name, value in pairs}
        self.known = "slurm_version" in self._values
        self.version = tuple(map(int, re.findall(r"\d+", self.get("SLURM_VERSION"))))

    def get(self, name: str) -> str:
        return self._values.get(name.lower(), "")

    def has(self, name: str, word: str) -> bool:
        """Whether a setting holds the word, which Slurm takes in any case."""
        return word.lower() in self.get(name).lower()


class Client(BaseClient):
    def ask(self, *argv: str, **variables: str) -> Output:
        """Run a query, without the user's variables that would filter or reformat its answer."""
        environ = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("SCONTROL_", "SQUEUE_", "SACCT_"))
            and name not in ("SLURM_JSON", "SLURM_YAML")
        }
        if argv[0] in _NEED_THE_FLAG and (clusters := environ.get("SLURM_CLUSTERS")):
            argv = (argv[0], f"--clusters={clusters}", *argv[1:])
        return self.run(*argv, environ={**environ, **variables})

    def is_local(self, site: Config) -> bool:
        """Whether that is this host's own cluster, the only one that sstat can ask about."""
        environ = dict(os.environ)
        if not environ.pop("SLURM_CLUSTERS", None):
            return True
        try:
            own = Config(self.run("scontrol", "show", "config", environ=environ).stdout)
        except SchedulerError:
            return False
        return own.known and own.get("ClusterName") == site.get("ClusterName")

    def try_ask(self, *argv: str) -> Output:
        """`ask`, where padbpy can do without the answer: a command that cannot run just fails."""
        try:
            return self.ask(*argv)
        except SchedulerError:
            return Output(1, "", "")

    def config(self) -> Config:
        """Empty if Slurm does not say, and then it is soon asked again."""
        try:
            config = self.cached(_read_config, seconds=600)
            return config if config.known else self.cached(_read_config, seconds=10)
        except SchedulerError:
            return Config("")

    def squeue_of(self, user: str | None, *flags: str, **variables: str) -> Output:
        """One user's jobs, or with None everyone's, in every partition and with no heading."""
        if user is None:
            return self.ask("squeue", "-h", "-a", *flags, **variables)
        # squeue would read a comma as a list of users.
        if not re.fullmatch(r"\w[\w.@\\$-]*", user):
            raise UsageError(f"{user!r} is not a user name", remedy="give -u one login name")
        output = self.ask("squeue", "-h", "-a", "-u", user, *flags, **variables)
        if "Invalid user" in output.stderr:
            raise UsageError(f"Slurm knows no user {user}", remedy="give -u one login name")
        return output

    def sacct(self, fields: Sequence[str], *flags: str) -> list[Row]:
        """sacct's rows for flags such as `-X`, `-j`, `12`, each by the names in `fields`.

        A field that this version of sacct lacks is empty. Times are for `epoch`, sizes for `size`.
        """
        if not is_usable("sacct"):
            raise NoAccounting(
                "Slurm's accounting cannot be read here, as there is no sacct",
                remedy="put sacct on PATH, or try on a login node",
            )
        # sacct quotes nothing, but no name can hold a delimiter that was chosen after it.
        delimiter = f"|{os.urandom(6).hex()}|"
        asked = list(dict.fromkeys(["JobID", *fields]))
        while True:
            options = ("-n", "-P", "--noconvert", f"--delimiter={delimiter}", "-o", ",".join(asked))
            output = self.ask("sacct", *options, *flags, **EXACT)
            lacking = re.search(r'Invalid field requested: "(\w+)"', output.stderr)
            if not lacking or lacking[1] not in asked[1:]:
                break
            asked.remove(lacking[1])
        table = _split(output.stdout, delimiter, len(asked))
        if output.status or not table:
            _check_sacct(output)
        return [{**dict.fromkeys(fields, ""), **dict(zip(asked, cells))} for cells in table]

    def records(self, job_id: str) -> list[SlurmJob]:
        """The job's, and perhaps the rest of its array's. Empty if Slurm knows no such job."""
        output = self.ask("scontrol", "show", "job", job_id)
        records = read_scontrol(output.stdout)
        if records:
            return self._confirmed(records, job_id) if _could_be_forged(output.stdout) else records
        said = output.stdout + output.stderr
        if (output.status or said.strip()) and not re.search(
            r"Invalid job ?id|^Job \S+ not found|No jobs in the system", said, re.I | re.M
        ):
            raise no_record("scontrol", output)
        # The controller forgets a job MinJobAge after its end. Accounting can go on calling a
        # job running when the news of its end was lost.
        past = self._rows("sacct", "-n", "-P", "-X", "-j", job_id, "-o", _SACCT_FORMAT)
        if not past and "_" in job_id:
            # sacct finds the elements that never started only by the array's number.
            array = job_id.partition("_")[0]
            shared = self._rows("sacct", "-n", "-P", "-X", "-j", array, "-o", _SACCT_FORMAT)
            past = [row for row in shared if holds(f"{row.parent}_{row.task}", job_id)]
        if not past:
            self._require_accounting(job_id)
        return [record for record in past if STATES.get(record.state) == "finished"]

    def _require_accounting(self, job_id: str) -> None:
        try:
            self.sacct((), "-X", "-j", job_id)
        except NoAccounting as error:
            raise UnknownJob(
                f"Slurm knows no job {job_id}, and cannot say if it once did: {error.message}",
                remedy="check the id with squeue; Slurm forgets a job some minutes after it ends",
            ) from None
        except SchedulerError:
            return

    def _confirmed(self, records: list[SlurmJob], job_id: str) -> list[SlurmJob]:
        """The same records from squeue, whose columns no name or comment can reach."""
        rows = self._rows("squeue", "-h", "-t", "all", "-j", job_id, "-o", _SQUEUE_FORMAT)
        if records[0].raw_id not in (row.raw_id for row in rows):
            return records
        names = {record.raw_id: record.name for record in records}
        return [replace(row, name=names.get(row.raw_id)) for row in rows]

    def _rows(self, *argv: str) -> list[SlurmJob]:
        return _read_rows(self.try_ask(*argv).stdout) if is_usable(argv[0]) else []


def is_usable(command: str) -> bool:
    """Whether the command is on PATH, with some sign that it belongs to a cluster."""
    path = shutil.which(command)
    if path is None:
        return False
    return (
        os.path.dirname(os.path.realpath(path)) not in _PACKAGED
        or any(os.environ.get(name) for name in ("SLURM_CONF", "SLURM_CONF_SERVER"))
        or any(map(os.path.exists, SIGNS))
    )


def no_record(command: str, output: Output) -> SchedulerError:
    return failed(command, output, "scontrol ping", "printed no job record")


def _read_rows(text: str) -> list[SlurmJob]:
    """The lines in _SQUEUE_FORMAT or _SACCT_FORMAT. Banners, headings and steps are passed over."""
    return [
        SlurmJob(
            raw_id=row["raw"],
            parent=row["parent"],
            task=row["task"],
            offset=row["offset"],
            state=row["state"],
            owner=row["owner"] or None,
            group=row["group"] or None,
            nodes=row["nodes"],
            elapsed=seconds(row["time"]),
        )
        for row in map(_ROW.fullmatch, map(str.strip, text.split("\n")))
        if row
    ]


def _could_be_forged(text: str) -> bool:
    """Whether scontrol's text has two of a field, so that one may be part of a name or comment."""
    keys = ("UserId", "JobState", "NodeList")
    return any(len(re.findall(rf"\s{key}=", text)) > 1 for key in keys)


def _read_config(client: Client) -> Config:
    return Config(client.ask("scontrol", "show", "config").stdout)


def _split(text: str, delimiter: str, width: int) -> list[list[str]]:
    if delimiter not in text:
        # A site's wrapper can drop the option.
        lines = (line.split("|") for line in text.split("\n") if line[:1].isdigit())
        return [cells for cells in lines if len(cells) == width]
    first, *rest = text.split(delimiter)
    job_id, table = first.rpartition("\n")[2], []
    for start in range(0, len(rest) - width + 2, width - 1):
        *cells, last = rest[start : start + width - 1]
        # The next row starts after the last newline, as an id holds none.
        last, ended, following = last.rpartition("\n")
        table.append([job_id, *cells, last if ended else following])
        job_id = following
    return table


def _check_sacct(output: Output) -> None:
    """sacct can fail and still exit with 0."""
    said = output.stderr + output.stdout
    if _OFF.search(said):
        raise NoAccounting(
            "Slurm's accounting is turned off on this cluster",
            remedy="an administrator can turn it on, with slurmdbd and AccountingStorageType",
        )
    if _DOWN.search(said):
        raise NoAccounting(
            "Slurm's accounting database (slurmdbd) does not answer",
            remedy="try again later, or tell an administrator that sacct fails",
        )
    if output.status:
        raise failed("sacct", output, "sacct")
