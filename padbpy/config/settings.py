"""The table of settings. A new setting is one more field."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import field, fields
from typing import TypeVar

from padbpy.config import values
from padbpy.lazy import dataclass

T = TypeVar("T")


def _row(read: Callable[[str], T], default: str, help: str) -> T:
    """A setting's type, its default as a user would write it, and its line in -Ohelp."""
    return field(default=read(default), metadata={"read": read, "help": help})


@dataclass(frozen=True)
class Settings:
    """A field is the setting of the same name, with hyphens for its underscores."""

    scripts: tuple[str, ...] = _row(
        values.names, "bash,sh,dash,ash,perl,xterm", "Wrapper programs to skip in finding a rank"
    )
    rmgr: str | None = _row(values.manager, "", "The resource manager; detected when unset")
    mpirun: tuple[str, ...] = _row(
        values.names,
        "mpirun,orterun,srun,mpdrun,prun,mpiexec,prterun,mpiexec.hydra,mpirun_rsh",
        "Programs that launch MPI jobs",
    )
    launch_mode: tuple[str, ...] = _row(
        values.launch_modes,
        "local,rmgr,ssh",
        "Ways onto a node, tried in order: local, rmgr, ssh, pdsh, clush, paramiko",
    )
    remote_shell: str = _row(
        values.command, "", "The remote shell, such as rsh or ssh -p 2222; ssh when unset"
    )
    group_wrapper: str = _row(
        values.wrapper,
        "sg {group} -c {command}",
        "Runs a command under the job's group; with {user}, as its owner",
    )
    slurm_job_step: str | None = _row(values.step, "", "Report only this step of a Slurm job")
    pbs_server: str | None = _row(values.server, "", "The PBS server, if not qstat's default")
    pbs_log_dir: str = _row(str, "", "PBS's server_logs folder; looked for when unset")
    gatekeeper_log: str = _row(str, "", "The Globus gatekeeper's log, for --trace")
    recent: float = _row(values.deadline, "24h", "How far back --jobs --finished looks")
    stack_shows_params: bool = _row(values.boolean, "no", "Show each function's parameters")
    stack_shows_locals: bool = _row(values.boolean, "no", "Show each function's local variables")
    stack_strip_below: tuple[str, ...] = _row(
        values.functions,
        "main,__libc_start_main,start_thread",
        "Hide the frames that called these functions",
    )
    stack_strip_above: tuple[str, ...] = _row(
        values.functions,
        "elan_waitWord,elan_pollWord,elan_deviceCheck,opal_condition_wait,opal_progress",
        "Hide the frames that these functions called",
    )
    strip_below_main: bool = _row(values.boolean, "yes", "Apply stack-strip-below to -x")
    strip_above_wait: bool = _row(values.boolean, "yes", "Apply stack-strip-above to -x")
    thread_id: int | None = _row(values.whole_or_unset, "", "Show only this thread, counted from 1")
    max_distinct_values: int = _row(
        values.whole, "3", "The most values of one variable to list in a stack tree"
    )
    rankspec_length: int = _row(values.whole, "5", "The most ranges in a list of -t; 0 for all")
    tree_indent: int = _row(values.whole, "1", "Spaces for each level of -t")
    proc_format: str = _row(
        values.some_text,
        "rank,hostname,pid,vmsize,vmrss,stat.state=S,load1=uptime,pcpu=%cpu,stat.processor=lcore,"
        "name=command",
        "The columns of --proc-summary, each as field or field=heading",
    )
    proc_sort_key: str = _row(values.some_text, "rank", "The field or heading to sort them by")
    reverse_sort_order: bool = _row(values.boolean, "no", "Sort --proc-summary downwards")
    nprocs_output: int | None = _row(values.whole_or_unset, "", "The most rows of --proc-summary")
    proc_show_header: bool = _row(values.boolean, "yes", "Print the headings of --proc-summary")
    column_seperator: str = _row(str, "  ", "What goes between the columns of --proc-summary")
    proc_shows_proc: bool = _row(values.boolean, "yes", "--proc-info shows each thread's status")
    proc_shows_stat: bool = _row(values.boolean, "no", "--proc-info names each field of stat")
    proc_shows_fds: bool = _row(values.boolean, "no", "--proc-info shows open files")
    proc_shows_maps: bool = _row(values.boolean, "no", "--proc-info shows memory maps")
    command: str = _row(
        values.some_text, "readlink /proc/%p/exe", "What --command runs; %p is a pid and %r a rank"
    )
    lstopo_command: str = _row(values.some_text, "lstopo --pid %p -.txt", "What --lstopo runs")
    signal: str = _row(values.signal_name, "TERM", "What --kill sends")
    redact: bool = _row(
        values.boolean, "no", "Leave out values, arguments and source, for posting in public"
    )
    verbose: int = _row(values.whole, "0", "As -v, given this many times")
    timeout: float = _row(
        values.deadline, "30s", "Time for each scheduler command and each question put to a node"
    )
    connect_timeout: float = _row(values.deadline, "10s", "Time for an agent to start on a node")
    fanout: int = _row(values.count, "64", "The most ssh logins in progress at once")
    gdb: str = _row(values.program, "gdb", "The gdb to run on the nodes")
    gdb_budget: float = _row(
        values.seconds, "10s", "Time that --full-report spends on parameters and locals"
    )
    progress_window: float = _row(
        values.deadline, "1s", "Time for which the ranks are watched, to reach a verdict"
    )
    stall_timeout: float = _row(
        values.seconds, "30s", "Time after which a wait for a file, pipe, lock or child is a hang"
    )
    profile_time: float = _row(values.deadline, "10s", "Time for which --profile samples a job")
    sweep_jobs: int = _row(values.count, "16", "The most jobs that --sweep looks at side by side")
    interval: float = _row(
        values.deadline, "10s", "Time between the refreshes of --watch, and the checks of --run"
    )
    watch_clears_screen: bool = _row(
        values.boolean, "yes", "On a terminal, --watch clears the screen for each refresh"
    )
    hang_timeout: float = _row(
        values.deadline, "10m", "Time for which a job must stay hung before --run acts"
    )
    hang_kill: str = _row(
        values.choice("auto", "always", "never"),
        "auto",
        "Whether --run ends a hung job: always, never, or auto if the wait cannot end by itself",
    )
    hang_command: str = _row(
        str, "", "What --run runs at each report, with that as its input, before it ends anything"
    )
    hang_command_timeout: float = _row(values.deadline, "5m", "Time that hang-command may take")
    unwinder: str = _row(
        values.choice("auto", "gdb", "gdb-attach"),
        "auto",
        "How stacks are read: auto, gdb or gdb-attach",
    )
    mpi_dll: str = _row(str, "", "Read message queues through this DLL, not padbpy's own readers")
    mpi_layouts: str = _row(str, "", "A folder for the layouts that --learn-mpi makes")
    debuginfod: bool = _row(
        values.boolean, "no", "Download debugging information from DEBUGINFOD_URLS"
    )


READERS: dict[str, Callable[[str], object]] = {
    row.name.replace("_", "-"): row.metadata["read"] for row in fields(Settings)
}

# Sites have these of padb's keys in their files already, so they are not misspellings.
WITHOUT_EFFECT = frozenset(
    """
    backend-debugger check-signon dflag edb edbopt gdb-retry-count inner-callback local-fd-name
    lsf-job-offset lsf-mode lstopo-show-warning minfo mpi-watch-file orte-job-step out-format
    port-range prun-exittimeout prun-timeout show-all-groups show-all-stats show-group-members
    stats-name stats-raw stats-reverse stats-short stats-sort-key tree-width
    """.split()  # noqa: SIM905
)
# Values that padb takes and padbpy cannot.
VALUES_WITHOUT_EFFECT = {
    "rmgr": "rms|mpd|lsf-rms|local-qsnet",
    "interval": "0+[sm]?|[0-9]{7,}s?|[0-9]{6,}m",
    "mpi-dll": "auto",
    "pbs-server": r"\S*,\S*",
}
# Quotes and spaces are part of these values.
VERBATIM = ("command", "hang-command", "lstopo-command", "column-seperator")
# They shape what is printed and do nothing else, so a snapshot file may set them.
OF_LAYOUT = tuple(
    """
    stack-shows-params stack-shows-locals stack-strip-below stack-strip-above strip-below-main
    strip-above-wait thread-id max-distinct-values rankspec-length tree-indent proc-format
    proc-sort-key reverse-sort-order nprocs-output proc-show-header column-seperator
    proc-shows-proc verbose
    """.split()  # noqa: SIM905
)


def layout_settings(settings: Settings) -> dict[str, str]:
    """As text that `READERS` takes."""
    found = ((key, getattr(settings, key.replace("-", "_"))) for key in OF_LAYOUT)
    return {key: value if isinstance(value, str) else _plain(value) for key, value in found}


def describe_settings(settings: Settings) -> str:
    """The text of -Ohelp, which is also a valid settings file."""
    return "\n\n".join(
        f"# {row.metadata['help']}\n"
        f"{row.name.replace('_', '-')} = {_written(getattr(settings, row.name))}".rstrip()
        for row in fields(settings)
    )


def _written(value: object) -> str:
    text = _plain(value)
    return f'"{text}"' if "#" in text or text != text.strip() else text


def _plain(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.10g}s"
    return ",".join(value) if isinstance(value, tuple) else "" if value is None else str(value)
