"""Python's objects from memory, against what each real interpreter says of them."""

import contextlib
import json
import sys

import pytest

from padbpy.agent.capture.images import Images
from padbpy.agent.capture.memory import Unreadable
from padbpy.agent.capture.target import Target
from padbpy.agent.stacks.cpython_frames import Frames
from padbpy.agent.stacks.cpython_objects import Objects
from tests.support import PROGRAMS
from tests.support.installs import from_conda_forge
from tests.support.jobs import running

pytestmark = pytest.mark.wide


BUILDS = [f"python=3.{minor}" for minor in range(6, 16)]
BUILDS += [f"python-freethreading=3.{minor}" for minor in (13, 14)]


@pytest.fixture(scope="module", params=["ours", *BUILDS])
def subject(request):
    python = sys.executable
    if request.param != "ours":
        python = from_conda_forge(request.param) / "bin" / "python"
    with (
        running([python, PROGRAMS / "python_objects.py"]) as job,
        contextlib.closing(Target(job.process.pid, Images())) as target,
    ):
        yield target, Objects(target), json.loads(job.output().splitlines()[0])


def copy(python, value):
    kind = python.type_name(value)
    if kind == "dict":
        return {copy(python, key): copy(python, item) for key, item in python.items(value)}
    if kind in ("tuple", "list"):
        items = [copy(python, item) for item in python.sequence(value)]
        return items if kind == "list" else tuple(items)
    return python.scalar(value)


def test_values(subject):
    _, python, (scalars, containers, *_) = subject
    main = python.module("__main__")
    assert ascii(copy(python, python.attribute(main, "SCALARS"))) == scalars
    assert ascii(copy(python, python.attribute(main, "CONTAINERS"))) == containers
    assert python.module("absent") is python.attribute(main, "absent") is None


def test_attributes_wherever_an_instance_keeps_them(subject):
    _, python, _ = subject
    instances = python.sequence(python.attribute(python.module("__main__"), "INSTANCES"))
    found = [
        [(at := python.attribute(one, name)) and python.scalar(at) for name in ("first", "second")]
        for one in instances
    ]
    assert found == [[1, "two"]] * 3 + [[None, "two"]] + [[1, "two"]] * 2


def test_variables_and_places(subject):
    target, python, (*_, place, line) = subject
    frames = Frames(python)
    stacks = frames.threads(target.thread_ids())
    module = stacks.pop(target.pid)[0]
    ((*_, outer, inner),) = ([f for f in s if f.path == module.path] for s in stacks.values())

    def shown(frame, *names):
        found = frames.variables(frame)
        return [name in found and python.scalar(found[name]) for name in names]

    assert shown(module, "__name__", "index") == ["__main__", 39998]
    assert shown(outer, "captured", "plain") == [10, 2.5]
    assert shown(inner, "argument", "captured", "local", "unset") == ["given", 10, 11, False]
    assert frames.place(*place) == ("outer", str(PROGRAMS / "python_objects.py"), line)
    assert outer.line == line


def test_what_is_no_such_object_is_refused(subject):
    _, python, _ = subject
    main = python.module("__main__")
    for address in (0, 1 << 63, main, main + 8, python.thread_states()[0]):
        for read in (python.scalar, python.sequence, python.items, python.string):
            with pytest.raises((Unreadable, ValueError)):
                read(address)
