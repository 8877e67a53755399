"""Finding what an expression's names stand for: in the user's frames, then among globals."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from padbpy.agent.gdb.mi import Gdb, quoted
from padbpy.model.stack import Frame
from padbpy.protocol.expressions import NO_CALLS, BadExpression, Language, Node, parse
from padbpy.protocol.source import Outcome
from padbpy.runtimes.packages import is_fortran, origin

# Fortran's functions that gdb works out itself.
INTRINSICS = (
    "abs",
    "allocated",
    "associated",
    "lbound",
    "mod",
    "modulo",
    "shape",
    "size",
    "ubound",
)
_MOST_LISTED = 4


class NoValue(Exception):
    """Why an expression has no value in a rank."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome.reason)
        self.outcome = outcome


class Scope(NamedTuple):
    """A frame, by its thread's place among those that gdb is served."""

    thread: int
    level: int
    frame: Frame
    own: bool = True  # or else it is searched only where the expression names its function

    @property
    def language(self) -> Language:
        return "Fortran" if is_fortran(self.frame) else "C"

    def options(self, threads: Sequence[str], language: str | None = None) -> str:
        """Of an MI command. `threads` has gdb's number for each."""
        usual = "c" if (self.frame.file or "").endswith(".c") else "c++"
        language = language or ("fortran" if self.language == "Fortran" else usual)
        return f"--thread {threads[self.thread]} --frame {self.level} --language {language}"


class Home(NamedTuple):
    """Where gdb finds a name, and how it is spelt there."""

    scope: Scope
    name: str
    local: bool = False  # to the function or its object


class Plan(NamedTuple):
    """It holds for every rank that is in the same places of the same program."""

    tree: Node
    homes: dict[str, Home]
    scope: Scope  # in which to evaluate it
    note: str | None = None


class _Declaration(NamedTuple):
    name: str  # with its namespace or module
    frame: Frame  # which has only its file
    static: bool


class Lookup:
    def __init__(self, gdb: Gdb, threads: Sequence[str], scopes: Sequence[Scope]) -> None:
        """`scopes` are in the order of the search. Thread 0 is in no function."""
        self._gdb, self._threads, self._scopes = gdb, threads, scopes
        self._own = [scope for scope in scopes if scope.own]
        self._locals: dict[Scope, set[str]] = {}
        self._declarations: dict[str, list[_Declaration]] = {}

    def plan(self, expression: str) -> Plan:
        """Raises `NoValue`."""
        trees: dict[Language, Node] = {}
        failures: dict[Language, Outcome] = {}
        languages: tuple[Language, ...] = (*(s.language for s in self._own), "C", "Fortran")
        for language in dict.fromkeys(languages):
            try:
                trees[language] = parse(expression, language)
            except BadExpression as error:
                failures[language] = Outcome("invalid", reason=f"in {language}, {error}")
        for scope in self._own:
            if (tree := trees.get(scope.language)) and (plan := self._within(scope, tree)):
                return plan
        for language, tree in trees.items():
            try:
                return self._name_by_name(tree, language)
            except NoValue as failure:
                failures[language] = failure.outcome
        written = [scope.language for scope in self._own] or [*failures]
        raise NoValue(failures[min(written, key=lambda language: language not in trees)])

    def _within(self, scope: Scope, tree: Node) -> Plan | None:
        """If it uses one of the frame's own variables, and could be written in that function."""
        if self._locals_of(scope).isdisjoint(node.text for node in tree.walk()):
            return None
        homes = {}
        for name, optional in _names(tree).items():
            if home := self._local(scope, name) or self._visible(scope, name):
                homes[name] = home
            elif not optional:
                return None
        uses_locals = not self._locals_of(scope).isdisjoint(homes)
        inner = self._own[: self._own.index(scope)]
        others = ((s.frame.function, name) for s in inner for name in homes if self._local(s, name))
        return Plan(tree, homes, scope, passed_over(scope.frame, others)) if uses_locals else None

    def _name_by_name(self, tree: Node, language: Language) -> Plan:
        homes = {}
        for name, optional in _names(tree).items():
            if home := next(self._homes(name, language, optional), None):
                homes[name] = home
            elif not optional:
                raise NoValue(_absence(name, tree))
        nowhere = _outside(Frame(None, "a.f90" if language == "Fortran" else None, None, None))
        scopes = [home.scope for home in homes.values()]
        scopes += [scope for scope in self._own if scope.language == language]
        return Plan(tree, homes, scopes[0] if scopes else nowhere)

    def _homes(self, name: str, language: Language, only_near: bool) -> Iterator[Home]:
        """The best first."""
        own = [scope for scope in self._own if scope.language == language]
        yield from filter(None, (self._local(scope, name) for scope in own))
        function, _, last = name.rpartition("::")
        for scope in self._scopes if function else ():
            if scope.language == language and _is_named(scope.frame.function or "", function):
                yield from filter(None, [self._local(scope, last)])
        yield from filter(None, (self._visible(scope, name) for scope in own))
        if not only_near:
            yield from self._globals(name, language)

    def _local(self, scope: Scope, name: str) -> Home | None:
        return Home(scope, name, local=True) if name in self._locals_of(scope) else None

    def _locals_of(self, scope: Scope) -> set[str]:
        if scope not in self._locals:
            command = f"-stack-list-variables {scope.options(self._threads)} --no-values"
            names = (row["name"] for row in self._gdb.ask_all([command])[0].get("variables", ()))
            self._locals[scope] = set(map(str.lower, names) if is_fortran(scope.frame) else names)
        return self._locals[scope]

    def _visible(self, scope: Scope, name: str) -> Home | None:
        """What a function sees beyond its own variables. gdb would also give any file's static."""
        said = self._address(scope, name)
        if "is a field of" in said:
            return Home(scope, name, local=True)
        if not (found := re.match(r'Symbol "(.*)" is (?!a function|a typedef|at 0x)', said)):
            return None
        same = [one for one in self._declared(found[1].rpartition("::")[2]) if one.name == found[1]]
        seen = (one for one in same if not one.static or one.frame.path == scope.frame.path)
        return Home(scope, name) if not same or any(map(_is_users, seen)) else None

    def _globals(self, name: str, language: Language) -> Iterator[Home]:
        file, wanted = re.findall(r"^(?:'(.*)'::)?(.*)", name)[0]
        function, _, last = wanted.rpartition("::")
        declared = [
            one
            for one in self._declared(last)
            if _is_named(one.name, wanted) and _is_users(one)
            if not file or f"/{one.frame.path}".endswith(f"/{file.lstrip('/')}")
        ]
        found = {
            _spelling(one): one for one in declared if _outside(one.frame).language == language
        }
        if len(found) > 1 and wanted not in found:
            listed = " and ".join(sorted(found)[:_MOST_LISTED])
            remedy = f"name one, such as {min(found)}"
            raise NoValue(Outcome("invalid", reason=f"{name} may be {listed}", remedy=remedy))
        for spelling in [wanted] if wanted in found else found:
            yield Home(_outside(found[spelling].frame), spelling)
        if language == "C" and not declared:
            yield from self._undeclared(name, function)

    def _undeclared(self, name: str, function: str) -> Iterator[Home]:
        """One that has only a symbol, or a static variable of a function that is not running."""
        nowhere = _outside(Frame(None, None, None, None))
        has_symbol = "without debugging" in self._address(nowhere, name)
        if has_symbol or "is a function" in self._address(nowhere, function):
            yield Home(nowhere, name)

    def _address(self, scope: Scope, name: str) -> str:
        if not re.fullmatch(r"[\w:]+", name) or name.startswith("::"):
            return ""
        return self._gdb.say(f"info address {name}", scope.options(self._threads))

    def _declared(self, last: str) -> list[_Declaration]:
        """The globals and file statics whose names end in this one."""
        if last not in self._declarations:
            pattern = quoted(rf"\(^\|::\){last}$")
            (answer,) = self._gdb.ask_all([f"-symbol-info-variables --language c --name {pattern}"])
            files: list[dict[str, Any]] = answer.get("symbols", {}).get("debug", ())
            self._declarations[last] = [
                _Declaration(
                    symbol["name"],
                    Frame(None, file["fullname"].rpartition("/")[2], None, None, file["fullname"]),
                    symbol.get("description", "").startswith("static "),
                )
                for file in files
                for symbol in file["symbols"]
            ]
        return self._declarations[last]


def _outside(frame: Frame) -> Scope:
    """In no function, but in the language of a file."""
    return Scope(0, 0, frame)


def _names(tree: Node) -> dict[str, bool]:
    """Each, with whether it may be an intrinsic function instead of a variable."""
    called = [id(n.operands[0]) for n in tree.walk() if (n.kind, n.text) == ("index", "(")]
    names: dict[str, bool] = {}
    for node in (node for node in tree.walk() if node.kind == "name"):
        intrinsic = node.text in INTRINSICS and id(node) in called
        names[node.text] = intrinsic and names.get(node.text, True)
    return names


def _absence(name: str, tree: Node) -> Outcome:
    if any(node.text == "(" and node.operands[0].text == name for node in tree.walk()):
        return Outcome("invalid", reason=f"no array is named {name}, and {NO_CALLS}")
    return absent(name)


def absent(name: str) -> Outcome:
    return Outcome(
        "absent", reason=f"no variable named {name} is in the program's frames or globals"
    )


def passed_over(frame: Frame, others: Iterator[tuple[str | None, str]]) -> str | None:
    """A note, if inner functions have variables of the same names as those that were used."""
    for function, name in others:
        return (
            f"{name} is the one that {frame.function} sees, since that has all the names; "
            f"for the one in {function}, write {(function or '').rpartition('::')[2]}::{name}"
        )
    return None


def _is_named(whole: str, wanted: str) -> bool:
    """Whether a qualified name ends in what was asked for."""
    return f"::{whole}" == wanted or f"::{whole}".endswith(f"::{wanted}")


def _is_users(declaration: _Declaration) -> bool:
    return origin(declaration.frame) in ("local", "installed")


def _spelling(declaration: _Declaration) -> str:
    file, name = declaration.frame.file or "", declaration.name
    in_file = declaration.static and "::" not in name and re.fullmatch(r"[\w.+-]+", file)
    return f"'{file}'::{name}" if in_file else name
