"""Python's frames from memory, against what this very interpreter says of them."""

import contextlib
import os
import queue
import sys
import threading
import traceback

from hypothesis import given, settings
from hypothesis import strategies as st

from padbpy.agent.capture.images import Images
from padbpy.agent.capture.target import Target
from padbpy.agent.stacks.cpython_frames import frames_of
from padbpy.agent.stacks.cpython_objects import Objects

IMAGES = Images()


@settings(max_examples=15)
@given(
    st.lists(st.tuples(st.integers(0, 300), st.integers(0, 60)), max_size=4), st.integers(0, 300)
)
def test_a_frames_line(statements, gap):
    """Statements of any length, any distance apart, and then a call whose line goes backwards."""
    body = "".join("\n" * lines + f" x = [{'id(0), ' * calls}]\n" for lines, calls in statements)
    scope = {}
    exec(compile(f"def made(then):\n{body} then({chr(10) * gap}x=id(0))", "made.py", "exec"), scope)

    arrived, lock = queue.SimpleQueue(), threading.Lock()

    def rest(x):
        stack = traceback.walk_stack(sys._getframe(1))
        arrived.put(
            [(frame.f_code.co_name, frame.f_code.co_filename, line) for frame, line in stack]
        )
        lock.acquire()

    with lock, contextlib.closing(Target(os.getpid(), IMAGES)) as target:
        thread = threading.Thread(target=scope["made"], args=(rest,))
        thread.start()
        theirs = arrived.get()
        ours = frames_of(Objects(target), target.thread_ids())[thread.native_id]
    thread.join()
    assert [frame[:3] for frame in ours[:-1]] == theirs[::-1]
