"""Who holds up the rest, from made-up shares."""

import random
from dataclasses import replace

import pytest

from padbpy.model.profile import Profile, RankProfile
from padbpy.verdict.stragglers import balance, beside_verdict, likely


def rank(waiting, *, running=1.0, asleep=0.0, unread=0.0, samples=300, spells=20):
    queued = max(0, 1 - running - asleep)
    return RankProfile(0, samples, waiting, asleep, unread, running, queued, spells)


def spinning(waiting, running):
    return replace(rank(waiting, running=running, samples=140), spins=True)


def profile(*ranks):
    return Profile(10, tuple(replace(one, rank=number) for number, one in enumerate(ranks)))


BUSY, IDLE = rank(0.02), rank(0.9)
CASES = {
    "one of four": ((IDLE, IDLE, BUSY, IDLE), (2,)),
    "one of two": ((BUSY, IDLE), (0,)),
    "half": ((BUSY, IDLE, BUSY, IDLE), (0, 2)),
    "a third more": ((rank(0.27), rank(0.25), BUSY, rank(0.26)), (2,)),
    "a ramp, of which only the top holds anyone up": ((IDLE, rank(0.8), rank(0.5), BUSY), (3,)),
    "asleep on a file": ((IDLE, rank(0, running=0.05, asleep=0.95), IDLE), (1,)),
    "on an overloaded node": ((*[rank(0.96, running=0.25)] * 3, rank(0.5, running=0.25)), (3,)),
    "twice the work, among ranks that spin on an overloaded node": (
        (spinning(0.45, 0.31), spinning(0, 0.32), spinning(0.48, 0.31), spinning(0.58, 0.32)),
        (1,),
    ),
    "ranks that spin, with unlike shares of a processor": (
        (spinning(0.5, 0.5), spinning(0, 0.25), spinning(0.5, 0.5), spinning(0.25, 0.33)),
        (),
    ),
    "even": ((BUSY, BUSY, BUSY), ()),
    "all wait": ((IDLE, IDLE, IDLE), ()),
    "a master that waits for its workers": ((IDLE, BUSY, BUSY, BUSY), ()),
    "a worker that is given more of a processor": (
        (
            rank(1, running=0.003, samples=60),
            rank(0.17, running=0.08, samples=60),
            rank(0.07, running=0.16, samples=60),
        ),
        (),
    ),
    "two that share a core": ((rank(0.5), rank(0.5), *[rank(0, running=0.5)] * 2), ()),
    "others that yield": ((*[rank(0.7, running=0.25)] * 3, rank(0.1, running=0.25)), ()),
    "few samples": ((*[rank(0.4, samples=10)] * 3, rank(0.1, samples=10)), ()),
    "one whose waits may be unread": ((rank(0.45), rank(0.45), rank(0, unread=0.45)), ()),
    "alone": ((BUSY,), ()),
}


@pytest.mark.parametrize("name", CASES)
def test_who_is_a_straggler(name):
    ranks, expected = CASES[name]
    assert balance(profile(*ranks)).numbers == expected
    assert expected or not likely(profile(*ranks))


def test_the_cost_is_what_an_even_load_would_save():
    assert balance(profile(*[rank(0.9)] * 3, rank(0))).cost == pytest.approx(1 - 1.3 / 4)


@pytest.mark.parametrize("other", [rank(0.9, samples=3), rank(0.2, unread=0.8)])
def test_ranks_that_were_hardly_seen_are_not_compared(other):
    assert balance(profile(BUSY, other, other)) is None
    assert balance(profile()) is None


@pytest.mark.parametrize("samples", [8, 20, 100])
def test_chance_makes_no_straggler_among_many(samples):
    chance = random.Random(samples)
    for truth in (0.1, 0.5, 0.9):
        shares = (sum(chance.random() < truth for _ in range(samples)) for _ in range(2000))
        found = balance(profile(*(rank(share / samples, samples=samples) for share in shares)))
        assert found.numbers == ()


def test_a_verdict_names_only_a_clear_and_lasting_one():
    clear = profile(IDLE, BUSY, IDLE)
    assert beside_verdict(clear, "progressing") == beside_verdict(clear, "slow") == (1,)
    assert beside_verdict(clear, "hung") == ()
    assert beside_verdict(profile(rank(0.27), BUSY, rank(0.27)), "progressing") == ()
    one_step = profile(rank(1, spells=1), rank(0, running=0.5, spells=0), rank(1, spells=1))
    assert beside_verdict(one_step, "progressing") == ()
    assert beside_verdict(None, "progressing") is None
