"""What is compiled on first use behaves as the standard library's does."""

import copy
import dataclasses
import re
from dataclasses import field

import pytest

from padbpy import lazy
from padbpy.model.compact import compact

KINDS = [{}, {"frozen": True}, {"eq": False}, {"frozen": True, "eq": False}]


def made_by(decorator):
    @decorator
    class Sample:
        name: str
        size: int = 3
        items: tuple = field(default_factory=lambda: (1,))
        aside: str = field(default="", compare=False, repr=False)

    return Sample


def outcome(action):
    try:
        return action()
    except (TypeError, AttributeError) as error:
        return type(error)


def behaviour(kind):
    one = kind("a", aside="x")
    actions = (
        lambda: hash(one) == hash(kind("a")),
        lambda: (one == kind("a"), one != kind("a", 4), one == ("a", 3, (1,))),
        lambda: repr(one).partition("(")[2],
        lambda: dataclasses.asdict(dataclasses.replace(one, items=())),
        lambda: dataclasses.astuple(copy.deepcopy(one)),
        lambda: [(f.name, f.default) for f in dataclasses.fields(one)],
        lambda: kind(),
        lambda: kind("a", colour=1),
        lambda: setattr(one, "size", 5) or one.size,
        lambda: delattr(one, "name"),
    )
    return list(map(outcome, actions))


@pytest.mark.parametrize("options", KINDS, ids=str)
def test_a_dataclass_is_as_the_standard_one(options):
    expected = behaviour(made_by(dataclasses.dataclass(**options)))
    assert behaviour(made_by(lazy.dataclass(**options))) == expected
    assert behaviour(compact(made_by(lazy.dataclass(**options)))) == expected


@pytest.mark.parametrize("decorator", [dataclasses.dataclass, lazy.dataclass])
def test_a_frozen_class_can_be_extended(decorator):
    base = made_by(lazy.dataclass(frozen=True))

    @decorator(frozen=True)
    class Wider(base):
        more: int = 0

    assert Wider("a", more=1) == Wider("a", 3, (1,), "", 1) != Wider("a") != base("a")
    with pytest.raises(dataclasses.FrozenInstanceError):
        Wider("a").more = 2


def test_a_first_use_through_a_subclass_leaves_its_own_method():
    class Named(made_by(lazy.dataclass(frozen=True))):
        def __init__(self):
            super().__init__("own")

    assert Named().name == Named().name == "own"


def test_a_pattern_is_compiled_only_when_it_is_used():
    assert lazy.pattern("a+", re.I).findall("aA b a") == ["aA", "a"]
    malformed = lazy.pattern("(")
    with pytest.raises(re.error):
        malformed.search("")
