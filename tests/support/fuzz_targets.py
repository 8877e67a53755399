"""Functions that take any bytes, and raise only if padbpy gives something but a clear error."""

import base64
import contextlib
import gzip
import io
import json
import random
import zlib

from padbpy import hostlist
from padbpy.cli import replay
from padbpy.cli.parser import parse
from padbpy.config.settings import Settings
from padbpy.errors import PadbError, UsageError
from padbpy.features.compare import view
from padbpy.features.compare.moves import compare
from padbpy.launch.link import body_of
from padbpy.model.probes import Probed
from padbpy.model.stack import Frame
from padbpy.page.document import render
from padbpy.protocol import progress, requests, source
from padbpy.protocol.codec import Malformed, pack
from padbpy.protocol.framing import Reassembler, lines, sender_of
from padbpy.protocol.probes import Probes
from padbpy.protocol.whole_job import Measured, NodeCommands
from padbpy.store import reader
from tests.support import ROOT

SAMPLES = [path.read_bytes() for path in sorted(ROOT.glob("tests/samples/snapshots/*.json"))]
VIEWS = ["", "--json", "-j", "-x -t", "-X -c", "-Q", "--mpi-watch", "--usage", "--job-info"]
REQUESTS = [parse(["-i", "fuzzed", *flags.split()]) for flags in VIEWS]
VALUES = [None, 0, 1, -1, 2, 7, 99, 5000, 1 << 40, 1 << 63, -(1 << 63), 0.0, 1e-300, 1e18, -0.5]
VALUES += [True, False, [], {}, "", "any", "0-3", "3,3,1", "9-1", "0-999999999999", "\udc80\x1b["]
VALUES += ["MPI_Recv", "MPI_Finalize", "MPI_Barrier", "MPI_Waitall", "stopped", "polling", "moved"]
ANSWERS = (
    *(
        requests.Greeting,
        requests.Survey,
        requests.Inspection,
        progress.Activities,
        source.Variables,
    ),
    *(Probes, NodeCommands, Measured),
)


def snapshot_bytes(data, choice=0):
    try:
        saved = reader.parse(data, "fuzzed")
    except PadbError:
        return
    for request in (REQUESTS[0], REQUESTS[choice % len(REQUESTS)]):
        request = request._replace(settings=Settings(redact=choice % 7 == 6))
        out, err = contextlib.redirect_stdout(_sink()), contextlib.redirect_stderr(_sink())
        with out, err, contextlib.suppress(PadbError):
            replay.show(saved, "fuzzed", request)
    with contextlib.suppress(PadbError), reader.using("fuzzed"):
        if drawn := [one for one in saved.snapshots() if one.ranks]:
            render(drawn, Settings())
            list(view.lines(compare(drawn[0], drawn[-1])))


def snapshot(data):
    """The bytes choose edits that keep a sample valid JSON, so that they get past its syntax."""
    data = data.ljust(6, b"\0")
    document = json.loads(SAMPLES[data[0] % len(SAMPLES)])
    for start in range(2, min(len(data), 50) - 3, 4):
        places = list(_places(document))
        parent, key = places[int.from_bytes(data[start : start + 2], "big") % len(places)]
        action, number = data[start + 2] % 8, data[start + 3]
        alike = [one for one in VALUES if type(one) is type(parent[key])]
        if action == 0:
            del parent[key]
        elif action == 1:
            parent[key] = None
        elif action == 2:
            others = [p[k] for p, k in places if k == key and type(p[k]) is type(parent[key])]
            parent[key] = json.loads(json.dumps(others[number % len(others)]))
        else:
            choices = alike if action > 3 and alike else VALUES
            parent[key] = json.loads(json.dumps(choices[number % len(choices)]))
    snapshot_bytes(json.dumps(document).encode(), data[1])


def host_list(data):
    text = data.decode(errors="surrogateescape")
    readers = (hostlist.exec_host, hostlist.exec_vnode, hostlist.lsf_exec_host)
    for read in (hostlist.expand, *readers, hostlist.lsf_mcpu_hosts):
        with contextlib.suppress(UsageError):
            hosts = read(text)[:200]
            assert len(set(hosts)) == len(hosts) and all(map(hostlist.check_host, hosts))
            if hosts:
                assert set(hostlist.expand(hostlist.compress(hosts))) == set(hosts)


def framing(data):
    """As lines from an agent, and as the content of a sound frame."""
    framed = b"@padbpy 0123456789ab . %s @" % base64.b64encode(zlib.compress(data))
    for stream in (data, framed):
        assembler = Reassembler()
        for line in stream.split(b"\n"):
            with contextlib.suppress(Malformed):
                if sender_of(line) and (content := assembler.feed(line)) is not None:
                    for kind in ANSWERS:
                        assert isinstance(
                            body_of(kind, json.loads(json.dumps(content))), (kind, str)
                        )


def _sink():
    return io.TextIOWrapper(io.BytesIO(), encoding="utf-8")


def _places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if key != "columns":
            yield value, key
            if isinstance(item, (dict, list)):
                yield from _places(item)


def _frames():
    inspection = requests.Inspection(frames=(Frame("main", "a.c", 3, "a"),))
    for answer in (requests.Greeting("m"), inspection, Probes((Probed(1, (1, 2)),))):
        message = {"body": pack(answer), "host": random.Random(1).randbytes(900).hex()}
        yield b"banner\n" + b"".join(lines("0123456789ab", message))
        yield json.dumps({"body": pack(answer)}).encode()


HOSTS = [b"n[01-04],gpu7,-n02", b"r[1-2]n[01,03]-ib", b"n1/0-3,8+n2/0*4", b"4*hostA:2*hostB"]
HOSTS += [b"(a:ncpus=4)+(b[0]:ncpus=2+b[1]:mem=1gb)", b"v[5-6]/cpus=0-7/mems=0-1", b"a 2 b 4"]
# Each with what gives its first inputs.
TARGETS = {
    "snapshot-bytes": (snapshot_bytes, lambda: [*SAMPLES, gzip.compress(SAMPLES[0])]),
    "snapshot": (snapshot, lambda: [bytes([n, n, 1, n, 4, n]) for n in range(len(SAMPLES))]),
    "hostlist": (host_list, lambda: HOSTS),
    "framing": (framing, _frames),
}
