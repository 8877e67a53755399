"""Every way onto a node, with real sshd, pdsh, ClusterShell and paramiko. One job serves all."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess

import psutil
import pytest

from padbpy.protocol import framing
from tests.support import require_command, wait_for
from tests.support.cluster import LAUNCHES, NODES, VENV, places

wide = pytest.mark.wide
OWN = "/home/alice/transports"
TREE = "[routes]\nlogin: v5\nv5: v6,v[15-16]\n"
NOISE = "echo Welcome; echo '<motd> a: b' >/dev/stderr; echo -n no newline | tee /dev/stderr\n"


def modes(*usual):
    every = ("ssh", "pdsh", "clush", "tree", "paramiko")
    return pytest.mark.parametrize(
        "mode", [one if one in usual else pytest.param(one, marks=wide) for one in every]
    )


@pytest.fixture(scope="module")
def job(running_cluster):
    for command in ("pdsh", "tcsh"):
        require_command(command)
    yield running_cluster.sbatch(" ".join(LAUNCHES["pmix"]))
    running_cluster.clear()


class Site:
    """Changes to the cluster that last for one test."""

    def __init__(self, cluster, job, undo):
        self.cluster, self.job, self.undo = cluster, job, undo
        self.environ = [f"CLUSTERSHELL_CFGDIR={OWN}"]
        cluster.shell(f"mkdir -p {OWN}")
        undo.callback(shutil.rmtree, cluster.outside(OWN))

    def write(self, path, text, mode=0o644):
        path = os.path.join(OWN, path)
        file = self.cluster.outside(path)
        if file.exists():
            self.undo.callback(file.write_text, file.read_text())
        else:
            self.undo.callback(file.unlink)
            file.touch(mode)
            os.chown(file, 42001, 42001)
        file.write_text(text)
        return path

    def on_login(self, host, action):
        test = f'[ "$SSH_CONNECTION" ] && [ $HOSTNAME = {host} ]'
        self.write("/home/alice/.bashrc", f"if {test}; then {action}; fi\n")

    def unplug(self, host):
        self.cluster.shell("ip link set eth0 down", user="root", host=host)
        for other in ("login", *NODES):
            self.undo.callback(self.cluster.shell, "ip neigh flush all", user="root", host=other)
        self.undo.callback(self.cluster.shell, "ip link set eth0 up", user="root", host=host)

    def command(self, mode, *flags):
        if mode == "tree":
            self.write("topology.conf", TREE)
        chosen = [f"-Olaunch-mode={mode.replace('tree', 'clush')}"] if mode else []
        return ["env", *self.environ, f"{VENV}/bin/padbpy", "--json", *chosen, *flags, self.job.id]

    def look(self, mode, *flags, without=()):
        """Check that just the named hosts' ranks are missing, and give the reasons."""
        flags = flags if "--full-report" in flags else ("-x", *flags)
        self.result = self.cluster.run(*self.command(mode, *flags)).expect(3 if without else 0)
        return self.check(self.result.document, without)

    def check(self, document, without):
        assert places(document) == [one for one in self.job.places if one[2] not in without]
        assert all(rank["threads"][0]["frames"] for rank in document["ranks"])
        reasons = {one["host"]: one["reason"] for one in document["missing"] if one["host"]}
        assert set(reasons) == set(without)
        return reasons

    def clients(self, host):
        """Where the host's logins have come from, the latest last."""
        log = self.cluster.outside(f"/log/sshd.{host}").read_text().splitlines()
        names = ("login", *NODES)
        return [names[int(one.split()[5].split(".")[3]) - 1] for one in log if "Accepted" in one]

    def left_nothing(self):
        def left():
            found = []
            for host in ("login", *NODES):
                for process in self.cluster.processes(host).values():
                    with contextlib.suppress(psutil.Error):
                        found += [process] if "padbpy" in " ".join(process.cmdline()) else []
            return found

        wait_for(lambda: not left(), "padbpy's processes to exit", seconds=20)
        return self.cluster.unharmed(self.job)


@pytest.fixture
def site(running_cluster, job):
    with contextlib.ExitStack() as undo:
        yield Site(running_cluster, job, undo)


@modes("tree")
def test_a_noisy_tcsh_and_a_narrow_fanout_do_no_harm(site, mode):
    users = site.cluster.outside("/etc/passwd").read_text()
    site.write("/etc/passwd", users.replace("/home/alice:/bin/bash", "/home/alice:/usr/bin/tcsh"))
    site.write("/home/alice/.cshrc", NOISE.replace(">/dev/stderr", "| tee /dev/stderr"))
    site.look(mode, "-Ofanout=2")
    assert site.clients("v16")[-1] == ("v5" if mode == "tree" else "login")
    assert site.left_nothing()


@wide
@modes()
def test_a_full_report_through_a_noisy_bash(site, mode):
    site.write("/home/alice/.bashrc", NOISE)
    site.look(mode, "--full-report")
    assert site.result.document["diagnosis"]["verdict"] == "hung"


@wide
@modes()
def test_the_agents_code_reaches_a_node_that_asks_for_it(site, mode):
    (agent,) = site.cluster.outside(VENV).glob("lib/*/site-packages/padbpy/agent")
    hidden = f"/{agent.relative_to(site.cluster.folder)}"
    site.cluster.shell(f"mount -t tmpfs tmpfs {hidden}", user="root", host="v15")
    site.undo.callback(site.cluster.shell, f"umount {hidden}", user="root", host="v15")
    site.look(mode)


@wide
@modes()
def test_a_refused_login_is_named_with_its_reason(site, mode):
    site.on_login("v15", "echo 'you have no job here' >&2; exit 1")
    assert "you have no job here" in site.look(mode, without=["v15"])["v15"]


@wide
@modes()
def test_a_login_that_stalls_costs_only_its_ranks(site, mode):
    site.on_login("v15", "read; exit")
    reasons = site.look(mode, "-Oconnect-timeout=3", "-Ofanout=2", without=["v15"])
    assert "no answer within 3 s" in reasons["v15"]
    assert site.left_nothing()


@wide
@pytest.mark.parametrize("mode", ["pdsh", "clush", "tree", "paramiko", None])
def test_a_link_that_is_down_costs_only_its_ranks(site, mode):
    site.unplug("v15")
    site.look(mode, "-Oconnect-timeout=3" if mode else "--full-report", without=["v15"])


@wide
@pytest.mark.parametrize("mode", ["rmgr", "ssh", "pdsh", "tree", "paramiko"])
def test_a_node_that_stalls_between_answers_costs_only_its_ranks(site, mode):
    command = site.command(mode, "-x", "--watch", "-Ointerval=0.5", "-Otimeout=2")
    with site.cluster.popen(*command, stdout=subprocess.PIPE) as run:
        family = psutil.Process(run.pid)
        try:
            site.check(json.loads(run.stdout.readline()), ())
            there = site.cluster.processes("v15").values()
            (agent,) = (p for p in site.cluster.agents() if p in there and "python" in p.name())
            # Between looks, when it holds no rank.
            agent.suspend()
            try:
                document = next(d for d in map(json.loads, run.stdout) if d["missing"])
            finally:
                with contextlib.suppress(psutil.NoSuchProcess):
                    agent.resume()
        finally:
            for process in family.children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    if process.name() == "padbpy":
                        process.send_signal(signal.SIGKILL)
    assert "did not answer within 2 s" in site.check(document, ["v15"])["v15"]
    assert site.left_nothing()


@wide
@pytest.mark.parametrize("mode", ["ssh", "tree"])
def test_an_answer_that_stops_halfway_costs_only_its_ranks(site, mode):
    cut = '[ $1 = v15 ] || exec ssh "$@"\n'
    cut += 'ssh "$@" | { dd bs=1 count=300 status=none; cat >/dev/null; }'
    shell = site.write("rsh", f"#!/bin/sh\n{cut}\n", 0o755)
    reasons = site.look(mode, f"-Oremote-shell={shell}", "-Otimeout=5", without=["v15"])
    assert "did not answer within 5 s" in reasons["v15"]


@wide
@pytest.mark.parametrize("mode", ["ssh", "pdsh", "tree"])
def test_a_remote_shell_is_given_only_a_host_and_a_command(site, mode):
    script = '#!/bin/sh\n[ $# = 2 ] || { echo "bad option $1" >&2; exit 1; }\nexec ssh "$@"\n'
    site.look(mode, f"-Oremote-shell={site.write('rsh', script, 0o755)}")


@wide
def test_clush_honours_its_configuration(site):
    script = f'#!/bin/sh\necho "$@" >>{OWN}/calls\nexec ssh "$@"\n'
    path = site.write("site-ssh", script, 0o755)
    options = "ssh_options: -oCompression=no\nssh_user: alice\nfanout: 1"
    site.write("clush.conf", f"[Main]\nssh_path: {path}\n{options}\n")
    site.look("clush")
    calls = site.cluster.outside(f"{OWN}/calls").read_text().splitlines()
    assert len(calls) == 4
    assert all("-oCompression=no" in call and "-l alice" in call for call in calls)


@wide
def test_a_faulty_topology_is_a_reason(site):
    site.write("topology.conf", "login v5\n")
    result = site.cluster.run(*site.command("clush", "-x")).expect(1)
    assert "topology.conf" in result.document["missing"][0]["reason"]


@wide
def test_a_dead_gateway_is_named_and_costs_only_its_nodes(site):
    site.write("topology.conf", "[routes]\nlogin: v[5-6]\nv5: v15\nv6: v16\n")
    site.on_login("v6", "exit 1")
    assert "gateway v6" in site.look("clush", without=["v6", "v16"])["v16"]


@wide
def test_a_gateway_stands_in_for_its_dead_peer(site):
    site.write("topology.conf", "[routes]\nlogin: v[5-6]\nv[5-6]: v[15-16]\n")
    site.on_login("v6", "exit 1")
    site.look("clush", without=["v6"])


@wide
def test_gateways_behind_gateways(site):
    site.write("topology.conf", "[routes]\nlogin: v5\nv5: v6\nv6: v[15-16]\n")
    site.look("clush")
    assert site.clients("v16")[-1] == "v6"
    site.on_login("v6", "exit 1")
    assert "gateway v6" in site.look("clush", without=["v6", "v15", "v16"])["v16"]


# The figures in which any two looks at a hung job differ.
PASSING = re.compile(
    r"(elapsed|window|cpu)_seconds|output_age|cpus_busy.*|(peak_)?memory_bytes.*|runnable.*|crowds"
)


def untimed(text):
    return re.sub(r"(running for|output) \d[\dhms]*", r"\1 some time", text)


def steady(value):
    """Without those figures, or where within MPI_Recv a rank was caught spinning."""
    if isinstance(value, list):
        names = [one.get("function") if isinstance(one, dict) else None for one in value]
        return [*map(steady, value[names.index("PMPI_Recv") if "PMPI_Recv" in names else 0 :])]
    if isinstance(value, dict):
        return {key: steady(one) for key, one in value.items() if not PASSING.fullmatch(key)}
    return untimed(value) if isinstance(value, str) else value


def test_two_gateways_give_the_same_report_as_none_in_one_message_a_round(site):
    site.write("/home/alice/.ssh/config", "Host gw1\n HostName v5\nHost gw2\n HostName v6\n")
    tap = f'#!/bin/sh\nf={OWN}/$(uname -n)-$1\ntee $f.sent | ssh "$@" | tee $f.heard\n'
    flags = ["--full-report", "-Olaunch-mode=clush", "-Ogdb-budget=2m", "-Otimeout=2m"]
    flags += [f"-Oremote-shell={site.write('rsh', tap, 0o755)}", "-Oconnect-timeout=1m"]
    folder = site.cluster.outside(OWN)

    def report():
        for tapped in folder.glob("*-*.*"):
            tapped.unlink()
        saved = f"{OWN}/saved.json"
        text = site.cluster.padbpy(*flags, "--save", saved, site.job.id, environ=site.environ).out
        return text, site.cluster.padbpy("-i", saved, "--json").document

    flat_text, flat = report()
    site.write("topology.conf", "[routes]\nlogin: gw[1-2]\ngw1: v[5,15]\ngw2: v[6,16]\n")
    text, document = report()
    site.check(document, ())
    assert "HUNG: ranks [0-7] wait for each other" in text and "int argc = 1" in text
    assert untimed(text) == untimed(flat_text)
    assert steady(document) == steady(flat)

    assert site.left_nothing()
    ways = {"login-gw1", "login-gw2", "v5-v5", "v5-v15", "v6-v6", "v6-v16"}
    assert {tapped.stem for tapped in folder.glob("*.heard")} == ways
    sent = [json.loads(line) for line in (folder / "v6-v16.sent").read_text().splitlines()]
    assert {"Find", "Inspect", "ReadVariables"} <= {request["op"] for request in sent}
    assert [one["body"][0] for one in sent if one["op"] == "ReadVariables"] == [{}]
    for gateway in ("gw1", "gw2"):
        lines = (folder / f"login-{gateway}.heard").read_bytes().splitlines()
        _ready, _greetings, *rounds = filter(None, map(framing.Reassembler().feed, lines))
        assert len(rounds) == len(sent)


@wide
def test_paramiko_refuses_unknown_changed_and_revoked_keys(site):
    key = site.cluster.outside("/etc/host_key.pub").read_text()
    other = site.cluster.outside("/home/bob/.ssh/id_ed25519.pub").read_text()
    lines = f"v*,!v6,!v15 {key}v15 {other}@revoked v16 {key}"
    site.write("/home/alice/.ssh/known_hosts", lines)
    reasons = site.look("paramiko", without=["v6", "v15", "v16"])
    assert "no known_hosts" in reasons["v6"]
    assert "differs" in reasons["v15"] and "revoked" in reasons["v16"]


@wide
def test_paramiko_follows_ssh_config(site):
    key = site.cluster.outside("/etc/host_key.pub").read_text()
    known = site.write("known", f"v5,alias,10.77.0.4 {key}")
    site.write(
        "/home/alice/.ssh/config",
        f"UserKnownHostsFile {known}\n"
        "Host v6\n HostKeyAlias alias\n ProxyJump v5\n"
        "Host v15\n HostName 10.77.0.4\n ProxyCommand ssh -W %h:%p v5\n"
        "Host v16\n StrictHostKeyChecking accept-new\n",
    )
    site.look("paramiko")
    assert [site.clients(host)[-1] for host in NODES] == ["login", "v5", "v5", "login"]
    assert "new host key for v16" in site.result.err
    assert "\nv16 ssh-ed25519 " in site.cluster.outside(known).read_text()


@wide
def test_paramiko_uses_the_agent_and_never_asks_for_a_passphrase(site):
    locked = f"{OWN}/locked"
    site.cluster.shell(f"cp .ssh/id_ed25519 {locked}; ssh-keygen -q -p -N secret -f {locked}")
    site.write("/home/alice/.ssh/config", f"Host v15\n IdentityFile {locked}\n")
    assert "passphrase" in site.look("paramiko", without=["v15"])["v15"]
    site.environ += ["ssh-agent", "sh", "-c", 'ssh-add -q && exec "$@"', "sh"]
    site.look("paramiko")


@wide
def test_paramiko_stands_in_where_there_is_no_ssh(site):
    site.cluster.shell(f"ln -s /usr/bin/scontrol /usr/bin/squeue /usr/bin/sinfo {OWN}")
    site.environ.append(f"PATH={OWN}")
    site.look(None, "-Ormgr=slurm")
