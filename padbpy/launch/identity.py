"""Whom an agent must run as. The kernel lets a login attach only under the job's user and group."""

from __future__ import annotations

import grp
import os
import pwd
import shlex
from collections.abc import Sequence
from typing import Any, NamedTuple

from padbpy import lazy
from padbpy.rmgr import Job, Settings

SG = ("sg", "{group}", "-c", "{command}")
_FIELD = lazy.pattern(r"\{(group|user|command)\}")
_TAKES_A_STRING = lazy.pattern(r"-[a-z]*c|--command")


class Wrapper(NamedTuple):
    """A command that runs another under a group, or as a user."""

    template: tuple[str, ...]
    user: str
    group: str

    def around(self, argv: Sequence[str]) -> list[str]:
        """`{command}` is several words where it stands alone, and one after `-c` or in quotes."""
        values = {"user": self.user, "group": self.group, "command": shlex.join(argv)}
        words: list[str] = []
        for word in self.template:
            if word == "{command}" and not (words and _TAKES_A_STRING.fullmatch(words[-1])):
                words += argv
            else:
                words.append(_FIELD.sub(lambda match: values[match[1]], word))
        return words


def changes_user(settings: Settings) -> bool:
    """Whether the site's wrapper can run a command as another user."""
    return any("{user}" in word for word in shlex.split(settings.group_wrapper))


def wrapper_for(job: Job, group: str | None, settings: Settings) -> Wrapper | None:
    """None where this login will do as it is, or nothing would help."""
    if os.geteuid() == 0:
        return None
    try:
        me = pwd.getpwuid(os.geteuid())
        owner = pwd.getpwnam(job.owner) if job.owner else me
        wanted = grp.getgrnam(group) if group else grp.getgrgid(owner.pw_gid)
    except (KeyError, ValueError):
        return None
    template = tuple(shlex.split(settings.group_wrapper))
    if owner.pw_uid != me.pw_uid:
        return Wrapper(template, owner.pw_name, wanted.gr_name) if changes_user(settings) else None
    # A login elsewhere starts under the login group, whichever padbpy was started under.
    if group is None or wanted.gr_gid == me.pw_gid == os.getegid():
        return None
    if template != SG and not changes_user(settings):
        return Wrapper(template, me.pw_name, group)
    # sg would ask anyone else for a password.
    member = wanted.gr_gid == me.pw_gid or me.pw_name in wanted.gr_mem
    return Wrapper(SG, me.pw_name, group) if member else None


def is_needed_here(wrapper: Wrapper) -> bool:
    """Whether this process lacks the wrapper's user or group."""
    own = (pwd.getpwuid(os.geteuid()).pw_name, os.getegid())
    return own != (wrapper.user, grp.getgrnam(wrapper.group).gr_gid)


def as_owner(job: Job) -> dict[str, Any] | None:
    """For root, Popen's options to run as the job's owner: Slurm lets no other add a step."""
    if os.geteuid() != 0 or not job.owner:
        return None
    try:
        user = pwd.getpwnam(job.owner)
        group = grp.getgrnam(job.group).gr_gid if job.group else user.pw_gid
    except KeyError:
        return None
    groups = os.getgrouplist(user.pw_name, user.pw_gid)
    identity = {"user": user.pw_uid, "group": group, "extra_groups": groups, "cwd": "/"}
    return identity if user.pw_uid else None
