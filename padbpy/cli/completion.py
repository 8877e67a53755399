"""--completion: scripts for bash and zsh, from the parser and the table of settings."""

from __future__ import annotations

import re
import shlex
from argparse import Action, ArgumentParser
from dataclasses import fields

from padbpy.cli import help
from padbpy.config import values
from padbpy.config.settings import Settings

_FILES = ("FILE", "OLD", "NEW")
_SETTING = "KEY=VALUE"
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


def bash(parser: ArgumentParser) -> str:
    cases = (
        f"    {' | '.join(flag.option_strings)}) {_bash_operand(flag)} ;;"
        for flag in _flags(parser)
        if help.operands_of(flag)
    )
    return _filled(
        _BASH,
        parser,
        CASES="\n".join(cases),
        KEYS=" ".join(f"{_written(key.name)}=" for key in fields(Settings)),
        FLAGS=" ".join(name for flag in _flags(parser) for name in flag.option_strings),
    )


def zsh(parser: ArgumentParser) -> str:
    specs = (_zsh_spec(flag, name) for flag in _flags(parser) for name in flag.option_strings)
    keys = (f"{_written(key.name)}:{key.metadata['help']}" for key in fields(Settings))
    return _filled(
        _ZSH,
        parser,
        SPECS=" \\\n        ".join(map(shlex.quote, specs)),
        KEYS="\n        ".join(map(shlex.quote, keys)),
    )


SHELLS = {"bash": bash, "zsh": zsh}


def _flags(parser: ArgumentParser) -> list[Action]:
    return [flag for _, actions in help.groups(parser) for flag in actions if flag.option_strings]


def _written(key: str) -> str:
    return key.replace("_", "-")


def _filled(script: str, parser: ArgumentParser, **parts: str) -> str:
    parts.update(READ_JOBS=_READ_JOBS, SWITCHES=" ".join(map(_written, _SWITCHES)))
    return re.sub("@([A-Z_]+)@", lambda match: parts.get(match[1], match[0]), script).replace(
        "@PROG@", parser.prog
    )


def _bash_operand(flag: Action) -> str:
    name = help.operands_of(flag)[0]
    if flag.choices:
        return "_@PROG@_offer " + " ".join(f'"$lead"{choice}' for choice in flag.choices)
    users = 'mapfile -t COMPREPLY < <(compgen -u -- "$2")'
    ways = {_SETTING: '_@PROG@_setting "$lead"', "USER": users}
    return "compopt -o default" if name in _FILES else ways.get(name, ":")


def _zsh_spec(flag: Action, name: str) -> str:
    operands = help.operands_of(flag)
    ways = {**dict.fromkeys(_FILES, "_files"), _SETTING: "_@PROG@_setting", "USER": "_users"}
    other = f"({' '.join(flag.choices)})" if flag.choices else " "
    joined = "" if len(operands) != 1 else "=" if name.startswith("--") else "+"
    purpose = re.sub(r"[][:\\]", r"\\\g<0>", help.purpose(flag))
    # The star lets a flag be offered again, as -O and -r need.
    return f"*{name}{joined}[{purpose}]" + "".join(f":{o}:{ways.get(o, other)}" for o in operands)
