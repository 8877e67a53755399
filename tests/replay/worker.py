"""Runs command lines through padbpy's entry point, many in one process.

Each line of input is a request in JSON, and each line of output its answer. A command that is about
to start a process, read /proc or sleep is stopped there: all that matters is that it was accepted.
"""

import gc
import io
import json
import os
import pty
import pwd
import re
import struct
import sys
import time
import traceback
from fcntl import ioctl
from termios import TIOCSWINSZ

from padbpy.__main__ import run
from padbpy.launch import local

ACTS = ("subprocess.Popen", "os.fork", "os.exec", "os.posix_spawn", "os.kill", "socket.connect")
START_AFRESH = 75  # the status of a child that a command has spoilt


class Sleeps(BaseException):
    pass


class Stream(io.TextIOWrapper):
    """A pipe, or with a width a terminal."""

    def __init__(self, columns):
        super().__init__(io.BytesIO(), encoding="utf-8", newline="\n")
        self.ends = pty.openpty() if columns else os.pipe()
        if columns:
            ioctl(self.fileno(), TIOCSWINSZ, struct.pack("4H", 50, columns, 0, 0))

    def fileno(self):
        return self.ends[1]

    def isatty(self):
        return os.isatty(self.fileno())

    def finish(self):
        self.flush()
        for end in self.ends:
            os.close(end)
        return self.buffer.getvalue().decode()


def outcome(argv, columns):
    sys.argv = ["padbpy", *argv]
    out, err = sys.stdout, sys.stderr = Stream(columns), Stream(columns)
    try:
        status = run()
    except SystemExit as ended:
        status = ended.code or 0
    except Sleeps:
        status = "sleeps"
    except Exception:
        status = f"crashed\n{traceback.format_exc()}"
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
    return {"out": out.finish(), "err": err.finish(), "status": status}


def answer(found):
    print(json.dumps(found), file=sys.__stdout__, flush=True)


def guard(event, arguments):
    lists = event in ("os.listdir", "os.scandir") and "/proc" in repr(arguments)
    if event in ACTS or lists or (event == "open" and re.match(r"/proc/\d", str(arguments[0]))):
        answer({"out": "", "err": "", "status": "acts"})
        os._exit(START_AFRESH)


def sleep(_):
    raise Sleeps


def serve(requests):
    sys.addaudithook(guard)
    for count, line in enumerate(requests):
        request = json.loads(line)
        answer(outcome(**request))
        if any(word.startswith(("--debug", "-vv")) for word in request["argv"]):
            os._exit(START_AFRESH)  # the log stays on
        if count % 100 == 99:
            gc.collect()  # padbpy turns it off
    os._exit(0)


def main():
    time.sleep = sleep
    local.start_early = lambda _: None  # a recorded job's id may be a pid here
    pwd.getpwuid = lambda uid: pwd.struct_passwd(("alice", "x", uid, uid, "", "/", "/bin/sh"))
    requests = os.fdopen(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for argv in (["-i", "v1-full-report.json"], ["--job-info", "7"]):  # to import once, for all
        outcome(argv, 0)
    gc.freeze()
    status = START_AFRESH
    while status == START_AFRESH:
        status = os.waitstatus_to_exitcode(os.waitpid(os.fork() or serve(requests), 0)[1])


if __name__ == "__main__":
    main()
