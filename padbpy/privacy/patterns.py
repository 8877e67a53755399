"""The secrets that a text gives away by itself, as `--token=...` and a URL's password do.

The name of a variable or an option has a grade, which says which of its values are secrets.
Patterns stay text until a hint calls for them, since compiling them all would slow every start.
"""

from __future__ import annotations

import re
from bisect import bisect
from collections.abc import Iterator, Sequence
from enum import IntEnum
from functools import lru_cache

from padbpy.model.text import MASKED, REDACTED


class Grade(IntEnum):
    """Which values a name makes secret."""

    NONE = 0
    KEY = 1  # those that look generated
    TOKEN = 2  # words too
    PASSWORD = 3  # and small numbers

    def lowered(self) -> Grade:
        return Grade(max(self - 1, 0))


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Each name that has a grade holds one of these.
_HINT = "pass|pw|secret|token|key|auth|cred|jwt|cookie|bearer|webhook|psk|sig|pat(?![a-z])"

# The first kind is as in N8N_API_KEY.
_WORD_OF_NAME = r"[A-Za-z]\d[A-Za-z](?=[_-])|[A-Z]+(?![a-z])|[A-Z]?[a-z]+"

# The ends of words, for PGPASSWORD and the like.
_PASSWORDS = ("password", "passwords", "passwd", "passphrase", "passcode", "secret", "secrets")
_PASSES = _words("sshpass pgpass dbpass keypass storepass passin passout")
_CREDENTIALS = _words("credential credentials cred creds jwt bearer authorization psk webhook")
# These have other meanings too, which the words beside them may show.
_TOKENS = _words("pass pwd pw pat")
_KEYS = _words("key keys tokens auth oauth sig signature")
# Run together with another word, as in SMTPPASS, they mark only what looks generated.
_JOINED = r"(?!(?:com|by|ask|get)pass)(.{2,})(?:pass|pwd?|key)"
# Before `key` or `token`, these leave no doubt.
_OF_ACCESS = _words(
    "api access secret private priv auth oauth license licence master account signing encryption"
    " app client session shared subscription refresh bearer hf github gitlab wandb"
)
# And these suggest that it is something else.
_OF_OTHER_THINGS = _words(
    "pad eos bos unk sep cls mask start stop end special image next first second last single multi"
    " forward backward render low high band public pub host sort cache primary foreign partition"
    " group model metric label data dataset input output text index config hash state shm ipc"
)
# Before any of the words: a switch or a count.
_SWITCHES = _words("no use ask prompt skip require show hide enable disable max min num n per")
# After any of the words: something about the secret.
_ABOUT = _words(
    "file files filename path dir directory folder sock socket fd stdin env var variable name names"
    " helper command cmd prompt type kind mode method format scheme algorithm provider backend"
    " policy len length size count limit max min timeout ttl lifetime expiry expires expiration"
    " enabled disabled required user username host server port endpoint url uri header field ids"
    " version"
)

_SETTINGS = _words("true false yes no on off none null nil auto default unset")
_NUMBER = r"[-+]?(\d{1,3}|\d*\.\d+(e[-+]?\d+)?|\d+(\.\d+)+)"
_PATH = r"(~|\.\.?|\$\w+|\$\{\w+\})/\S*|/[\w.@+-]*[/.][\w./@+-]*|[\w./-]+\.(pem|key|json|txt|ya?ml)"
# A password could look like these, but far more often they are what PWD or PW names.
_LIKELY_PATH = r"/[a-z_-]+\d*|/[\w.-]{1,16}/.*|.+\.(x|exe|bin|dat|inp?|out|log|csv|p12)( .*)?"
# What a script, a format or gdb has in place of a value.
_STAND_IN = (
    r"(\$([A-Z_][A-Z_0-9]*|[a-z_]+|\d|\{\w+\})|\{[\w.\[\]'\"!:()]*\})+\W*|(\$\(|`).*"
    r"|%[-\d.*]*[lz]*[a-z](\W.*)?|<[\w |/]*>?|0x([0-9a-f]{1,6}|[0-9a-f]{12})|[*.?]+"
)


def is_secret(grade: Grade, value: str, *, expanded: bool = False) -> bool:
    """`expanded`: the value is just what a process was given, so it stands for no other."""
    if not (grade and value.strip()) or value in (MASKED, REDACTED) or value.lower() in _SETTINGS:
        return False
    if _is_path(value, grade) or (not expanded and re.fullmatch(_STAND_IN, value)):
        return False
    if grade < Grade.PASSWORD and re.fullmatch(_NUMBER, value):
        return False
    return grade > Grade.KEY or _looks_generated(value)


@lru_cache(maxsize=4096)
def grade_of(name: str, *, in_code: bool = False) -> Grade:
    """`in_code`: it is a program's identifier, and programs have other tokens, keys and passes."""
    if not re.search(_HINT, name.lower()):
        return Grade.NONE
    words = [word.lower() for word in re.findall(_WORD_OF_NAME, name)]
    places = enumerate(zip(["", *words], words), 1)
    grades = (_grade(before, word, words[end:], in_code) for end, (before, word) in places)
    grade = max(grades, default=Grade.NONE)
    return Grade.NONE if words and words[0] in _SWITCHES else grade


def _grade(before: str, word: str, after: list[str], in_code: bool) -> Grade:
    if before in _SWITCHES or (_ABOUT.intersection(after) and [word, *after] != ["webhook", "url"]):
        return Grade.NONE
    if word.endswith(_PASSWORDS) or word in _PASSES:
        return Grade.KEY if "id" in after else Grade.PASSWORD
    if word in _CREDENTIALS:
        return Grade.TOKEN
    noun = next((noun for noun in ("token", "key", "cookie") if word.endswith(noun)), None)
    if noun and (word.removesuffix(noun) or before) in _OF_ACCESS:
        return Grade.KEY if after else Grade.TOKEN
    return _ambiguous_grade(before, word, noun, doubtful=bool(after) or in_code)


def _ambiguous_grade(before: str, word: str, noun: str | None, *, doubtful: bool) -> Grade:
    """For a word that has other meanings too."""
    if joined := re.fullmatch(_JOINED, word):
        before = joined[1]
    grade = Grade.KEY if joined or word in _KEYS else Grade.NONE
    grade = Grade.TOKEN if noun in ("token", "cookie") or word in _TOKENS else grade
    return grade.lowered() if doubtful or before in _OF_OTHER_THINGS else grade


def _looks_generated(value: str) -> bool:
    mixed = any(map(str.isdigit, value)) and any(map(str.isalpha, value))
    return " " not in value and len(value) >= (6 if mixed else 20)


def _is_path(value: str, grade: Grade) -> bool:
    """A key in base64 may begin with a slash, but has many capitals, scattered about."""
    pattern = _PATH if grade == Grade.PASSWORD else f"{_PATH}|{_LIKELY_PATH}"
    return bool(re.fullmatch(pattern, value)) and not (
        re.fullmatch(r"[A-Za-z0-9+/]{16,}=*", value)
        and sum(map(str.isupper, value)) > len(value) / 5
        and len(re.findall(r"[a-z][A-Z]|\d[A-Za-z]", value)) > 2
    )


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
_ANY_HINT = "|".join([_HINT, _PROGRAMS, *(hint.lower() for _, hint in _HINTS)])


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
    if re.search(_HINT, lower) and re.search(r"""[=:"']|(?<![A-Za-z_])-""", text):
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


def in_literals(code: str, grade: Grade) -> Iterator[Span]:
    """The strings in a value whose name has this grade."""
    for match in re.finditer(_LITERAL, code) if grade else ():
        yield from _if_secret(grade, code, _group(match))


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
