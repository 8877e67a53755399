"""Whether the name of a variable or an option marks its value as a secret."""

from __future__ import annotations

import re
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
HINT = "pass|pw|secret|token|key|auth|cred|jwt|cookie|bearer|webhook|psk|sig|pat(?![a-z])"

_WORD = r"[A-Za-z]\d[A-Za-z](?=[_-])|[A-Z]+(?![a-z])|[A-Z]?[a-z]+"  # the first as in N8N_API_KEY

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
    if not re.search(HINT, name.lower()):
        return Grade.NONE
    words = [word.lower() for word in re.findall(_WORD, name)]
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
