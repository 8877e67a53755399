"""Runs a script. At a line of input, it prints what the interpreter says of its threads."""

import json
import os
import runpy
import sys
import threading
import traceback


def tell():
    os.read(0, 1)
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    stacks = [
        [(frame.f_code.co_name, frame.f_code.co_filename, line) for frame, line in stack][::-1]
        for stack in map(traceback.walk_stack, frames.values())
    ]
    print("stacks", json.dumps(stacks), flush=True)


threading.Thread(target=tell).start()
runpy.run_path(sys.argv[1])
