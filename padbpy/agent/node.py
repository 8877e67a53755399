"""What an agent remembers between requests, and its answer to each."""

from __future__ import annotations

import gc
import os
import sys
from typing import TYPE_CHECKING

from padbpy.agent import signalling
from padbpy.agent.ranks.survey import Chosen, survey
from padbpy.model.job import Marks
from padbpy.model.probes import Describe, Execute, Ping, Probes
from padbpy.model.protocol import (
    Activities,
    Deepen,
    Depth,
    Find,
    Inspect,
    Inspection,
    Observe,
    Observed,
    Options,
    Revisit,
    Survey,
    machine_id,
)
from padbpy.model.ranges import spans
from padbpy.model.signals import Signal, Signalled

if TYPE_CHECKING:
    from padbpy.agent.inspector import Inspector
    from padbpy.agent.progress.watch import Watch
    from padbpy.agent.usage.meter import Meter
    from padbpy.model.commands import ListCommands, NodeCommands
    from padbpy.model.sources import Quote, Quoted
    from padbpy.model.usage import Measure, Measured
    from padbpy.model.vitals import NodeVitals, TakeVitals


class Node:
    _options: Options
    _marks: Marks
    _chosen: list[Chosen]
    _members: list[int]  # the pids of all the job's processes
    _inspector: Inspector | None = None
    _inspected = False  # since the latest `Find`
    _watch: Watch | None = None
    _meter: Meter | None = None

    def find(self, request: Find, deadline: float) -> Survey:
        if self._inspector:
            gc.collect()  # each look leaves cycles that hold whole maps and pages
        self._options = options = request.options
        sys.path += [folder for folder in options.python_path if folder not in sys.path]
        # libdw and gdb go to the network for debug information whenever this is set.
        os.environ.pop("DEBUGINFOD_URLS", None)
        if options.debuginfod_urls:
            os.environ["DEBUGINFOD_URLS"] = options.debuginfod_urls
        answer, self._chosen, self._members = survey(request, deadline)
        self._marks, self._inspected = request.marks, False
        return answer

    def inspect(self, request: Inspect, deadline: float) -> Inspection:
        chosen = self._among(request.ranks)
        if not chosen:
            return Inspection()
        if self._inspector is None:
            from padbpy.agent.inspector import Inspector

            self._inspector = Inspector(self._options)
        self._inspected = True
        return self._inspector.inspect(chosen, request, deadline)

    def observe(self, request: Observe, deadline: float) -> Observed:
        self._watch = self._inspector.watch() if self._inspector and self._inspected else None
        if self._watch:
            self._watch.observe(request.seconds, deadline)
        return Observed()

    def revisit(self, request: Revisit, deadline: float) -> Activities:
        from padbpy.agent.progress import traces

        watch, self._watch = self._watch, None
        alike = watch.revisit(deadline) if watch else ()
        return Activities(alike, *traces.of_job(self._members, self._marks, deadline))

    def vitals(self, request: TakeVitals, deadline: float) -> NodeVitals:
        from padbpy.model.vitals import NodeVitals

        if not (self._inspector and self._inspected):
            return NodeVitals()
        return self._inspector.vitals(self._chosen, deadline)

    def deepen(self, request: Deepen, deadline: float) -> Depth:
        pids = request.pids.get(machine_id(), ())
        if not pids or self._inspector is None:
            return Depth()
        return self._inspector.deepen(pids, request.budget, deadline)

    def quote(self, request: Quote, deadline: float) -> Quoted:
        from padbpy.model.sources import Quoted

        files = request.files.get(machine_id(), ())
        return self._inspector.quote(files, deadline) if files and self._inspector else Quoted()

    def signal(self, request: Signal, deadline: float) -> Signalled:
        started = {one.process.pid: one.process.stat.started for one in self._chosen}
        return signalling.answer(request, started)

    def probe(self, request: Ping | Describe, deadline: float) -> Probes:
        from padbpy.agent import describe

        started = {one.process.pid: one.process.stat.started for one in self._among(request.ranks)}
        if isinstance(request, Ping):
            return describe.ping(request, started, deadline)
        return describe.describe(request, started, deadline) if started else Probes()

    def execute(self, request: Execute, deadline: float) -> Probes:
        from padbpy.agent.execute import execute

        return execute(request, self._among(request.ranks), self._options.path, deadline)

    def commands(self, request: ListCommands, deadline: float) -> NodeCommands:
        from padbpy.agent.commands.listing import list_commands

        return list_commands(request, self._marks, deadline)

    def measure(self, request: Measure, deadline: float) -> Measured:
        from padbpy.agent.usage.meter import Meter

        self._meter = self._meter or Meter()
        return self._meter.measure(request, self._marks, self._members, self._chosen, deadline)

    def _among(self, ranks: dict[str, str]) -> list[Chosen]:
        wanted = {launch: spans(text) for launch, text in ranks.items()}
        return [
            one
            for one in self._chosen
            if any(one.rank in span for span in wanted.get(one.launch, ()))
        ]
