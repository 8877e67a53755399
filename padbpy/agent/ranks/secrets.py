"""The job's secrets, which an agent masks in every answer so that they never leave the node."""

from __future__ import annotations

import os
from collections.abc import Iterable

from padbpy.agent.ranks.processes import Process
from padbpy.privacy import patterns
from padbpy.privacy.secrets import Secrets

KNOWN = Secrets()


def learn(processes: Iterable[Process]) -> None:
    """From these and from those above them, since a wrapper may hand on a secret and unset it."""
    family: set[Process] = set()
    for process in processes:
        family.add(process)
        family.update(above for above in process.ancestors() if above.owned)
    # The agent's own environment is the user's too, and the job may have overwritten its copy.
    environments = (os.environ, *(one.environ or {} for one in family))
    KNOWN.learn_environment({pair for environ in environments for pair in environ.items()})
    for argv in {tuple(one.argv) for one in family}:
        KNOWN.learn_arguments(argv)


def learn_script(text: str) -> None:
    """A variable that is not exported is in no environment, but may be an argument."""
    KNOWN.learn_spans(text, patterns.in_text(text))
