"""The secrets that a text gives away by itself, as `--token=...` and a URL's password do.

Patterns stay text until a hint calls for them, since compiling them all would slow every start.
"""

from __future__ import annotations

import re
from bisect import bisect
from collections.abc import Iterator, Sequence

from padbpy.privacy.names import HINT, Grade, grade_of, is_secret

Span = tuple[int, int]

_PREFIX = """[LuUfrb8]{0,2}(?:""(?=")|''(?='[^']))?"""  # of a string literal
_LITERAL = r"""(?:"((?:\\.|[^"\\])*)"?|'((?:\\.|''|[^'\\])*)'?|\\"((?:[^\\"]|\\[^"])*))"""
_PROSE = rf"""(?<!\w){_PREFIX}{_LITERAL}|(?://|/\*|#|! ).*"""  # in code: literals and comments
_POINTER = r"(?:0x[0-9a-f]+ (?:<[^>]*> )?)?"  # gdb puts it before a string
# From a name to its literal: x = "", "x": "", x[9] = "", x: str = "" and environ["X"] = "".
_ASSIGNED = rf"""(?:\[\w*\]|\\?["']\]?|: \w+)?\s*(?:=>|[:=!]?=|:)\s*{_POINTER}{_PREFIX}"""
_LISTED = rf"""\\?["'],\s*{_POINTER}{_PREFIX}"""  # ["--token", ""] and setenv("TOKEN", "")
_DEFAULT = rf"""["'],[^()]{{0,200}}?\bdefault={_PREFIX}"""  # add_argument("--token", default="")
# Ways that count only after certain words: strcpy(x, ""), std::string x("") and #define X "".
_AFTER = (
    (r"str\w?c(?:py|mp)\s*\(\s*[\w.>-]*", rf",\s*{_PREFIX}"),
    (r"string\s+", rf"\s*[({{]\s*{_PREFIX}"),
    (r"define\s+", r"\s+"),
)
_GAP = r"(?:[ \t\0\xa0]|\\\n|\\000)+"
_SCHEME = r"(?i:(?:bearer|basic|token) +)?"
# One with no quotes. Schedulers drop them, so a separator ends it only before more syntax.
_WORD = r"""(?:(?!\\(?:000|n|")|["'`](?!\w)|[;,&|)]+(?:[\s"']|$|[\w.-]+=))(?:\\.|[^\s\0]))+"""
_NEXT_SETTING = r"[\s;,&]+[\w.-]+=|\s+-|\\000|\\n"
_OPTION = r"--\w.*|-[A-Za-z]{1,2}|[|&;<>]+|\d>.*"
_SHELL_COMMAND = r"-[a-z]*c"

_URL = (
    r"""://[^\s/:@\["']*:(?!\d+[/?#;,])([^\s"]{1,256}?)@(?![^\s/",]*@)"""
    r"""|://[^\s/:@\["']+:(?!\d+\b)([^\s/"@]+)"?\.\.\."""  # cut before its host
    r"|://(\w{20,256})@"
)
# Credentials whose issuers made them easy to know.
_ISSUED = (
    r"(?:(?<![A-Za-z0-9])|(?<=\\000))((?:hf_|gh[pousr]_)[A-Za-z0-9]{20,}|A[KS]IA[A-Z0-9]{16}"
    r"|(?:github_pat_|glpat-|xox[abprs]-|AIza|sk-(?=[a-z-]{0,12}\w{20}))[\w-]{20,}"
    r"|eyJ[\w-]{10,}\.eyJ[\w.-]*)"
    r"""|PRIVATE KEY-----(?:\\n|\s)+((?:[\w+/=\s]|\\n){16,})|\bBearer +((?=\S*\d)[\w.~+/=-]{8,})"""
)
# Short options that mean a password only to these programs.
_BEFORE_PASSWORD = (
    r"\b(?:(?:mysql|mariadb)[\w-]* (?:\S+ ){0,24}?-p(?=\S)"
    r"|sshpass +-p *"
    r"|(?:(?:docker|podman|oras|skopeo|registry) +login|mongo\w*) (?:\S+ ){0,24}?-p +"
    r"|redis-cli (?:\S+ ){0,24}?-a +"
    r"""|curl (?:\S+ ){0,24}?(?:-u *|--(?:proxy-)?user[ =])["']?[^\s:]+:"""
    r"|wandb +login +(?:--\S+ +)*(?!-))"
)
_HINTS = (
    (_ISSUED, r"hf_|gh._|IA|github_|glpat|xox|AIza|sk-|eyJ|PRIVATE|Bearer"),
    (_URL, "://"),
)
_PROGRAMS = "mysql|mariadb|sshpass|login|mongo|redis|curl"
_ANY_HINT = "|".join([HINT, _PROGRAMS, *(hint.lower() for _, hint in _HINTS)])


def in_text(text: str, *, code: bool = False) -> Iterator[Span]:
    """`code`: it is source or gdb's, where only literals and comments can hold a secret."""
    lower = text.lower()
    if not re.search(_ANY_HINT, lower):
        return
    for pattern, hint in _HINTS:
        for match in re.finditer(pattern, text) if re.search(hint, text) else ():
            yield from _if_secret(Grade.PASSWORD, text, _group(match))
    for match in re.finditer(_BEFORE_PASSWORD, text) if re.search(_PROGRAMS, text) else ():
        value = _literal(text, match.end()) or _word(text, match.end())
        yield from _if_secret(Grade.PASSWORD, text, value)
    if re.search(HINT, lower) and re.search(r"""[=:"']|(?<![A-Za-z_])-""", text):
        yield from _named(text, code)


def in_arguments(argv: Sequence[str]) -> Iterator[Span]:
    """Spans of the arguments joined by spaces. A value runs to the end of its argument."""
    end = -1
    for before, argument in zip(["", *argv], argv):
        start, end = end + 1, end + 1 + len(argument)
        name, _, value = argument.partition("=")
        if _marks(before, argument) and before[0] == "-" and not re.fullmatch(_OPTION, argument):
            yield start, end
        elif _marks(name, value) and not re.fullmatch(_SHELL_COMMAND, before):
            yield end - len(value), end
    yield from in_text(" ".join(argv))


def random_words(line: str) -> Iterator[Span]:
    """Words that change between capitals, small letters and digits more often than names do."""
    for word in re.finditer(r"(?<![^\s=])[\w+-]{20,}=*(?!\S)", line):
        kinds = re.findall(r"[A-Z][a-z]{2,}|([A-Z]+)|([a-z]+)|(\d+)", word[0])
        if len(kinds) > 0.4 * len(word[0]) and all(map(any, zip(*kinds))):
            yield word.span()


def _marks(name: str, value: str) -> bool:
    named = re.fullmatch(r"[\w.+-]{1,200}", name)
    return bool(named) and is_secret(grade_of(name), value, expanded=True)


def _named(text: str, code: bool) -> Iterator[Span]:
    prose = [match.span() for match in re.finditer(_PROSE, text)]
    covered = 0
    for match in re.finditer(r"\\(?:[0-7]{3}|.)|([\w.-]{1,200})", text):
        if match[1] and match.start() >= covered and grade_of(match[1]):
            index = bisect(prose, (match.start(),))
            around = prose[index - 1] if index and match.start() < prose[index - 1][1] else None
            spans = _quoted_value(text, match, around, code)
            spans += _bare_value(text, match, around) if around or not code else ()
            covered = min((end for _, end in spans), default=covered)
            yield from spans


def _quoted_value(text: str, named: re.Match[str], around: Span | None, code: bool) -> list[Span]:
    name, ways = named[1], [_ASSIGNED]
    ways += [_LISTED] if name[0] == "-" or name.isupper() else []
    ways += [_GAP, _DEFAULT] if name[0] == "-" else []
    before = text[max(named.start() - 80, 0) : named.start()]
    ways += (way for lead, way in _AFTER if re.search(f"{lead}$", before))
    for way in ways:
        link = re.compile(way).match(text, named.end())
        # In "Password: ", the quote that follows ends the prompt.
        if not link or (around and link.end() == around[1] - 1):
            continue
        value = _literal(text, link.end())
        if value and not _is_a_name(text[slice(*value)]):
            in_code = (code or " =" in link[0]) and not (name[0] == "-" or name.isupper())
            return _if_secret(grade_of(name, in_code=in_code), text, value)
    return []


def _bare_value(text: str, named: re.Match[str], around: Span | None) -> Iterator[Span]:
    name, grade = named[1], grade_of(named[1])
    way = rf"=(?!=)|:(?![:/]) *{_SCHEME}" + (f"|{_GAP}" if name[0] == "-" else "")
    link = re.compile(way).match(text, named.end())
    value = link and not _literal(text, link.end()) and _word(text, link.end())
    if not (link and value) or (link[0] != "=" and re.fullmatch(_OPTION, text[slice(*value)])):
        return
    # After a colon comes prose, as in "bad token: expected a name", unless this is a header.
    if link[0][0] == ":" and not (name.lower().endswith("authorization") or "-" in name):
        grade = Grade.KEY if grade > Grade.KEY else Grade.NONE
    if not _if_secret(grade, text, value):
        return
    yield value
    # In "--password=two words" it runs on, though in `sh -c "TOKEN=x ./run"` it does not.
    if around and link[0] == "=" and around[0] == named.start() - 1 and text[around[0]] in "\"'":
        whole = _literal(text, around[0])
        if whole and not text.endswith("c ", 0, around[0]):
            rest = re.compile(_NEXT_SETTING).search(text, value[1], whole[1])
            yield value[0], max(value[1], rest.start() if rest else whole[1])


def _literal(text: str, start: int) -> Span | None:
    """What is within the quotes. The text may have been cut before the second."""
    match = re.compile(_LITERAL).match(text, start)
    return _group(match) if match else None


def _word(text: str, start: int) -> Span | None:
    match = re.compile(_WORD).match(text, start)
    return match.span() if match else None


def _group(match: re.Match[str]) -> Span:
    return match.span(match.lastindex or 0)


def _is_a_name(value: str) -> bool:
    """As in ["--token", "--verbose"], or TOKEN_VARIABLE = "HF_TOKEN"."""
    return bool(
        re.fullmatch("--.*|-[A-Za-z]", value)
        or (re.fullmatch("[A-Z]+(_[A-Z]+)+", value) and grade_of(value))
    )


def _if_secret(grade: Grade, text: str, span: Span | None) -> list[Span]:
    # A C string ends at its first NUL, though gdb goes on to the end of the array.
    value = text[slice(*span)].partition("\\000")[0] if span else ""
    return [span] if span and is_secret(grade, value) else []
