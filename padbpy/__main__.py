"""The padbpy command's entry point."""

import gc
import signal
import sys


def run() -> int:
    # Importing takes seconds on a slow file system, and Ctrl-C then would print a traceback.
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    gc.disable()  # a large snapshot is millions of small objects, with no cycles among them
    from padbpy.cli.main import main

    return main()


if __name__ == "__main__":
    sys.exit(run())
