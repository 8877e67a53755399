import re
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from padbpy import hostlist
from padbpy.errors import UsageError
from padbpy.hostlist import check_host, compress, expand
from tests.support import SAMPLES

READERS = {
    "slurm": expand,
    "pdsh": expand,
    "pbs": hostlist.exec_host,
    "pbs-vnode": hostlist.exec_vnode,
    "lsf": hostlist.lsf_exec_host,
    "lsf-mcpu": hostlist.lsf_mcpu_hosts,
}
ROWS = [line.split("\t") for line in (SAMPLES / "hostlists.tsv").read_text().splitlines()]
NAMES = st.from_regex(r"[ab0][ab019.-]{0,6}", fullmatch=True) | st.builds(
    "r{}n{}{}".format,
    st.integers(1, 2),
    st.builds(str.zfill, st.integers(7, 12).map(str), st.integers(1, 3)),
    st.sampled_from(["", "-ib0"]),
)


@pytest.mark.parametrize(("text", "reading", "note"), ROWS, ids=[row[0] for row in ROWS])
def test_recorded_lists(text, reading, note):
    syntax = note[1 : note.index("]")]
    typed = syntax.startswith("pbs") and text != "--"
    for read in [READERS[syntax], *[expand] * typed]:
        if reading == "ERROR":
            with pytest.raises(UsageError) as caught:
                read(text)
            assert caught.value.remedy
        else:
            assert ",".join(read(text)) == reading


@pytest.mark.parametrize(
    "text",
    [
        " v5, v6 ,\tv7 ",
        "v5\r\nv6\r\nv7\r\n",
        "\ufeffv5\u00a0v6\u00a0v7",
        "v[5\u20137]",
        "v[5, 6 - 7]",
        "v5/0,2 + v6/1 + v7/0",
        "v5/cpus=0-3,8/mems=0,v[6-7]/cpus=0/mems=0",
        "v5:15002/0*4+v6:15002/0*4+v7:15002/0",
    ],
)
def test_lists_as_typed(text):
    assert expand(text) == ("v5", "v6", "v7")


@pytest.mark.parametrize(
    "text",
    [
        *["-v", "-oProxyCommand=x", "n1,-oProxyCommand=x", "-v/0", "n1/0+-v/0", "(-v:ncpus=1)"],
        *["n1;id", "$(id)", "`id`", "n1|n2", "n1/0;id", "user@n1", "n{}", "n1\0", "n\u0661"],
        *[
            "n[\u0661]",
            "n1/",
            "n" + "/a=1" * 50 + "!",
            "n" * 256,
            "n" * 254 + "[9-10]",
            "n[" + "9" * 5000 + "]",
        ],
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_unsafe_names_are_refused(text):
    for read in (expand, check_host):
        with pytest.raises(UsageError):
            read(text)


def test_a_name_may_not_end_in_a_newline():
    with pytest.raises(UsageError):
        check_host("n1\n")


@pytest.mark.parametrize(
    "text",
    [
        "n[0-1000000]",
        "r[1-1000]n[1-1001]",
        "a[1-600000],b[1-600000]",
        "a[1-600000]/0+b[1-600000]/0",
        "n1,-n[1-999999999999]",
    ],
)
def test_too_many_hosts_are_refused_before_expanding(text):
    start = time.process_time()
    with pytest.raises(UsageError, match="1,000,000"):
        expand(text)
    assert time.process_time() - start < 0.1


def test_a_million_hosts_are_allowed():
    assert len(expand("r[1-1000]n[1-1000]")) == 1_000_000


@pytest.mark.parametrize(
    "text",
    [
        *["", "v5", "v[5-6,15-16]", "n[5,1-2]", "n[098-101]", "n[1,01,001]", "b2,a[1-2],b1"],
        *["r1n[01-02],r2n[01-02]", "n[01-20].c3.example.org", "192.0.2.[9-11]"],
    ],
)
def test_compress(text):
    assert compress(expand(text)) == text


def test_compress_for_old_slurm():
    assert compress(expand("n[1-2]-ib,m[1-2]"), suffixes=False) == "n1-ib,n2-ib,m[1-2]"


def test_a_hundred_thousand_hosts_round_trip():
    hosts = tuple(f"n{number * 7919 % 100_003}" for number in range(100_000))
    start = time.process_time()
    assert expand(compress(hosts)) == hosts
    assert hostlist.exec_host("+".join(f"{host}/0*4" for host in hosts)) == hosts
    assert time.process_time() - start < 10


@given(st.lists(NAMES, unique=True), st.booleans())
def test_compress_round_trips(hosts, suffixes):
    assert expand(compress(hosts, suffixes=suffixes)) == tuple(hosts)


@given(st.lists(st.tuples(NAMES, st.sampled_from(["", "/0", "/0*4", "/0-3,8", "/cpus=0/mems=1"]))))
def test_exec_host_keeps_first_mentions_in_order(terms):
    text = "+".join(host + slots for host, slots in terms)
    assert hostlist.exec_host(text) == tuple(dict.fromkeys(host for host, _ in terms))


@given(st.text("n12-,[]/+*:() ;$=\n", max_size=14) | st.text(max_size=8))
def test_any_text_gives_safe_names_or_a_usage_error(text):
    for read in READERS.values():
        try:
            hosts = read(text)
        except UsageError:
            continue
        assert len(set(hosts)) == len(hosts)
        assert all(re.fullmatch(r"\w[\w.-]*", host, re.ASCII) for host in hosts)
