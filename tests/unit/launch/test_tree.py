"""Requests down a tree and answers up it, by real relays and logins that stay on this host."""

import json
import os
import sys
from contextlib import closing, contextmanager
from dataclasses import replace
from unittest import mock

import pytest

from padbpy.collect.assemble import Answers
from padbpy.collect.roster import rosters
from padbpy.launch import bootstrap, progress, relay
from padbpy.launch.fleet import Fleet
from padbpy.launch.link import Bundle, Lost, Message, body_of
from padbpy.launch.relay import Merger
from padbpy.launch.request import Request, split
from padbpy.model.job import Note
from padbpy.protocol import framing, pool
from padbpy.protocol.codec import pack, unpack
from padbpy.protocol.memory import PolledLimit, PolledLimits
from padbpy.protocol.probes import Signal, Signalled
from padbpy.protocol.progress import Activities, NodeOutput, Revisit
from padbpy.protocol.requests import Failure, Greeting, Inspect, Inspection, ThreadStack
from padbpy.protocol.source import ReadSource, ReadVariables, SourceFile
from padbpy.rmgr import Job, Settings
from padbpy_plugins.local import Local
from tests.support import ROOT, made_up_jobs

SIZE = 48
RING = [made_up_jobs.rank_of(n, SIZE, "receive", [(n + 1) % SIZE], 1) for n in range(SIZE)]
SAID = made_up_jobs.answers_of([replace(rank, host=f"n{rank.rank // 6}") for rank in RING])
HOSTS = tuple(SAID)
NESTED = "{here}: gw[1-2]\ngw1: n[0-2]\ngw2: inner,other\nother: n3\ninner: n[4-7]\n"
INSPECT = Inspect({"1": f"0-{SIZE - 1}"}, True, True)
UNSOUND = Inspection(stacks=(ThreadStack((3,)),))


def body(answer):
    return json.loads(json.dumps({"body": pack(answer)}))


def say(content):
    return f"say {b''.join(framing.lines('0' * 12, content)).hex()}"


@pytest.fixture
def fleet_of(tmp_path, monkeypatch):
    """`says` has each host's lines for tests/support/stand_in_agent.py, after its greeting."""
    shell, agent = tmp_path / "shell", ROOT / "tests/support/stand_in_agent.py"
    shell.write_text(
        "#!/bin/sh\n"
        f"case $1 in n*) exec {sys.executable} -IS {agent} {tmp_path} $1;; esac\n"
        f'/bin/sh -c "$2" | tee {tmp_path}/$1.said\n'
    )
    shell.chmod(0o755)
    monkeypatch.setenv("CLUSTERSHELL_CFGDIR", str(tmp_path))

    @contextmanager
    def started(says, routes=NESTED, mode="clush", greetings=None):
        here = os.uname().nodename.partition(".")[0]
        (tmp_path / "topology.conf").write_text("[routes]\n" + routes.format(here=here))
        for host, lines in says.items():
            first = (greetings or {}).get(host, [say(body(Greeting(f"machine {host}")))])
            (tmp_path / f"{host}.says").write_text("\n".join([*first, *lines]))
        settings = Settings(launch_mode=(mode,), remote_shell=str(shell), connect_timeout=120)
        settings = replace(settings, timeout=120)
        job = Job("1", "local", "running", None, tuple(says))
        with closing(Fleet(job, Local(settings), settings)) as fleet:
            fleet.add(job.hosts)
            assert not fleet.failures
            yield fleet

    return started


def table_of(inspected, watched=None, lost=None):
    (roster,) = rosters({host: own[0] for host, own in SAID.items()})
    return Answers(inspected, watched or {}, lost or {}).table(roster, range(SIZE))


def messages_in(path):
    return list(filter(None, map(framing.Reassembler().feed, path.read_bytes().splitlines())))


def test_nested_gateways_give_what_the_nodes_said_in_one_message_a_round(fleet_of, tmp_path):
    inspected, watched = ({host: own[i] for host, own in SAID.items()} for i in (1, 2))
    for host in ("n1", "n5", "n6"):
        inspected[host] = replace(inspected[host], notes=(Note("no symbols"),))
        watched[host] = replace(watched[host], output=NodeOutput(1.5, (host,)), oom_kills=1)
    failure = Failure((RING[-1].pid,), "it could not be read", None, "queues")
    inspected["n7"] = replace(inspected["n7"], failures=(failure,))
    watched["n4"] = replace(watched["n4"], exited=(RING[24].pid,))
    with fleet_of({h: [say(body(inspected[h])), say(body(watched[h]))] for h in HOSTS}) as fleet:
        got = fleet.ask(INSPECT, Inspection), fleet.ask(Revisit(), Activities)
    assert table_of(*got) == table_of(inspected, watched)
    for merged, flat in zip(got, (inspected, watched)):
        assert list(merged) == list(HOSTS)
        assert [*map(pool.rest_of, merged.values())] == [*map(pool.rest_of, flat.values())]
        assert sum(bool(answer.groups) for answer in merged.values()) == 2
    for gateway in ("gw1", "gw2", "inner"):  # that it is ready, the greetings, and two rounds
        assert len(messages_in(tmp_path / f"{gateway}.said")) == 4


def test_a_gateway_outlasts_a_round_of_hours(monkeypatch):
    alarm, order = mock.Mock(), json.dumps(Request("NodeProfile", 7200 - 15, "\n"))
    monkeypatch.setattr(relay.signal, "alarm", alarm)
    monkeypatch.setattr(relay.os, "_exit", mock.Mock())
    relay._obey([f"send {order}\n".encode()], mock.Mock(), mock.Mock())
    assert alarm.call_args.args[0] > 7200


def test_a_node_that_fails_costs_only_itself(fleet_of):
    says = {host: [say(body(SAID[host][1]))] * 2 for host in HOSTS}
    says["n0"] = [say({"body": [7]})]
    says["n2"] = [say({"error": "OSError: no"})]
    says["n4"] = [f"say {framing.full_line('0' * 12, None).hex()}"]
    says["n5"] = ["exit"]
    says["n6"] = [say(body(UNSOUND))] * 2
    with fleet_of(says) as fleet:
        answers = fleet.ask(INSPECT, Inspection)
        assert fleet.ask(INSPECT, Inspection).keys() == answers.keys()
    assert fleet.failures == {
        "n0": "its agent failed: Inspection must have 6 fields",
        "n2": "its agent failed: OSError: no",
        "n4": bootstrap.LEFT_ALONE,
        "n5": "the connection closed with status 7 (from gateway inner) (from gateway gw2)",
    }
    flat = {host: SAID[host][1] for host in ("n1", "n3", "n7")} | {"n6": UNSOUND}
    assert table_of(answers, lost=fleet.failures) == table_of(flat, lost=fleet.failures)


def test_a_silent_node_is_alone_in_the_progress_line_and_in_being_late(fleet_of, monkeypatch):
    shown = []
    monkeypatch.setattr(progress, "_display", progress.Display(shown.append, lambda: 200))
    says = {host: [say(body(SAID[host][1]))] * 2 for host in HOSTS} | {"n4": []}
    with fleet_of(says) as fleet:
        rounds = fleet.ask(INSPECT, Inspection, 2), fleet.ask(INSPECT, Inspection)
    late = "its agent did not answer within 2 s, through gateway gw2, then inner"
    assert fleet.failures == {"n4": late}
    flat = {host: SAID[host][1] for host in HOSTS if host != "n4"}
    for answers in rounds:
        assert table_of(answers, lost=fleet.failures) == table_of(flat, lost=fleet.failures)
    assert any(line.endswith("7 of 8 nodes answered; waiting for n4") for line in shown)


@pytest.mark.parametrize("mode", ["ssh", "clush"])
def test_a_node_is_sent_only_its_own_part(fleet_of, tmp_path, mode):
    asking = {"n5": [say(body(Greeting(None))), say(body(Greeting("machine n5")))]}
    pids = {"machine n0": (1, 2), "machine n5": (3,), "machine n6": (4,)}
    says = {host: [say(body(Signalled()))] for host in HOSTS}
    with fleet_of(says, mode=mode, greetings=asking) as fleet:
        assert list(fleet.ask(Signal(pids, 0), Signalled)) == list(HOSTS)
    for host in HOSTS:
        *code, line = (tmp_path / f"{host}.heard").read_bytes().splitlines(keepends=True)
        assert code == [bootstrap.code_line()] * (host in asking)
        own = {machine: some for machine, some in pids.items() if machine == f"machine {host}"}
        assert unpack(Signal, json.loads(line)["body"]) == Signal(own, 0)


@pytest.mark.parametrize(
    ("make", "entry"),
    [
        (lambda own: Signal(own, 9), (1, 2)),
        (lambda own: ReadVariables(own, 1.5), (1, 2)),
        (lambda own: Inspect({"1": "0-9"}, True, False, own), (1,)),
        (ReadSource, (SourceFile('a "b".c', 1, ()),)),
        (PolledLimits, PolledLimit("7", 9)),
    ],
)
def test_a_shared_stream_carries_the_request_once_with_its_hosts_parts(make, entry):
    whole = make(dict.fromkeys("ABC", entry))
    request = Request("", 0, *split(whole, {host: host.upper() for host in "abcd"}, seconds=1))
    for hosts, machines in (("abcd", "ABC"), ("bd", "B"), ("d", "")):
        (line,) = request.line_for(list(hosts)).splitlines()
        assert unpack(type(whole), json.loads(line)["body"]) == make(dict.fromkeys(machines, entry))


class Gateway:
    """A merger with a clock of its own, in a round of `Inspect` that it may hold for 10 s."""

    def __init__(self, watched=False):
        self.reports = []
        self._merger = Merger(HOSTS[:4], self.reports.append, watched=watched)
        self.at(0, Request("Inspection", 10, ""))

    def at(self, now, *events):
        """The reports that follow. A host's name stands for its answer."""
        self.reports.clear()
        for event in events:
            answer = event in HOSTS and Message(None, event, body(SAID[event][1]))
            self._merger.take(answer or event, now)
        self.due = self._merger.update(now)
        return self.reports[:]

    def drop(self, host):
        self._merger.take(host, 0)


def answers_in(report, awaited=HOSTS):
    bundle = Bundle(None, report.keyed, report.rests, report.whole, report.heard)
    found = (one for one in bundle.messages(awaited) if one.host in awaited)
    return {one.host: body_of(Inspection, one.content) for one in found}


def ranks_in(answers):
    return sorted(n for answer in answers.values() for one in answer.groups for n in one.ranks)


def test_like_states_and_remainders_are_said_once():
    (report,) = Gateway().at(1, *HOSTS[:4])
    assert list(report.rests.values()) == [HOSTS[:4]] and not report.whole
    assert [len(answer.messaging) for answer in answers_in(report).values()] == [1, 0, 0, 0]


def test_the_ranks_go_with_a_host_that_is_still_awaited():
    (report,) = Gateway().at(1, *HOSTS[:4])
    assert ranks_in(answers_in(report, {"n2", "n3"})) == list(range(24))


def test_answers_wait_no_longer_than_the_hold_and_slow_ones_follow():
    gateway = Gateway()
    assert gateway.at(1, "n0", "n1") == [] and gateway.due == 10
    (first,), (slow,) = gateway.at(10), gateway.at(11, "n3")
    assert ranks_in(answers_in(first)) == list(range(12))
    assert ranks_in(answers_in(slow)) == list(range(18, 24))


def test_a_dropped_hosts_late_answer_joins_no_round():
    gateway = Gateway()
    gateway.drop("n0")
    (report,) = gateway.at(1, *HOSTS[:4])
    assert ranks_in(answers_in(report)) == list(range(6, 24))


def test_what_a_host_says_after_its_answer_does_not_replace_it():
    gateway, farewell = Gateway(), {"host": "", "full": True}
    (first,) = gateway.at(1, "n0", Message(None, "n0", farewell), Lost(None, "n0", "closed"))
    (second,) = gateway.at(2, *HOSTS[1:4])
    assert ranks_in(answers_in(first)) == list(range(6))
    assert [*map(json.loads, second.whole)] == [farewell] and second.lost == {"closed": ("n0",)}


def test_a_loss_between_rounds_is_told_at_once():
    gateway = Gateway()
    gateway.at(1, *HOSTS[:4])
    assert [one.lost for one in gateway.at(2, Lost(None, "n1", "closed"))] == [{"closed": ("n1",)}]


def test_a_watcher_is_told_who_has_answered_but_of_no_loss_ahead_of_an_answer():
    gateway = Gateway(watched=True)
    assert gateway.at(1, "n0", *(Lost(None, host, "closed") for host in ("n0", "n1"))) == []
    (notice,) = gateway.at(gateway.due)
    assert (notice.heard, notice.lost, notice.rests) == (("n0",), {"closed": ("n1",)}, {})
    assert gateway.due == 10


def test_a_report_is_of_bounded_size(monkeypatch):
    size = len(json.dumps(body(SAID["n3"][1]), separators=(",", ":")))
    monkeypatch.setattr(relay, "_MOST_HELD", 2.5 * size)
    reports = Gateway().at(1, *HOSTS[:4])
    assert [list(answers_in(one)) for one in reports] == [["n0", "n1"], ["n2", "n3"]]


def test_a_message_too_deep_to_pass_on_costs_only_its_host():
    deep = []
    for _ in range(200_000):
        deep = [deep]
    (report,) = Gateway().at(1, Message(None, "n0", {"body": deep}), *HOSTS[1:4])
    answers = answers_in(report)
    assert answers.pop("n0").startswith("its agent failed: a damaged message")
    assert ranks_in(answers) == list(range(6, 24))
