"""`python -m tests.bench.page_picture` makes docs/page.png from a real hang, its host renamed."""

import tempfile
from dataclasses import replace
from pathlib import Path

from padbpy.collect.rounds import Parts
from padbpy.collect.session import collect
from padbpy.config.settings import Settings
from padbpy.model.ranks import RankTable
from padbpy.page.document import render
from padbpy_plugins.mpirun import Mpirun
from tests.support import ROOT
from tests.support.browser import chromium, opened
from tests.support.jobs import OPEN_MPI, build, mpi_job

HOST, PROGRAM = "node1", "/home/alice/unpaired_tag"


def main():
    settings = Settings()
    manager = Mpirun(settings)
    wants = Parts(True, True, "some", progress=True, usage=True, sources=True)
    with mpi_job(OPEN_MPI, 8, build("unpaired_tag.c", OPEN_MPI)) as job:
        (seen,) = collect(manager.job(job.id), manager, settings, wants)
    seen = replace(
        seen,
        job=replace(seen.job, hosts=(HOST,), owner="alice", name=None, elapsed_seconds=None),
        table=RankTable.of(replace(rank, host=HOST, exe=PROGRAM) for rank in seen.ranks),
        progress=replace(seen.progress, output_age=None, output=()),
    )
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        path = Path(folder) / "page.html"
        path.write_text(render([seen], settings))
        with opened(browser, path, width=1280, height=1000) as page:
            page.screenshot(path=ROOT / "docs" / "page.png")


if __name__ == "__main__":
    main()
