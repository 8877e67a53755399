"""What agents send: its framing, its packed form, and rank ranges."""

import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from padbpy.model.messaging import Messaging
from padbpy.model.queues import Message, Queues
from padbpy.model.ranges import fold, spans, unfold
from padbpy.model.stack import Frame, Wait
from padbpy.protocol import framing
from padbpy.protocol.codec import Malformed, encode, pack, unpack
from padbpy.protocol.requests import Inspection, MessagingGroup, Survey, ThreadStack

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=9) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=20,
)
SENDER = "0123456789ab"
MESSAGES = (Message("world", "any", 7, None), Message(None, 3, "any", 8, 1))
QUEUES = Queues(None, MESSAGES, (), None, totals={"sends": 9})
INSPECTION = Inspection(
    frames=(Frame("main", "a.c", 3, "a.out", inlined=True),),
    stacks=(ThreadStack((0,), "S", Wait("read")), ThreadStack(None)),
    messaging=(MessagingGroup("1", (5,), Messaging(queues=QUEUES)),),
)


@given(st.binary(max_size=4000), st.binary(max_size=30))
def test_a_message_survives_banners_and_prefixes(payload, noise):
    reassembler, received = framing.Reassembler(), []
    for line in framing.lines(SENDER, [payload.hex()]):
        assert len(line) < 1024 and framing.sender_of(noise + line) == SENDER
        received += [reassembler.feed(noise), reassembler.feed(noise + line)]
    assert [message for message in received if message] == [[payload.hex()]]


def test_a_lost_line_is_noticed():
    lines = list(framing.lines(SENDER, list(range(5000))))
    reassembler = framing.Reassembler()
    with pytest.raises(Malformed):
        for line in lines[:2] + lines[3:]:
            reassembler.feed(line)


def test_the_packed_form_reads_back():
    assert unpack(Inspection, json.loads(json.dumps(pack(INSPECTION)))) == INSPECTION


@pytest.mark.parametrize("peer", ["some", 1.5, True, [], {}])
def test_a_wrong_type_is_refused(peer):
    with pytest.raises(Malformed):
        unpack(Message, ["world", peer, 7, None, None])


@given(JSON)
def test_anything_else_is_refused_cleanly(data):
    for kind in (Survey, Inspection, Frame):
        with contextlib.suppress(Malformed):
            assert isinstance(unpack(kind, data), kind)


def test_users_see_unknown_as_null_and_no_defaults():
    assert encode(MESSAGES[0]) == {"communicator": "world", "peer": "any", "tag": 7, "bytes": None}


@given(st.lists(st.integers(0, 30)))
def test_ranges_keep_their_order(numbers):
    assert list(unfold(fold(numbers))) == numbers


@pytest.mark.parametrize("text", ["3-1", "a", "1,,2", "-1", "[1", "1-2-3"])
def test_malformed_ranges(text):
    with pytest.raises(ValueError, match="not a number"):
        spans(text)
