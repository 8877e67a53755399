"""The padbpy command's entry point."""

import atexit
import gc
import signal
import sys

from padbpy import ulimit


def run() -> int:
    # Importing takes seconds on a slow file system, and Ctrl-C then would print a traceback.
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    gc.disable()  # a large snapshot is millions of small objects, with no cycles among them
    atexit.register(gc.freeze)  # or Python searches them all as it exits, more than once
    try:
        ulimit.prepare()
        from padbpy.cli.outset import prepared

        with prepared(sys.argv[1:]):
            from padbpy.cli.main import main

            return main()
    except Exception as error:
        ulimit.give_up_if_short(error)
        raise


if __name__ == "__main__":
    sys.exit(run())
