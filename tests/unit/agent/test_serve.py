"""The agent's table of requests, its log, and what it loads."""

import ast
import json
import subprocess
import sys
from contextlib import contextmanager
from inspect import signature
from pathlib import Path

import pytest

from padbpy.agent import installation, serve
from padbpy.protocol import framing
from padbpy.protocol.codec import pack
from padbpy.protocol.probes import Ping
from tests.support.command import Result, padbpy_argv
from tests.support.jobs import running

FOLDER = Path(installation.FOLDER)
SECRET = "c0rrect-h0rse-b4ttery"
# An agent whose `Ping` and `Describe` swallow an exception that holds a known secret.
LOGGING_AGENT = f"""
import logging
from padbpy.agent import probes, serve
def ping(node, request, deadline):
    for _ in range(2):
        try:
            raise ValueError("{SECRET}")
        except Exception:
            logging.getLogger("padbpy.agent.x").debug("trying", exc_info=True)
    return probes.Probes()
probes.ping = probes.describe = ping
serve.SECRETS.learn_environment([("PASSWORD", "{SECRET}")])
serve.serve(None)
"""


@contextmanager
def agent(*arguments):
    """Gives a function that sends a request and returns the reply."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, *arguments], **pipes) as process:
        messages = filter(None, map(framing.Reassembler().feed, process.stdout))

        def ask(op, body, **more):
            request = {"op": op, "seconds": 30, "body": pack(body), **more}
            process.stdin.write(json.dumps(request).encode() + b"\n")
            process.stdin.flush()
            return next(messages)

        assert "body" in next(messages)
        yield ask
        process.stdin.close()
        assert process.stderr.read() == b""


@pytest.mark.parametrize("name", serve.REQUESTS)
def test_each_row_names_a_request_and_its_handler(name):
    kind, handler = serve.load(name)
    _, request, _ = signature(handler).parameters.values()
    assert kind.__name__ == request.annotation == name


def test_the_log_is_sent_masked_and_only_on_request():
    with agent("-c", LOGGING_AGENT) as ask:
        (record,) = ask("Ping", Ping(), log=True)["log"]
        assert record.startswith("padbpy.agent.x: trying\nTraceback")
        assert record.endswith("ValueError: <masked>") and SECRET not in record
        assert "log" not in ask("Ping", Ping())


def test_the_log_reaches_the_terminal_only_with_debug():
    code = f"""
import runpy, sys
from padbpy.launch import local
local.command = lambda: [sys.executable, "-c", {LOGGING_AGENT!r}]
runpy.run_module("padbpy", run_name="__main__")
"""
    with running(["sh", "-c", "echo ready 0 $$; exec sleep 300"]) as job:
        argv = [sys.executable, "-c", code, *padbpy_argv("--proc-info", job.id, rmgr="local")[1:]]
        assert "ValueError: <masked>" in Result.of([*argv, "--debug=rmgr"]).err
        assert "trying" not in Result.of(argv).err


@pytest.mark.parametrize("flags", [("-I", "-S"), ("-S",)])
def test_it_starts_by_path_and_outlives_a_bad_request(flags):
    """Without -I, its package `inspect` is on the path before the standard module."""
    with agent(*flags, FOLDER / "__main__.py") as ask:
        assert ask("Nothing", Ping()) == {"error": "KeyError: 'Nothing'"}
        assert "Traceback" in ask("Nothing", Ping(), log=True)["log"][0]


@pytest.mark.skipif(sys.version_info < (3, 10), reason="needs sys.stdlib_module_names")
def test_every_library_that_it_imports_is_in_the_table():
    """Root's agent loads those while it can still read their native parts."""
    imported = set()
    for path in FOLDER.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module)
    known = {"padbpy", *sys.stdlib_module_names, *(n.split(".")[0] for n in installation.LIBRARIES)}
    assert {name.split(".")[0] for name in imported} <= known
