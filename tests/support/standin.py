"""Stand-ins for a scheduler's commands, and the samples that they print."""

import json
import re
import shlex

from tests.support import SAMPLES

EXPECTED = json.loads((SAMPLES / "expected.json").read_text())


def sample(name):
    return (SAMPLES / name).read_text()


class StandIns:
    """A folder that becomes the whole of PATH, so that no real client can run."""

    def __init__(self, folder, monkeypatch):
        self.folder = folder
        self.cases = {}
        monkeypatch.setenv("PATH", str(folder))

    def answer(self, command, stdout="", *, stderr="", status=0, when="*"):
        """Give this answer to arguments that match the shell pattern. Later answers win."""
        out, err = shlex.quote(stdout), shlex.quote(stderr)
        case = f"{when}) printf %s {out}; printf %s {err} >&2; exit {status};;\n"
        self.cases[command] = case + self.cases.get(command, "")
        script = self.folder / command
        script.write_text(
            f'#!/bin/sh\necho "{command} $*" >>{self.folder}/calls\nexport -p >{self.folder}/env\n'
            f'case "$*" in\n{self.cases[command]}esac\n'
        )
        script.chmod(0o755)

    @property
    def calls(self):
        log = self.folder / "calls"
        return log.read_text().splitlines() if log.exists() else []

    @property
    def last_environment(self):
        return (self.folder / "env").read_text()


def belongs(marks, *, value=None, cgroup=None):
    """Whether an agent would count a process with this variable's value or this cgroup."""
    if value is not None:
        return bool(re.fullmatch(marks.value, value))
    return any(re.search(pattern, cgroup) for pattern in marks.cgroups)
