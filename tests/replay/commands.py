"""The command lines that are replayed, by the name of their transcript under expected/."""

import re
from pathlib import Path

from tests.replay.player import INPUTS, Command
from tests.replay.record import RECORDINGS, file_names

EXPECTED = Path(__file__).parent / "expected"
REPORT = "v1-full-report.json"
SAMPLES = sorted(path.name for path in INPUTS[0].glob("*.json"))

OF_A_JOB = [
    *("--full-report", "-j", "-x", "-X", "-Q", "--mpi-watch", "--current-command", "--usage"),
    *("--job-info", "--trace", "--proc-summary", "--proc-info", "--list-threads", "--lstopo"),
    *("--ping", "--kill", "--command"),
]
OF_NO_JOB = ["--jobs", "--node-map", "--show-jobs", "--list-rmgrs"]
OTHER_MODES = [
    *(f"-i {REPORT}", "-i stacks.txt", f"--compare {REPORT} {REPORT}"),
    *("--core-stack --core=no-core --exe=no-program", "--demo", "--check"),
    *("--create-secret-file", "--run"),
]
MODES = [*OF_A_JOB, *OF_NO_JOB, *OTHER_MODES]
LAYOUTS = ["-t", "-c", "-C", "--json"]
OPTIONS = [
    *LAYOUTS,
    *("--save out/saved.json", "--html out/page.html", "--watch", "--resolve", "--finished"),
    *("--signal USR1", "--proc-format rank,pid", "--core no-core", "--exe no-program"),
    *("-a", "-A", "-u bob", "-r 1", "--hosts v5", "--group-id 0", "--no-strip-below-main"),
    *("--no-strip-above-wait", "--norc", "-Oredact=yes", "--config-file /dev/null", "-v"),
    *("--debug rmgr", "--debug-file out/log"),
]
SETTINGS = """
    stack-shows-params=yes stack-shows-locals=yes stack-strip-below=none stack-strip-above=main
    strip-below-main=no strip-above-wait=no thread-id=1 thread-id=2 thread-id=9
    max-distinct-values=1 rankspec-length=1 tree-indent=4 verbose=1
""".split()  # noqa: SIM905
PROCESS_SETTINGS = """
    proc-sort-key=pid proc-sort-key=nothing reverse-sort-order=yes nprocs-output=1
    proc-show-header=no column-seperator=, proc-shows-proc=no proc-shows-stat=no proc-shows-fds=no
    proc-shows-maps=no proc-format=rank=R,stat.state,nothing
""".split()  # noqa: SIM905
ODD_ONES = [
    *("", "7", "-x", "-x 9", "-x 7 8 9", "-x -- 7", "7 -x 8", "-t 7", "-xt 7", "-x -c -C 7"),
    *("-x -t -c 7", "--usage 8", "--usage 8 --json", "--job-info 7 8", "--job-info 7 9 --json"),
    *("--trace 7 9", "--check 7 8", "--full-report=7", "--job-info=7", "--trace=7", "--usage=-a"),
    *("--run", "--run true", "--run --", "-x -- --run", "--ful-report 7", "--nonsense", "-Z"),
    *("--FULL_REPORT 7", "--full 7", "--stack 7", "--co 7", "--ki 7", "--dead 7", "--job-i 7"),
    *("-q 7", "--message-queue 7", f"--file {REPORT} -x", "-s", "-g", "-D", "--dflag x"),
    *("--statistics-total", "--group", "--set-debug", "--local-stats", "-r", "-x -r x 7"),
    *("-x -r '' 7", "-x -r 3-1 7", "-x --hosts '' 7", "-x --hosts 'v[' 7", "-x -a -A", "-x -a 7"),
    *("--kill --signal NONE 7", "-x --save - 7", "-x --html '' 7", "--compare a", "--compare a b"),
    *("-x --save out/a --html out/a 7", f"-i {REPORT} --save {REPORT}", "-i nothing", "-i ."),
    *("-i -", "-i - --watch", "-i /dev/null", "-i v1-fields.txt", f"-i {REPORT} -r 99"),
    *(f"-i {REPORT} --save no/such", f"-i {REPORT} --html no/such", "-i stacks.txt -r 99"),
    *("--core-stack", "--core-stack --core no-core", "--completion fish", "--completion"),
    *("-x -Onothing=1 7", "-x -Otimeout 7", "-x -Otimeout=x 7", "-x -Ormgr=none 7"),
    *("-x -Oedb=x 7", "-x -Otimout=1 7", "-x --config-file nothing 7", "-x --debug nothing 7"),
    *("-x --debug-file no/such 7", "-x -vv 7", "-x --debug config 7", "--strip-below-main -x 7"),
    *("--nostrip-above-wait -x 7", "--job-info 7 --save out/saved.json.gz"),
]


def _whole(*lines, columns=0):
    return [Command(line, True, columns) for line in lines]


def _line(*flags, job=False):
    return Command(" ".join([*flags, *["7"] * job, *["-- true"] * ("--run" in flags)]))


def of_the_manual():
    return [
        *_whole("--help", "--man-page", "--completion bash", "--completion zsh", "-V", "-Ohelp"),
        *(Command("--help", True, columns) for columns in (40, 72)),
        *map(Command, ("-h", "--run --help", "-Ohelp -Otimeout=2m", "-x --version")),
    ]


def of_a_mode(mode):
    """Alone, with each later mode and with each option, with a job where either takes one."""
    lines = [_line(mode), _line(mode, job=True)]
    for other in [*MODES[MODES.index(mode) + 1 :], *OPTIONS]:
        job = not {mode, other}.isdisjoint(OF_A_JOB) and other not in ("-a", "-A")
        lines.append(_line(mode, other, job=job))
        if job and other in (*OF_NO_JOB, *OTHER_MODES):
            lines.append(_line(mode, other))
    return lines + [_line(mode, "-a -u bob")] * (mode in OF_A_JOB)


def of_a_sample(name):
    file = f"-i {name}"
    modes = [*OF_A_JOB, *OF_NO_JOB]
    lines = [*_whole(file, *(f"{file} {mode}" for mode in modes)), *_whole(file, columns=60)]
    lines += [Command(file, columns=columns) for columns in (30, 80, 200)]
    lines += [Command(f"{file} {option}") for option in OPTIONS]
    return [*lines, Command(f"{file} --json -Oredact=yes"), Command(f"--compare {name} {REPORT}")]


def of_the_views():
    """Every option and setting, on each view that a sample has the data for."""
    stacks = [f"-i {REPORT} {mode}" for mode in ("--full-report", "-x", "-X", "-x -t", "-X -t")]
    others = [f"-i {REPORT} {mode}" for mode in ("-j", "-Q", "--mpi-watch", "--usage")]
    text = ["-i stacks.txt", "-i stacks.txt -x", "-i stacks.txt -x -t"]
    processes = [f"-i v1-proc-info.json {mode}" for mode in ("--proc-info", "--proc-summary")]
    views = [*stacks, *others, *text, *processes]
    return [
        *(Command(f"{view} {layout}", True) for view in views for layout in LAYOUTS[:3]),
        *(Command(f"{view} {option}") for view in views for option in OPTIONS[3:]),
        *(Command(view, columns=60) for view in views),
        *(Command(f"{view} -O{setting}") for view in stacks + text for setting in SETTINGS),
        *(Command(f"{view} -O{setting}") for view in processes for setting in PROCESS_SETTINGS),
    ]


def of_a_recording(name):
    first, *later = (f"recorded/{one}" for one in file_names(name))
    views = ["--json", "-j", "-x -t", "-X", "-Q", "--mpi-watch", "--usage"]
    lines = _whole(f"-i {first} --full-report --html out/page.html")
    lines += [Command(f"-i {first} {view}") for view in views]
    lines.append(Command(f"-i {first} --full-report -Oredact=yes", columns=60))
    for second in later:
        lines += _whole(f"--compare {first} {second}", f"-i {first} -j", f"-i {first} -x -c")
        lines += [Command(f"--compare {first} {second} {one}") for one in OPTIONS]
        lines += [Command(f"-i {first} --full-report {one}") for one in OPTIONS]
    return lines


def _stem(words):
    return re.sub(r"\.(json|txt)$", "", words.lstrip("-"))


_NAMES = {"-j": "deadlock", "-x": "stack-trace", "-X": "stack-trace-full", "-Q": "mpi-queue"}
_NAMES.update({f"-i {REPORT}": "snapshot", "-i stacks.txt": "text"})

TRANSCRIPTS = {
    "manual": of_the_manual(),
    "odd-ones": [*map(Command, ODD_ONES), *(Command(one, columns=40) for one in ODD_ONES[:30])],
    "options": [_line(option, job=job) for option in OPTIONS for job in (False, True)],
    "views": of_the_views(),
    **{f"modes/{_NAMES.get(mode) or _stem(mode.split()[0])}": of_a_mode(mode) for mode in MODES},
    **{f"samples/{_stem(name)}": of_a_sample(name) for name in SAMPLES},
    **{f"cases/{name}": of_a_recording(name) for name in RECORDINGS},
}
