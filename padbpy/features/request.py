"""What the user asked for: the command line, parsed, and the settings."""

from __future__ import annotations

from typing import NamedTuple

from padbpy.config.settings import Settings
from padbpy.errors import UsageError
from padbpy.model.ranges import spans


class Request(NamedTuple):
    """A flag goes by its long name with underscores, and fills the field of that name, if any."""

    settings: Settings
    user: str | None = None
    job_id: str | None = None  # the one of `jobs` that a question is being asked about
    finished: bool = False
    resolve: bool = False
    given: tuple[str, ...] = ()  # the names of all the flags that were given, modes included
    # Which jobs and ranks.
    jobs: tuple[str, ...] = ()
    all: bool = False
    any: bool = False
    all_users: bool = False
    rank: tuple[str, ...] = ()  # as typed; see `ranks`
    hosts: str | None = None
    group_id: tuple[str, ...] = ()
    # How they are shown.
    tree: bool = False
    compress: bool = False
    compress_long: bool = False
    json: bool = False
    prometheus: bool = False
    verbose: int = 0
    watch: bool = False
    # Files to read and to write.
    input_file: str | None = None
    compare: tuple[str, ...] = ()
    core: str | None = None
    exe: str | None = None
    save: str | None = None
    html: str | None = None
    folded: str | None = None
    print: str | None = None  # the expression
    command: tuple[str, ...] = ()  # what --run runs, or the launcher for --learn-mpi
    learn_mpi: str | None = None  # the compiler
    # Where the settings come from, and what is logged.
    overrides: tuple[str, ...] = ()  # KEY=VALUE, from -O and then from flags that are settings
    config_file: str | None = None
    norc: bool = False
    debug: tuple[str, ...] = ()
    debug_file: str | None = None

    @property
    def output_files(self) -> list[str]:
        return [path for path in (self.save, self.html, self.folded) if path is not None]

    def ranks(self) -> tuple[range, ...] | None:
        """Those of -r, or None for all. Raises `UsageError`."""
        if not self.rank:
            return None
        try:
            ranks = tuple(span for text in self.rank for span in spans(text))
            if not ranks:
                raise ValueError("it names no rank")
        except ValueError as error:
            raise UsageError(f"-r: {error}", remedy="write it like -r 2 or -r '[0,2-3]'") from None
        return ranks
