"""The padbpy command's entry point."""

import gc
import signal
import sys

from padbpy import ulimit

_NO_ROOM = (
    "padbpy: memory is too near its limit here for padbpy to run without risk to the job\n"
    "  Run it from outside the job, as on a login node"
)


def run() -> int:
    # Importing takes seconds on a slow file system, and Ctrl-C then would print a traceback.
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    gc.disable()  # a large snapshot is millions of small objects, with no cycles among them
    try:
        ulimit.prepare()
        from padbpy.agent.linux import limits

        # This may be within a job's cgroup. The command of --run must start whatever the room.
        if not any(word.startswith("--ru") for word in sys.argv[1:]):
            limits.be_killed_first()
            if not limits.has_room(limits.RESERVE):
                sys.exit(_NO_ROOM)
        from padbpy.cli.main import main

        return main()
    except Exception as error:
        ulimit.give_up_if_short(error)
        raise


if __name__ == "__main__":
    sys.exit(run())
