"""The job that padbpy itself runs in."""

from __future__ import annotations

from padbpy.cli.managers import Listed, Managers


def own_job(managers: Managers) -> list[Listed]:
    return []
