"""--help, --man-page and --completion, from the parser and the table of settings."""

from __future__ import annotations

import re
import shlex
from argparse import SUPPRESS, Action
from collections.abc import Iterable, Iterator
from dataclasses import fields
from typing import Protocol

from padbpy import __version__
from padbpy.config import values
from padbpy.config.load import SITE_FILE
from padbpy.config.settings import Settings, describe_settings
from padbpy.text import terminal
from padbpy.text.layout import wrap
from padbpy.text.words import sentence

EXAMPLES = (
    ("4711", "is job 4711 hung, where, and why"),
    ("-x -t 4711", "its stacks, merged into a tree"),
    ("-X -r 2 4711", "rank 2's stack, with its variables"),
    ("-Ormgr=mpirun -Q 8812", "the message queues of mpirun, pid 8812"),
    ("--run -- srun ./solver", "run it, and end it if it deadlocks"),
    ("--save a.gz 4711", "keep the evidence in a snapshot"),
    ("-i a.gz", "show that again, with no cluster"),
    ("-i a.gz --html hang.html", "make one web page of it"),
    ("--compare a.gz b.gz", "which ranks moved between the two"),
    ("--current-command 4711", "what the batch script is running now"),
    ("--usage 4711", "does it use what it asked for"),
    ("--job-info 4711", "its limits, or why it waits"),
    ("--trace 4711", "what became of it"),
    ("--jobs", "your jobs and your fair share"),
    ("--node-map", "which nodes are free"),
)
STATUSES = (
    ("0", "complete"),
    ("1", "nothing could be collected, or a file could not be read or written"),
    ("2", "bad usage, or a bad setting"),
    ("3", "some ranks, hosts or jobs are missing; the output names them"),
    ("124", "--run ended a hung command; otherwise --run gives the command's own status"),
    ("126, 127", "--run's command cannot be run, or was not found"),
    ("128+N", "ended by signal N, or by a closed pipe (141)"),
)
_LEAST_HELP = 30  # columns, or else it goes under its flag


class Parser(Protocol):
    prog: str
    usage: str | None
    description: str | None
    groups: dict[str, list[Action]]  # by title


def groups(parser: Parser) -> Iterator[tuple[str, list[Action]]]:
    """Each task, and its arguments that are not hidden."""
    for title, actions in parser.groups.items():
        yield title, [action for action in actions if action.help != SUPPRESS]


def _operands_of(action: Action) -> tuple[str, ...]:
    """The names of the words that it takes."""
    if action.nargs == 0:
        return ()
    name = action.metavar or "|".join(action.choices or ())
    return name if isinstance(name, tuple) else (name,)


def _purpose(action: Action) -> str:
    return (action.help or "").replace("%%", "%")


def _usages(parser: Parser) -> list[str]:
    return [line.strip() for line in ((parser.usage or "") % {"prog": parser.prog}).split("\n")]


def text(parser: Parser) -> str:
    width = terminal.width()
    lines = [f"{'' if n else 'usage:':6} {line}" for n, line in enumerate(_usages(parser))]
    lines += ["", *wrap(parser.description or "", width, split_hyphens=True), "", "examples:"]
    lines += _terms([(f"{parser.prog} {words}", why) for words, why in EXAMPLES], 41, width)
    for title, actions in groups(parser):
        rows = [
            (
                " ".join([", ".join(flag.option_strings), *_operands_of(flag)]).strip(),
                _purpose(flag),
            )
            for flag in actions
        ]
        lines += ["", *wrap(f"{title}:", width, split_hyphens=True), *_terms(rows, 26, width)]
    lines += ["", "exit status:", *_terms(list(STATUSES), 12, width)]
    lines += ["", "the manual, with the settings:", f"  {parser.prog} --man-page | man -l -", ""]
    return "\n".join(lines)


def _terms(rows: list[tuple[str, str]], column: int, width: int) -> Iterator[str]:
    """The terms, which are there to be copied, are never broken."""
    column = column if width - column >= _LEAST_HELP else 6
    for term, meaning in rows:
        start, margin = f"  {term:{column - 2}}", " " * column
        if len(term) + 4 > column:
            yield f"  {term}"
            start = margin
        yield from wrap(meaning, width, indent=start, hanging=margin)


_ABOUT = (
    "padbpy asks the resource manager where a job runs, starts an agent on each of its nodes, and "
    "reads each rank without disturbing it. The report begins with a verdict: hung, slow, "
    "progressing or unknown. What could not be seen is named, with the reason."
)
_SETTINGS = (
    f"Each of these overrides the one before: {SITE_FILE}, ~/.padbrc, PADB_ variables, and -O. "
    "The files hold lines of key = value, and # starts a comment. The values below are the "
    "defaults; -Ohelp prints those in force."
)
_ENVIRONMENT = (
    ("PADB_KEY", "a setting, such as PADB_LAUNCH_MODE=ssh"),
    ("NO_COLOR", "unless it is empty, nothing is coloured"),
    ("TERM", "if it is dumb or unset, there is neither colour nor a line of progress"),
    ("LC_ALL, LC_CTYPE, LANG", "in the C locale, a terminal gets only ASCII"),
    ("DEBUGINFOD_URLS", "where -Odebuginfod=yes downloads debugging information from"),
)
_FILES = (
    (SITE_FILE, "the site's settings, unless --config-file names another file"),
    ("~/.padbrc", "your own settings, unless --norc is given"),
)
# groff would typeset these, and what it printed could not be pasted into a shell.
_ESCAPES = str.maketrans(
    {"\\": r"\e", "-": r"\-", "'": r"\(aq", "`": r"\(ga", "~": r"\(ti", "^": r"\(ha", '"': r"\(dq"}
)


def page(parser: Parser) -> str:
    return "\n".join(_lines(parser)) + "\n"


def _lines(parser: Parser) -> Iterator[str]:
    yield f'.TH {parser.prog.upper()} 1 "" "padbpy {__version__}" "User Commands"'
    yield from (".nh", ".ad l", ".SH NAME", rf"{parser.prog} \- a parallel job debugger")
    yield from (".SH SYNOPSIS", ".nf", *map(_text, _usages(parser)), ".fi")
    yield from (".SH DESCRIPTION", _text(parser.description or ""), ".PP", _text(_ABOUT))
    yield ".SH EXAMPLES"
    yield from _list((_bold(f"{parser.prog} {words}"), why) for words, why in EXAMPLES)
    yield ".SH OPTIONS"
    for title, actions in groups(parser):
        yield f".SS {_text(sentence(title))}"
        yield from _list((_flags(action), _purpose(action)) for action in actions)
    yield from (".SH SETTINGS", _text(_SETTINGS))
    rows = (block.split("\n") for block in describe_settings(Settings()).split("\n\n"))
    yield from _list((_setting(line), comment.removeprefix("# ")) for comment, line in rows)
    tables = {"EXIT STATUS": STATUSES, "ENVIRONMENT": _ENVIRONMENT, "FILES": _FILES}
    for title, table in tables.items():
        yield f".SH {title}"
        yield from _list((_bold(term), meaning) for term, meaning in table)
    yield from (".SH SEE ALSO", ".BR gdb (1),", ".BR mpirun (1),", ".BR srun (1)")


def _list(rows: Iterable[tuple[str, str]]) -> Iterator[str]:
    for term, meaning in rows:
        yield from (".TP", term, _text(meaning))


def _flags(action: Action) -> str:
    operands = (rf"\fI{_text(name)}\fR" for name in _operands_of(action))
    return " ".join([", ".join(map(_bold, action.option_strings)), *operands]).strip()


def _setting(line: str) -> str:
    key, _, value = line.partition(" ")
    return f"{_bold(key)} " + _text(value).replace(",", r",\:")  # a long list may break there


def _bold(text: str) -> str:
    return rf"\fB{_text(text)}\fR"


def _text(text: str) -> str:
    return (r"\&" if text.startswith(".") else "") + text.translate(_ESCAPES)


_FILE_OPERANDS = ("FILE", "OLD", "NEW")
_SETTING_OPERAND = "KEY=VALUE"
_SWITCHES = [key.name for key in fields(Settings) if key.metadata["read"] is values.boolean]
# `read -t` bounds the shell's wait even if padbpy cannot be killed, as on a dead file system.
_READ_JOBS = """read -r -t 2 found < <(
        timeout -k 1 2 "$program" "${given[@]}" --show-jobs </dev/null 2>/dev/null)"""

_BASH = r"""# bash completion for @PROG@, from @PROG@ --completion bash

_@PROG@_offer() {
    local word
    for word; do
        [[ $word == "$current"* ]] && COMPREPLY+=("${word#"$kept"}")
    done
}

_@PROG@_setting() {
    local key=${current#"$1"}
    if [[ $key != *=* ]]; then
        local keys=(@KEYS@)
        _@PROG@_offer "${keys[@]/#/$1}" "$1help"
        [[ ${COMPREPLY[0]-} == *= ]] && compopt -o nospace
    elif [[ " @SWITCHES@ " == *" ${key%%=*} "* ]]; then
        _@PROG@_offer "$1${key%%=*}="{yes,no}
    else
        compopt -o default
    fi
}

_@PROG@_jobs() {
    local program=${1/#\~/$HOME} found= word ids=() given=()
    for word in "${words[@]}"; do
        [[ $word == -Ormgr=* || $word == --norc ]] && given+=("$word")
    done
    @READ_JOBS@
    read -ra ids <<<"$found"
    for word in "${ids[@]}"; do
        [[ $word == *[^][[:alnum:]._+@-]* ]] || _@PROG@_offer "$word"
    done
}

_@PROG@() {
    # COMP_WORDS is split at = too, and readline replaces only what follows it, which is $2.
    local line=${COMP_LINE:0:COMP_POINT} words=() current= kept= flag= lead=
    read -ra words <<<"$line"
    if [[ $line != *[[:space:]] ]]; then
        current=${words[${#words[@]} - 1]}
        unset "words[${#words[@]} - 1]"
    fi
    kept=${current%"$2"}
    flag=${words[${#words[@]} - 1]}
    COMPREPLY=()
    if [[ " ${words[*]} " == *" -- "* ]]; then
        [[ $flag == -- && $current != */* ]] && mapfile -t COMPREPLY < <(compgen -c -- "$2")
        compopt -o default
        return 0
    elif [[ $current == --*=* ]]; then
        flag=${current%%=*} lead=${current%%=*}=
    elif [[ $current == -O* ]]; then
        flag=-O lead=-O
    elif [[ ${#words[@]} -gt 2 && ${words[${#words[@]} - 2]} == --compare ]]; then
        flag=--compare
    fi
    case $flag in
@CASES@
    *)
        if [[ $current == -* ]]; then
            _@PROG@_offer @FLAGS@
        elif [[ $flag == *\\ || $current == */* ]]; then
            compopt -o default
        else
            _@PROG@_jobs "$1"
        fi
        ;;
    esac
    return 0
}

complete -F _@PROG@ @PROG@
"""

_ZSH = r"""#compdef @PROG@
# zsh completion for @PROG@, from @PROG@ --completion zsh

_@PROG@_setting() {
    local -a keys=(
        @KEYS@
    )
    if compset -P "(${(j:|:)${=:-@SWITCHES@}})="; then
        compadd yes no
    elif compset -P 1 '*='; then
        _files
    else
        _describe setting keys -S = -- '(help:List\ the\ settings)'
    fi
}

_@PROG@_jobs() {
    [[ $PREFIX == -* ]] && return 1
    local program=${words[1]/#\~/$HOME} found expl
    local -a given=(${(M)words:#(-Ormgr=*|--norc)})
    @READ_JOBS@
    _wanted jobs expl job compadd -- ${=found}
}

_@PROG@() {
    local end=${words[(i)--]}
    if ((end < CURRENT)); then
        shift $end words
        ((CURRENT -= end))
        _normal
        return
    fi
    _arguments -s \
        @SPECS@ \
        '*:job:_@PROG@_jobs'
}

if [[ $zsh_eval_context[-1] == loadautofunc ]]; then
    _@PROG@ "$@"
else
    compdef _@PROG@ @PROG@
fi
"""


def _bash(parser: Parser) -> str:
    cases = (
        f"    {' | '.join(flag.option_strings)}) {_bash_operand(flag)} ;;"
        for flag in _offered(parser)
        if _operands_of(flag)
    )
    return _filled(
        _BASH,
        parser,
        CASES="\n".join(cases),
        KEYS=" ".join(f"{_written(key.name)}=" for key in fields(Settings)),
        FLAGS=" ".join(name for flag in _offered(parser) for name in flag.option_strings),
    )


def _zsh(parser: Parser) -> str:
    specs = (_zsh_spec(flag, name) for flag in _offered(parser) for name in flag.option_strings)
    keys = (f"{_written(key.name)}:{key.metadata['help']}" for key in fields(Settings))
    return _filled(
        _ZSH,
        parser,
        SPECS=" \\\n        ".join(map(shlex.quote, specs)),
        KEYS="\n        ".join(map(shlex.quote, keys)),
    )


SHELLS = {"bash": _bash, "zsh": _zsh}


def _offered(parser: Parser) -> list[Action]:
    return [flag for _, actions in groups(parser) for flag in actions if flag.option_strings]


def _written(key: str) -> str:
    return key.replace("_", "-")


def _filled(script: str, parser: Parser, **parts: str) -> str:
    parts.update(READ_JOBS=_READ_JOBS, SWITCHES=" ".join(map(_written, _SWITCHES)))
    script = re.sub("@([A-Z_]+)@", lambda match: parts.get(match[1], match[0]), script)
    return script.replace("@PROG@", parser.prog)


def _bash_operand(flag: Action) -> str:
    name = _operands_of(flag)[0]
    if flag.choices:
        return "_@PROG@_offer " + " ".join(f'"$lead"{choice}' for choice in flag.choices)
    users = 'mapfile -t COMPREPLY < <(compgen -u -- "$2")'
    ways = {_SETTING_OPERAND: '_@PROG@_setting "$lead"', "USER": users}
    return "compopt -o default" if name in _FILE_OPERANDS else ways.get(name, ":")


def _zsh_spec(flag: Action, name: str) -> str:
    operands = _operands_of(flag)
    ways = {
        **dict.fromkeys(_FILE_OPERANDS, "_files"),
        _SETTING_OPERAND: "_@PROG@_setting",
        "USER": "_users",
    }
    other = f"({' '.join(flag.choices)})" if flag.choices else " "
    joined = "" if len(operands) != 1 else "=" if name.startswith("--") else "+"
    purpose = re.sub(r"[][:\\]", r"\\\g<0>", _purpose(flag))
    # The star lets a flag be offered again, as -O and -r need.
    return f"*{name}{joined}[{purpose}]" + "".join(f":{o}:{ways.get(o, other)}" for o in operands)
