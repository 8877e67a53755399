"""Reading metrics as Prometheus does, answers that have every figure, and the manual's examples."""

import re
import shlex
from dataclasses import replace

from padbpy.model.accounting import Account
from padbpy.model.cluster import Cluster, Node, Partition, PlacedJob
from padbpy.model.job import Job
from padbpy.model.snapshot import Snapshot
from padbpy.model.sweep import Sweep, SweptJob
from padbpy.model.usage import NodeUsage, Usage
from padbpy.store.format import Report, Shown, begin, save
from tests.support import ROOT

MANUAL = (ROOT / "docs/monitoring.md").read_text()
MB = 1 << 20
STATUS = {"usage": 0, "node_map": 0, "sweep": 4}  # with each file of `saved_modes`
# Each name as a job has it, and as its label does.
HOSTILE = {
    **{
        text: text
        for text in (
            'a"b\\c\\',
            'x"} 1\npadbpy_forged{a="\\n',
            "#\t{{ $value }} 100%",
            "été\xa0計算\u3000👩\u200d🔬",
        )
    },
    "\x1b[2J\r\x00\x9b\u202e": r"\x1b[2J\r\x00\x9b\u202e",
    "caf\udce9 \ud800": r"caf\xe9 \ud800",
}
_LABEL = r'([a-z_]+)="((?:[^"\\\n]|\\[\\"n])*)"'
_SERIES = re.compile(rf"(padbpy_[a-z_]+)(\{{{_LABEL}(?:,{_LABEL})*\}})? (?P<value>[0-9.e+-]+)")


class Metrics:
    """It is strict: HELP and TYPE once and first, series together and unique, no timestamps."""

    def __init__(self, text):
        text = text if isinstance(text, str) else "".join(f"{line}\n" for line in text)
        assert text.endswith("\n")
        self.families = {}
        for family in re.split(r"^# HELP ", text, flags=re.M)[1:]:
            about, kind, *lines = family.removesuffix("\n").split("\n")
            name = about.split()[0]
            assert kind == f"# TYPE {name} {'counter' if name.endswith('_total') else 'gauge'}"
            assert lines and name not in self.families
            self.families[name] = series = [_series(name, line) for line in lines]
            assert len({frozenset(labels.items()) for labels, _ in series}) == len(series)
        assert text.startswith("# HELP ")

    def series(self, name, **wanted):
        found = self.families.get(f"padbpy_{name}", [])
        return [(labels, value) for labels, value in found if wanted.items() <= labels.items()]

    def by(self, label, name, **wanted):
        return {labels[label]: value for labels, value in self.series(name, **wanted)}

    def value(self, name, **wanted):
        """None if there is no such series."""
        ((_, value),) = self.series(name, **wanted) or [({}, None)]
        return value


def _series(name, line):
    match = _SERIES.fullmatch(line)
    assert match and match[1] == name, line
    labels = {
        key: re.sub(r"\\(.)", lambda found: found[1].replace("n", "\n"), text)
        for key, text in re.findall(_LABEL, match[2] or "")
    }
    assert {"job", "instance"}.isdisjoint(labels)
    return labels, float(match["value"])


def job(job_id="7", name="tide", state="running"):
    return Job(job_id, "slurm", state, "ada", ("n1",), name, elapsed_seconds=600)


def swept(verdict="hung", job_id="7", name="tide"):
    hung = {
        "suspects": (2,),
        "permanent": True,
        "hung_seconds": 90,
        "wasted_core_hours": 0.1,
        "bound": "about",
    }
    return SweptJob(
        job(job_id, name), verdict, "why", cpus=4, **(hung if verdict == "hung" else {})
    )


def running(job_id="7", name="tide", **changes):
    v2 = "cgroup v2"
    node = NodeUsage("n1", 4, 3.5, 2000.5, v2, 600 * MB, v2, 700 * MB, v2, 800 * MB, 900 * MB, 0, 0)
    usage = Usage(1.0, 3600, 800 * MB, (replace(node, **changes),), ())
    return Snapshot(job(job_id, name), None, ("usage",), usage=usage)


def finished(**changes):
    ending = "COMPLETED", "completed", 0, None, None, None
    account = Account("sacct", *ending, 4000, 7200, 1, 4, 9000.0, 800 * MB, 500 * MB)
    return Snapshot(job("6", state="finished"), account=replace(account, **changes))


def node(name="n1", **changes):
    whole = Node(name, "mixed", "MIXED", ("main",), ("7",), 8, 4, 4, 2.5, 900 * MB, 800 * MB, MB)
    return replace(whole, **changes)


def cluster(*nodes, name="tide"):
    placed = PlacedJob("7", "running", "ada", name, "main", 600)
    partition = Partition("main", "up", None, 1, 0, {"mixed": len(nodes)})
    return Cluster("slurm", nodes, (placed,), (partition,), ())


def saved(path, mode, *, flags=(), **content):
    save(replace(begin(Shown(mode, flags)), **content), str(path))
    return path


def saved_modes(folder, names=("tide",)):
    """A file for each mode, which between them have every metric, and a job for each name."""
    ids = {str(number): name for number, name in enumerate(names, 7)}
    reports = [Report((one,)) for one in (finished(), *(running(*pair) for pair in ids.items()))]
    nodes = [node(f"n{number}", reason=name) for number, name in ids.items()]
    lines = (*(swept("hung", *pair) for pair in ids.items()), swept("unknown", "6"))
    sweep = Sweep(lines, pending=2, suspended=0)
    return {
        "usage": saved(folder / "usage.json", "usage", reports=tuple(reports)),
        "node_map": saved(folder / "node_map.json", "node_map", cluster=(cluster(*nodes),)),
        "sweep": saved(folder / "sweep.json", "sweep", sweep=(sweep,)),
    }


def examples(language):
    return re.findall(rf"^```{language}\n(.*?)^```", MANUAL, re.M | re.S)


def install_script(folder, collected):
    """The manual's script, for a collector that reads the folder `collected`."""
    (text,) = examples("sh")
    script = folder / "padbpy-metrics"
    script.write_text(text.replace("/var/lib/prometheus/node-exporter", shlex.quote(collected)))
    script.chmod(0o755)


def cron_command(name, *folders):
    """The manual's line as cron runs it, with these folders at the front of its PATH."""
    setting, *lines = examples("crontab")[0].splitlines()
    (line,) = (line for line in lines if f" padbpy-metrics {name} " in line)
    assert not re.search(r"(?<!\\)%", line), "cron would end the command there"
    path = ":".join([*map(str, folders), setting.removeprefix("PATH=")])
    return ["env", "-i", f"PATH={path}", "/bin/sh", "-c", line.split(None, 6)[6]]
