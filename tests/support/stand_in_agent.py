"""An agent that says what it is told to: `python stand_in_agent.py FOLDER HOST`.

FOLDER/HOST.says has a line for its greeting, and one for each request: `say` and the bytes in hex,
or `exit`. With no line left it is silent. What it is sent goes to FOLDER/HOST.heard.
"""

import os
import sys

folder, host = sys.argv[1:]
with open(f"{folder}/{host}.says") as file, open(f"{folder}/{host}.heard", "wb", 0) as heard:
    while True:
        action, _, data = file.readline().partition(" ")
        if action.strip() == "exit":
            sys.exit(7)
        os.write(1, bytes.fromhex(data))
        if not heard.write(sys.stdin.buffer.readline()):
            break
