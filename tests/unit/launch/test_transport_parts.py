import os
import subprocess

from hypothesis import given
from hypothesis import strategies as st

from padbpy.launch import pdsh
from padbpy.launch.link import ending
from padbpy.launch.ssh_config import Config

HOSTS = st.from_regex(r"[a-z][a-z0-9.-]{0,9}", fullmatch=True)


@given(HOSTS, st.binary(), st.booleans())
def test_pdsh_lines_keep_their_host_and_text(host, text, own):
    line = b"pdsh@login: " * own + host.encode() + b": " + text
    assert pdsh.parse(line) == (host, text, own)


@given(st.binary())
def test_any_pdsh_line_is_read(line):
    assert line.endswith(pdsh.parse(line).text)


def feed(token, pid, line):
    commands = pdsh.feeders(token, [pid], line)
    return b"".join(subprocess.check_output(command, shell=True) for command in commands)


def test_a_long_line_reaches_its_holder_and_no_other_process():
    line = os.urandom(200_000).hex().encode() + b"\n"
    command = pdsh.holder("mine", "exec wc -L")
    with subprocess.Popen(command, shell=True, stdin=-1, stdout=-1) as held:
        pid = int(next(one for one in held.stdout if b"holds" in one).split()[-1])
        assert b"fed" not in feed("other", pid, line + line[:9])
        assert b"fed" not in feed("mine", os.getpid(), b"x\n")
        assert b"ended" not in feed("mine", pid, line)
        os.kill(pid, 15)
        assert held.stdout.read().split() == [b"400000", b"mine", b"ended", b"0"]


def test_a_banner_is_never_given_as_the_reason():
    assert ending(255, "Permission denied", greeted=False) == "Permission denied"
    assert ending(1, "Hi", greeted=False) == 'the login ended with status 1, after saying "Hi"'


def test_ssh_config(tmp_path):
    (tmp_path / "more").write_text("Host v5\n  Port=2222 # odd\n  User carol\n")
    (tmp_path / "config").write_text(
        "Include mor*\nHost v*\n HostName %h.ib\n ProxyJump a,bob@b:23\n ProxyCommand no\n"
        " UserKnownHostsFile /k/%h /k/all\nHost *\n User dave\n"
    )
    config = Config((str(tmp_path / "config"), str(tmp_path / "absent")))
    target = config.target("v5")
    assert target[:5] == (
        *("v5.ib", 2222, "carol"),
        ("[v5.ib]:2222", "v5.ib"),
        ("/k/v5.ib", "/k/all"),
    )
    assert target.proxy_command is None and not target.accepts_new
    jump = config.jump(target.jumps)
    assert (*jump[:3], jump.jumps) == ("b", 23, "bob", "a")
    assert config.target("v6")[:3] == ("v6.ib", 22, "dave")
