"""The padbpy command's entry point."""

import signal
import sys


def run() -> int:
    # Importing takes seconds on a slow file system, and Ctrl-C then would print a traceback.
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    from padbpy.cli.main import main

    return main()


if __name__ == "__main__":
    sys.exit(run())
