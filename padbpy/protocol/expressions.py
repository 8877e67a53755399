"""The expressions that may be evaluated in a rank: those that only read.

No text of the user's reaches gdb or an interpreter. It is parsed here, and what gdb gets is
written from the tree, which has no node for an assignment, a command or gdb's own variables.
"""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Iterator
from typing import Literal, NamedTuple

Language = Literal["C", "Fortran"]  # C stands for C++ too

LONGEST = 400
_DEEPEST = 40
NO_CALLS = "padbpy calls no function in a rank"
_NO_WRITES = "it would change the rank, and padbpy only reads"
_NAME = r"[A-Za-z_]\w*"
_QUALIFIED = rf"{_NAME}(?:::{_NAME})*"
_TOKENS = {
    "C": re.compile(
        r"(?P<literal>0[xX][0-9a-fA-F]+[uUlL]{0,3}|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?[uUlLfF]{0,3}"
        r"|'(?:[ !#-&(-\[\]-~]|\\[0nt])'(?!::)|(?:true|false|NULL|nullptr)\b)"
        rf"|(?P<name>(?:'[\w./+-]+'::|::)?{_QUALIFIED})"
        r"|(?P<write>\+\+|--|(?:[-+*/%&|^]|<<|>>)?=(?!=))"
        r"|(?P<mark>->|<<|>>|[<>=!]=|&&|\|\||[-+*/%&|^~!<>@?:.()\[\]])",
        re.ASCII,
    ),
    "Fortran": re.compile(
        r"(?P<literal>(?:\d+(?:\.(?![a-z]+\.)\d*)?|\.\d+)(?:[ed][-+]?\d+)?|\.true\.|\.false\.)"
        rf"|(?P<name>{_QUALIFIED})|(?P<write>=(?!=))"
        r"|(?P<mark>\.(?:and|or|not|n?eqv|eq|ne|[lg][te])\.|\*\*|[<>=/]=|[-+*/<>%(),:])",
        re.ASCII,
    ),
}
# From the loosest to the tightest.
_LEVELS = {
    "C": ("||", "&&", "|", "^", "&", "== !=", "< > <= >=", "<< >>", "@", "+ -", "* / %"),
    "Fortran": (
        ".eqv. .neqv.",
        ".or.",
        ".and.",
        "== /= < > <= >= .eq. .ne. .lt. .gt. .le. .ge.",
        "+ -",
        "* /",
        "**",
    ),
}
_PRECEDENCE = {
    language: {mark: level for level, marks in enumerate(levels) for mark in marks.split()}
    for language, levels in _LEVELS.items()
}
# Each unary operator, with the loosest level that its operand may have.
_UNARY = {"C": dict.fromkeys("-+!~*&", 11), "Fortran": {"-": 5, "+": 5, ".not.": 3}}
_TYPE_WORD = r"void|bool|char|short|int|long|float|double|(un)?signed|struct|union|enum|const|\w+_t"
_METHODS = ("size", "empty")  # gdb works these out itself, for the standard containers

PYTHON_FUNCTIONS = ("len", "abs")
_PYTHON_NODES = (
    *(ast.Name, ast.Constant, ast.Attribute, ast.Subscript, ast.Slice, ast.Tuple, ast.Call),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp),
    *(ast.operator, ast.unaryop, ast.boolop, ast.cmpop, ast.Load),
)


class BadExpression(ValueError):
    """It is not one that padbpy evaluates in some language."""


class Refused(BadExpression):
    """It asks for more than reading."""


class Node(NamedTuple):
    """`text` is a name, a literal, an operator, a member or a type."""

    kind: Literal[
        "name", "literal", "unary", "binary", "choice", "cast", "member", "method", "index", "range"
    ]
    text: str
    operands: tuple[Node, ...] = ()

    def walk(self) -> Iterator[Node]:
        yield self
        for operand in self.operands:
            yield from operand.walk()


_OMITTED = Node("literal", "")  # an end of a range


class Script(NamedTuple):
    """A Python expression. `scope` is the function or module before its `::`, if it has one."""

    scope: str | None
    tree: ast.expr


def check(text: str) -> None:
    """Raises `BadExpression` unless it is good in some language."""
    errors = []
    for read in (lambda: parse(text, "C"), lambda: parse(text, "Fortran"), lambda: script(text)):
        try:
            read()
            return
        except BadExpression as error:
            errors.append(error)
    raise next((error for error in errors if isinstance(error, Refused)), errors[0])


def parse(text: str, language: Language) -> Node:
    """Raises `BadExpression`. Fortran's names come out in lower case."""
    _require_one_line(text)
    return _Parser(text.lower() if language == "Fortran" else text, language).whole()


def script(text: str) -> Script:
    """Raises `BadExpression`."""
    _require_one_line(text)
    scoped = re.match(r"\s*([\w.]+)::", text)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(text[scoped.end() if scoped else 0 :].strip(), mode="eval").body
    except (SyntaxError, MemoryError, RecursionError):
        raise BadExpression("it is not a Python expression") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.NamedExpr):
            raise Refused(_NO_WRITES)
        if isinstance(node, ast.Call) and not _is_simple_call(node):
            raise Refused(NO_CALLS)
        if not isinstance(node, _PYTHON_NODES) or _is_decrement(node):
            raise BadExpression("it is more of Python than padbpy evaluates")
    return Script(scoped[1] if scoped else None, tree)


def _is_simple_call(call: ast.Call) -> bool:
    return getattr(call.func, "id", None) in PYTHON_FUNCTIONS and len(call.args) == 1


def _is_decrement(node: ast.AST) -> bool:
    """Python would take `++n` and `--n` for `n`, which is not what was meant."""
    inner = getattr(node, "operand", None)
    return (
        isinstance(node, ast.UnaryOp)
        and isinstance(inner, ast.UnaryOp)
        and type(inner.op) is type(node.op) in (ast.UAdd, ast.USub)
    )


def _require_one_line(text: str) -> None:
    if not text.strip():
        raise BadExpression("it is empty")
    if len(text) > LONGEST:
        raise BadExpression(f"it is longer than {LONGEST} characters")
    if not text.isprintable():
        raise BadExpression("it has a line break or another control character")


def _tokens(text: str, language: Language) -> Iterator[tuple[str, str]]:
    """Each one's kind and text."""
    while text := text.lstrip(" "):
        if text[0] == "$":
            raise Refused("gdb's own variables and functions, which begin with $, are not offered")
        if not (match := _TOKENS[language].match(text)):
            raise BadExpression(f"{text[0]} has no meaning there")
        if match.lastgroup == "write":
            raise Refused(_NO_WRITES)
        yield match.lastgroup or "", match[0]
        text = text[match.end() :]


class _Parser:
    """By precedence climbing."""

    def __init__(self, text: str, language: Language) -> None:
        self._language = language
        self._left = [("end", ""), *reversed(list(_tokens(text, language)))]
        self._depth = 0

    def whole(self) -> Node:
        node = self._expression()
        self._expect("")
        return node

    def _peek(self, ahead: int = 0) -> tuple[str, str]:
        return self._left[max(0, len(self._left) - 1 - ahead)]

    def _take(self, *marks: str) -> str | None:
        return self._left.pop()[1] if self._peek()[1] in marks else None

    def _expect(self, mark: str) -> None:
        if self._take(mark) is None:
            raise self._unexpected()

    def _unexpected(self) -> BadExpression:
        found = self._peek()[1]
        return BadExpression(f"{found} is out of place" if found else "it ends too soon")

    def _expression(self) -> Node:
        node = self._binary(0)
        if self._take("?"):
            then = self._expression()
            self._expect(":")
            return Node("choice", "?", (node, then, self._expression()))
        return node

    def _binary(self, loosest: int) -> Node:
        self._depth += 1
        if self._depth > _DEEPEST:
            raise BadExpression("it is nested too deeply")
        node, levels = self._unary(), _PRECEDENCE[self._language]
        while (level := levels.get(self._peek()[1], -1)) >= loosest:
            mark = self._left.pop()[1]
            node = Node("binary", mark, (node, self._binary(level + (mark != "**"))))
        self._depth -= 1
        return node

    def _unary(self) -> Node:
        unary, is_c = _UNARY[self._language], self._language == "C"
        if mark := self._take(*unary):
            if self._peek()[1] == mark in "+-":
                raise self._unexpected()
            return Node("unary", mark, (self._binary(unary[mark]),))
        if is_c and self._take("sizeof"):
            if kind := self._type(alone=True):
                return Node("cast", kind)
            return Node("unary", "sizeof", (self._binary(unary["*"]),))
        if is_c and (kind := self._type(alone=False)):
            return Node("cast", kind, (self._binary(unary["*"]),))
        return self._postfix(self._primary())

    def _type(self, *, alone: bool) -> str | None:
        """A type in parentheses. A lone name is one if it looks so, or an operand follows."""
        words: list[str] = []
        while self._peek(len(words) + 1)[0] == "name" and "'" not in self._peek(len(words) + 1)[1]:
            words.append(self._peek(len(words) + 1)[1])
        while words and self._peek(len(words) + 1)[1] == "*":
            words.append("*")
        if not words or (self._peek()[1], self._peek(len(words) + 1)[1]) != ("(", ")"):
            return None
        followed = not alone and self._peek(len(words) + 2)[0] in ("name", "literal")
        if not (followed or words[-1] == "*" or re.fullmatch(_TYPE_WORD, words[0])):
            return None
        if not (alone or followed or self._peek(len(words) + 2)[1] in ("(", *_UNARY["C"])):
            return None
        del self._left[-len(words) - 2 :]
        return " ".join(words)

    def _primary(self) -> Node:
        if self._take("("):
            node = self._expression()
            self._expect(")")
            return node
        if self._peek()[0] not in ("name", "literal"):
            raise self._unexpected()
        kind, text = self._left.pop()
        if kind == "name":
            return Node("name", text)
        return Node("literal", "0" if text in ("NULL", "nullptr") else text)

    def _postfix(self, node: Node) -> Node:
        marks = ("[", "(", ".", "->") if self._language == "C" else ("(", "%")
        while mark := self._take(*marks):
            if mark == "[":
                node = Node("index", mark, (node, self._expression()))
                self._expect("]")
            elif mark == "(":
                node = self._call(node)
            elif re.fullmatch(_NAME, self._peek()[1]):
                node = Node("member", mark + self._left.pop()[1], (node,))
            else:
                raise self._unexpected()
        return node

    def _call(self, node: Node) -> Node:
        """In Fortran, only the rank can tell an array's element from a function's result."""
        if self._take(")"):
            if (
                self._language == "C"
                and node.kind == "member"
                and node.text.lstrip(".->") in _METHODS
            ):
                return node._replace(kind="method")
            raise Refused(NO_CALLS)
        if self._language == "C":
            raise Refused(NO_CALLS)
        subscripts = [self._subscript()]
        while self._take(","):
            subscripts.append(self._subscript())
        self._expect(")")
        return Node("index", "(", (node, *subscripts))

    def _subscript(self) -> Node:
        ends = [self._end()]
        while len(ends) < 3 and self._take(":"):
            ends.append(self._end())
        if ends == [_OMITTED] or ends[2:] == [_OMITTED]:
            raise self._unexpected()
        return ends[0] if len(ends) == 1 else Node("range", ":", tuple(ends))

    def _end(self) -> Node:
        return _OMITTED if self._peek()[1] in (":", ",", ")") else self._expression()
