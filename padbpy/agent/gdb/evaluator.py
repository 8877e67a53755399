"""Writing a parsed expression for gdb, and reading its answer."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence

from padbpy.agent.gdb.lookup import INTRINSICS, Home, NoValue, Plan, Scope
from padbpy.agent.gdb.mi import Gdb, console, quoted
from padbpy.agent.gdb.sessions import Stub
from padbpy.agent.gdb.values import PRINTERS, REFUSED
from padbpy.protocol.expressions import NO_CALLS, Node
from padbpy.protocol.source import Outcome

IN_A_REGISTER = "the optimiser put it in a register that could not be read"
BUILD_WITH_G = "build the program with -g"
_ELEMENTS = 200
_PATIENCE = 2.0  # seconds; a container that is not built yet may have no end
_SETTINGS = (
    f"print elements {_ELEMENTS}",
    "print max-depth 4",
    "print null-stop on",
    "max-value-size 262144",
    "may-write-memory off",
    "stack-cache off",  # so that it reads only what the expression needs
)
# With these, gdb indexes a std::vector and follows a std::unique_ptr by reading.
_METHODS = "python from libstdcxx.v6 import xmethods; xmethods.register_libstdcxx_xmethods(None)"
# gdb's Fortran takes each of these for a word of its own, wherever it stands.
_RESERVED = re.compile(
    r"abs|allocated|associated|ceiling|character|cmplx|double|floor|int|kind|[lu]bound|loc|mod"
    r"|modulo|precision|rank|shape|single|size|sizeof|(complex|integer|logical|real)(_\d+)?"
)
_MOST_ANCESTORS = 8
_ARRAY = re.compile(r"[^(\[]*\[(?P<length>\d+)\](?P<inner>(\[\d+\])*)")  # a type in C
_NOT_KNOWN = ("<optimized out>", "<unavailable>", "<synthetic pointer>", "<error")
_UNOPTIMISED = "a build with -O0 keeps every variable in memory"
# gdb's errors that do not mean a mistake in the expression, with the reason and the remedy.
_FAILURES = {
    "optimized out|synthetic pointer": ("it was optimised out", _UNOPTIMISED),
    "not available|unavailable": (IN_A_REGISTER, _UNOPTIMISED),
    r"access memory at address 0x[0-9a-f]{1,3}\b": ("it follows a null pointer", None),
    "access memory": ("it follows a pointer to memory that cannot be read", None),
    "has unknown type": (
        "the variable has no debug information",
        f"{BUILD_WITH_G}, or give its type with a cast, as in (int)n",
    ),
    "thread-local": ("it is thread-local, and padbpy cannot find such variables", None),
    "no such vector element|out of (bounds|range)": ("there is no such element", None),
    "not (allocated|associated)": ("it is not allocated", None),
    "range bounds": ("the array's size is not known", "ask for an element or a section"),
    "Division by zero": ("it divides by zero", None),
    "max-value-size": ("it is too large to read", "ask for a part of it"),
    "Quit": ("gdb took too long over it", "ask for a part of it"),
}
_CALL = 'may-call-functions|Cannot evaluate function|requires the program|find operator|"operator'
_STRING = r'"(?:\\.|[^"\\])*"'
_ADDRESS = re.compile(
    rf"""{_STRING}|(?<![\w+])(0x[0-9a-f]+)( <(?!env)[^<>]*>)?( (?=[LuU]?"|<env))?"""
)


class _Error(Exception):
    """gdb's message."""


def prepare(gdb: Gdb) -> None:
    """Once for each gdb."""
    gdb.ask_all([console(f"set {setting}") for setting in _SETTINGS])
    gdb.ask_all([console(PRINTERS), console(_METHODS)])


class Evaluator:
    """For one plan in one rank."""

    def __init__(self, gdb: Gdb, threads: Sequence[str], plan: Plan, stub: Stub) -> None:
        self._gdb, self._threads, self._plan, self._stub = gdb, threads, plan, stub
        self._is_fortran = plan.scope.language == "Fortran"
        self._held = 0  # how many of gdb's own variables are in use

    def value(self) -> str:
        """Raises `NoValue`."""
        try:
            text = self._whole(self._written(self._plan.tree))
            if text.startswith(_NOT_KNOWN):
                raise _Error(text)
        except _Error as error:
            if self._is_hidden(str(error)):
                return "<environment>"
            raise NoValue(_explained(str(error))) from None
        text = REFUSED.sub(lambda m: "<environment>" if self._is_hidden(m[0]) else "<?>", text)
        if self._is_fortran:  # it pads a string with blanks
            text = re.sub(r"(?<='), ' ' <repeats \d+ times>", "", text)
        return _ADDRESS.sub(self._address, text)

    def _address(self, match: re.Match[str]) -> str:
        """A string's address differs from rank to rank, and says nothing."""
        if not match[1]:
            return match[0]
        if match[3]:
            return ""
        address = int(match[1], 16)
        wild = address and not self._stub.is_mapped(address)
        return f"{match[1]} <unmapped>" if wild else match[0]

    def _is_hidden(self, message: str) -> bool:
        refusal = re.search(r"access memory at address (0x[0-9a-f]+)", message)
        return bool(refusal and any(int(refusal[1], 16) in span for span in self._stub.hidden))

    def _whole(self, text: str) -> str:
        """Of an array that is too large for gdb, the start."""
        reference = not self._is_fortran and self._type(text).endswith("&")
        try:
            return self._ask(f"*&({text})" if reference else text)
        except _Error as error:
            if "max-value-size" not in str(error):
                raise
            start = self._start(text)
        return re.sub(r"(\.\.\.)?([)}])$", r", ...\2", start) + "..." * start.endswith('"')

    def _start(self, array: str) -> str:
        if not self._is_fortran:
            if not (shape := _ARRAY.fullmatch(self._type(array))):
                raise _Error("max-value-size")
            if shape["inner"]:
                return f"{{{self._whole(f'({array})[0]')}}}"
            return self._ask(f"({array})[0] @ {_ELEMENTS}")
        try:
            low, high = (
                re.findall(r"-?\d+", self._ask(f"{end}({array})")) for end in ("lbound", "ubound")
            )
        except _Error:
            raise _Error("max-value-size") from None
        last = min(int(high[0]), int(low[0]) + _ELEMENTS - 1)
        return self._ask(f"{array}({', '.join([f'{low[0]} : {last}', *low[1:]])})")

    def _written(self, node: Node) -> str:
        """Each operand is in parentheses, so that no two marks can join into another."""
        if node.kind == "name":
            return self._followed(self._name(self._plan.homes[node.text]))
        if node.kind == "literal":
            return {"true": "1", "false": "0"}.get(node.text, node.text)
        if node.kind == "index" and self._is_fortran:
            array, *subscripts = node.operands
            head = array.text if self._is_intrinsic(array) else self._written(array)
            return f"{head}({', '.join(map(self._written, subscripts))})"
        operands = [self._written(operand) for operand in node.operands]
        if node.kind == "member" and self._is_fortran:
            return self._followed(self._component(operands[0], node.text[1:]))
        if node.kind == "index":
            self._require_within(*operands)
        if node.kind == "range":
            return " : ".join(operands)
        return _FORMS[node.kind if operands else "sizeof"].format(*operands, text=node.text)

    def _is_intrinsic(self, array: Node) -> bool:
        """A program may have a number called `size`, and the user still mean the function."""
        if array.kind != "name" or array.text not in INTRINSICS:
            return False
        return array.text not in self._plan.homes or not re.search(
            r" \([-\d:*]", self._type(self._written(array))
        )

    def _require_within(self, container: str, index: str) -> None:
        """gdb reads on past the end of an array or a std::vector."""
        kind, beyond = self._type(container), "0"
        length = None if kind.endswith(("*", "]")) else f"({container}).size()"
        # A structure may end in an array of one that has room for more.
        if (shape := _ARRAY.fullmatch(kind)) and int(shape["length"]) > 1:
            length = shape["length"]
        if length:
            with contextlib.suppress(_Error):
                beyond = self._ask(f"(int) ((unsigned long) ({index}) >= {length})")
        if beyond == "1":
            self._ask(f"&({container})[0]")  # a map fails here, and for the true reason
            raise _Error("out of range")

    def _name(self, home: Home) -> str:
        name = home.name
        if self._is_fortran and _RESERVED.fullmatch(name):
            return self._hold(f"'{name}'", home.scope, "c++")
        # Within quotes, gdb takes any qualified name as it stands.
        if not self._is_fortran and home.scope.frame.file and re.match(r"[^':].*::", name):
            name = f"'{name}'"
        return name if home.scope == self._plan.scope else self._hold(name, home.scope, None)

    def _hold(self, text: str, scope: Scope, language: str | None) -> str:
        """Carry a value over from another frame or language, by its address if it has one."""
        self._held += 1
        held = f"$v{self._held}"
        try:
            self._ask(f"{held} = &({text})", scope, language)
        except _Error:
            self._ask(f"{held} = ({text})", scope, language)
            return held
        return f"(*{held})"

    def _followed(self, text: str) -> str:
        """Fortran means a pointer's target, where gdb would add to its address."""
        kind = self._type(text) if self._is_fortran else ""
        if kind.startswith("Type __class_"):  # gfortran's wrapper of a polymorphic object
            return self._followed(f"{text}%_data")
        return f"(*({text}))" if kind.startswith("PTR TO") else text

    def _component(self, whole: str, name: str) -> str:
        """What a type inherits is in its first component, which is named after its parent."""
        for _ in range(_MOST_ANCESTORS):
            said = self._type(whole, "ptype")
            names = re.findall(r":: (\w+)", said)
            extends = re.match(r".*\n *Type (\w+) :: \1$", said, re.M)
            if name in names or not extends:
                break
            whole = self._member(whole, names[0])
        if f"_{name}_length" in names:
            return self._deferred(whole, name)
        return self._member(whole, name)

    def _deferred(self, whole: str, name: str) -> str:
        """A string as a literal, since gfortran describes a component's deferred length as 0."""
        held = self._hold(whole, self._plan.scope, None)
        fields = (f"(long) {held}.{field}" for field in (name, f"_{name}_length"))
        address, length = (int(self._ask(field, language="c")) for field in fields)
        if not address:
            raise _Error("not allocated")
        if not 0 <= length <= _ELEMENTS:
            raise _Error("max-value-size")
        if len(data := self._stub.read(address, length)) < length:
            raise _Error(f"Cannot access memory at address {address:#x}")
        return "'" + re.sub(rb"[^ -~]", b"?", data).decode().replace("'", "''") + "'"

    def _member(self, whole: str, name: str) -> str:
        if not _RESERVED.fullmatch(name):
            return f"{whole}%{name}"
        scope = self._plan.scope
        return self._hold(f"{self._hold(whole, scope, None)}.'{name}'", scope, "c++")

    def _type(self, text: str, command: str = "whatis") -> str:
        """Empty if it has none. In Fortran it depends on memory, which `command` does not read."""
        options = self._plan.scope.options(self._threads)
        with contextlib.suppress(_Error):
            if self._is_fortran:
                self._ask(f"$typed = &({text})")
                return self._gdb.say(f"{command} $typed", options).removeprefix(
                    "type = PTR TO -> ( "
                )
        return self._gdb.say(f"{command} {text}", options).removeprefix("type = ").strip()

    def _ask(self, text: str, scope: Scope | None = None, language: str | None = None) -> str:
        options = (scope or self._plan.scope).options(self._threads, language)
        command = f"-data-evaluate-expression {options} {quoted(text)}"
        answer = self._gdb.ask_briefly(command, _PATIENCE)
        if "value" not in answer:
            raise _Error(answer.get("msg", "its answer could not be read"))
        return str(answer["value"])


_FORMS = {
    "unary": "({text} ({0}))",
    "binary": "(({0}) {text} ({1}))",
    "choice": "(({0}) ? ({1}) : ({2}))",
    "cast": "(({text} const) ({0}))",  # which is no call even if the name is a function's
    "sizeof": "sizeof({text} const)",
    "member": "({0}){text}",
    "method": "({0}){text}()",
    "index": "({0})[{1}]",
}


def _explained(message: str) -> Outcome:
    for pattern, (reason, remedy) in _FAILURES.items():
        if re.search(pattern, message):
            return Outcome("unknown", reason=reason, remedy=remedy)
    if re.search(_CALL, message):
        return Outcome("invalid", reason=f"it needs a call, and {NO_CALLS}")
    message = re.sub(r", near `.*|\s*\n.*", "", message, flags=re.S).rstrip(".")
    return Outcome("invalid", reason=f"gdb says: {message}")
