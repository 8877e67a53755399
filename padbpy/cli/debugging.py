"""--debug, --debug-file and a repeated -v."""

from __future__ import annotations

import sys
from argparse import Namespace
from contextlib import ExitStack

from padbpy.collect import debug
from padbpy.config import Settings, describe_settings
from padbpy.errors import UsageError
from padbpy.privacy.gate import released
from padbpy.views import terminal

_BY_LEVEL = {2: ("rmgr", "signon", "verbose"), 3: debug.TOPICS}


def start(arguments: Namespace, settings: Settings, files: ExitStack) -> list[str]:
    """Warnings to show."""
    topics = set(_BY_LEVEL.get(min(3, max(arguments.verbose, settings.verbose)), ()))
    warnings = []
    for item in filter(None, ",".join(arguments.debug or ()).split(",")):
        name = item.partition("=")[0].strip().lower().replace("-", "_")
        if name in ("all", *debug.TOPICS):
            topics.update(debug.TOPICS if name == "all" else [name])
        else:
            warnings.append(f"--debug has no topic {name}, only {', '.join(debug.TOPICS)} and all")
    stream = sys.stderr
    if arguments.debug_file is not None:
        try:
            stream = files.enter_context(open(arguments.debug_file, "w"))  # noqa: SIM115
        except OSError as error:
            raise UsageError(
                f"cannot write to {arguments.debug_file}: {error.strerror}",
                remedy="give --debug-file another path",
            ) from None
    debug.enable(topics, lambda line: terminal.write([released(line)], stream))
    for line in describe_settings(settings).split("\n") if debug.is_on("config") else ():
        if line and not line.startswith("#"):
            debug.log("config", line)
    return warnings
