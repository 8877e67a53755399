"""Running padbpy as a user does, and reading what it prints."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass

PADBPY = os.path.join(sys.prefix, "bin", "padbpy")


@dataclass
class Result:
    status: int
    out: str
    err: str

    @classmethod
    def of(cls, argv, **options):
        done = subprocess.run(
            [str(word) for word in argv],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=240,
            **options,
        )
        return cls(done.returncode, done.stdout, done.stderr)

    def expect(self, status=0):
        assert "Traceback" not in self.err, self.err
        assert self.status == status, self.err + self.out[:3000]
        return self

    @property
    def documents(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def document(self):
        (document,) = self.documents
        return document


def padbpy_argv(*arguments, rmgr="mpirun"):
    """With a manager named and no settings files, so that the machine's own play no part."""
    chosen = [f"-Ormgr={rmgr}"] if rmgr else []
    return [PADBPY, "--norc", "--config-file", os.devnull, *chosen, *map(str, arguments)]


def padbpy(*arguments, rmgr="mpirun", status=0, environ=None, **options):
    env = {**os.environ, **(environ or {})}
    return Result.of(padbpy_argv(*arguments, rmgr=rmgr), env=env, **options).expect(status)


def only_rank(pid, *arguments, **options):
    """One process's entry in the JSON."""
    (rank,) = padbpy("--json", *arguments, pid, rmgr="local", **options).document["ranks"]
    return rank


def pids_of(document):
    return {rank["rank"]: rank["pid"] for rank in document["ranks"]}


def functions(rank, thread=0):
    """Innermost first."""
    return [frame["function"] for frame in rank["threads"][thread]["frames"] or ()]


def frame_of(rank, function, thread=0):
    return rank["threads"][thread]["frames"][functions(rank, thread).index(function)]


def values_of(frame):
    return {v["name"]: v["value"] for v in (*frame["params"], *frame["locals"])}
