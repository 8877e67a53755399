"""The parsers that keep an expression to reading."""

import ast
import contextlib
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from padbpy.protocol.expressions import BadExpression, Refused, check, parse, script

PIECES = (
    "a b1 int size 1 0x1f 2.5 'c' 'a.c':: :: ( ) [ ] . -> % * & + - ++ -- = == += /= < << ? : , @ "
    ".and. .not. ** sizeof $ $_shell \" ' \\ ; # { } lambda := len \n \0 é"
)
TEXTS = st.lists(st.sampled_from([*PIECES.split(" "), " "]), max_size=9).map("".join) | st.text()
SUMS = st.recursive(
    st.integers(0, 9).map(str),
    lambda inner: (
        st.tuples(inner, st.sampled_from([" + ", " - ", " * "]), inner).map("".join)
        | inner.map("({})".format)
        | inner.map("(-({}))".format)
    ),
    max_leaves=8,
)


def shape(node):
    inner = " ".join(map(shape, node.operands))
    return f"{{{node.text} {inner}}}" if inner else node.text


@pytest.mark.parametrize(
    "language, text, expected",
    [
        ("C", "*a@n+1", "{@ {* a} {+ n 1}}"),
        ("C", "p->next.id[2]", "{[ {.id {->next p}} 2}"),
        ("C", "(struct node *)p == NULL", "{== {struct node * p} 0}"),
        ("C", "(n)-1", "{- n 1}"),
        ("C", "(size_t)-1", "{size_t {- 1}}"),
        ("C", "n>0?'a.c'::x:ns::y", "{? {> n 0} 'a.c'::x ns::y}"),
        ("C", "t%f", "{% t f}"),
        ("Fortran", "T%F", "{%f t}"),
        ("Fortran", "u(2,i:j)", "{( u 2 {: i j}}"),
        ("Fortran", "-a**2**3", "{- {** a {** 2 3}}}"),
        ("Fortran", ".not.1.eq.n.and.b", "{.and. {.not. {.eq. 1 n}} b}"),
    ],
)
def test_trees(language, text, expected):
    assert shape(parse(text, language)) == expected


@pytest.mark.parametrize(
    "text",
    [
        *("n=1", "n += 1", "n<<=1", "n++", "++n", "--n", "a[i++]", "(n:=1)", "f()", "p->f()"),
        *('$_shell("true")', "$pc", "__import__('os')", "len(f())", "t.item()"),
    ],
)
def test_what_is_refused(text):
    with pytest.raises(Refused):
        check(text)


@pytest.mark.parametrize(
    "text",
    [
        "",
        " ",
        "n +",
        "(n",
        "n\nshell true",
        'n" x "',
        "n; m",
        "[x for x in y]",
        "(" * 300,
        "n" * 401,
    ],
)
def test_what_is_no_expression(text):
    with pytest.raises(BadExpression):
        check(text)


@given(TEXTS, st.sampled_from(["C", "Fortran"]))
def test_no_tree_holds_a_write_or_a_word_of_gdbs(text, language):
    with contextlib.suppress(BadExpression):
        for node in parse(text, language).walk():
            if not re.fullmatch(r"'(.|\\.)'", node.text):
                assert not re.search(r'[$"\\;{}\n]|\+\+|--', node.text)
                assert "=" not in node.text or node.text in ("==", "!=", "<=", ">=", "/=")
                assert (node.text, language) != ("/=", "C")


@given(TEXTS)
def test_no_python_tree_calls_the_programs_code(text):
    with contextlib.suppress(BadExpression):
        calls = [node for node in ast.walk(script(text).tree) if isinstance(node, ast.Call)]
        assert all(call.func.id in ("len", "abs") for call in calls)


@given(SUMS, st.sampled_from(["C", "Fortran"]))
def test_precedence_is_the_usual(text, language):
    def bracketed(node):
        *left, right = [f"({bracketed(operand)})" for operand in node.operands] or [""]
        return "".join([*left, node.text, right])

    assert ast.dump(ast.parse(bracketed(parse(text, language)))) == ast.dump(ast.parse(text))
