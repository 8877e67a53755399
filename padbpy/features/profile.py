"""--profile: where a job's time goes, and which ranks hold up the rest."""

from __future__ import annotations

from padbpy.collect.rounds import Parts
from padbpy.features.mode import JobMode
from padbpy.report import profile

PROFILE = JobMode(
    "profile",
    "--profile",
    lambda _: Parts(stacks=True, profile=True),
    lambda snapshot, _, several: profile.lines(snapshot, several=several),
    self_contained=True,
    json_keys=lambda snapshot, _: {"profile": profile.keys(snapshot)},
)
