"""padb's other ways of writing a flag: any letter case, and any prefix that is unique."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from padbpy.errors import UsageError

# Only padb's own flags may be shortened, so that a later flag can never break a script.
_SHORTENED = """
    all any command compress compress-long config-file config-option core core-stack
    create-secret-file deadlock debug debug-file exe file full-report group group-id help
    input-file list-rmgrs list-threads local-stats lstopo message-queue mpi-queue mpi-watch
    no-strip-above-wait no-strip-below-main norc nostrip-above-wait nostrip-below-main ping
    proc-format proc-info proc-summary rank set-debug show-jobs signal stack-trace
    stack-trace-full statistics-total strip-above-wait strip-below-main tree user verbose version
    watch
""".split()  # noqa: SIM905
_TAKE_A_JOB = ("--full-report", "--job-info", "--current-command", "--usage", "--trace")


def standard(words: Sequence[str], flags: Collection[str]) -> Iterator[str]:
    """`flags` are all that the parser knows."""
    for index, word in enumerate(words):
        if word == "--":
            yield from words[index:]
            return
        written, equals, value = word.partition("=")
        flag = _flag(written, flags) if written.startswith("--") and written[2:] else written
        if equals and flag in _TAKE_A_JOB and not value.startswith("-"):
            yield from (flag, value)
        else:
            yield flag + equals + value


def _flag(written: str, flags: Collection[str]) -> str:
    flag = written.lower().replace("_", "-")
    if flag in flags:
        return flag
    meant = [f"--{name}" for name in _SHORTENED if name.startswith(flag[2:])]
    if len(meant) > 1:
        raise UsageError(f"{written} is ambiguous", remedy=f"write one of {', '.join(meant)}")
    if "--kill".startswith(flag):
        raise UsageError(f"{written} is not taken for --kill", remedy="write --kill in full")
    return meant[0] if meant else written
