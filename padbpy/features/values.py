"""--print: a variable or expression on every rank, with like values merged."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from padbpy.collect.rounds import Parts
from padbpy.collect.session import Session
from padbpy.errors import NoRanks, PadbError, UsageError
from padbpy.features.mode import JobMode
from padbpy.features.request import Request
from padbpy.model.job import Missing, Note
from padbpy.model.ranges import fold
from padbpy.model.ranks import Rank
from padbpy.model.snapshot import Snapshot
from padbpy.model.values import Printed, Value
from padbpy.privacy.masking import released
from padbpy.protocol import expressions
from padbpy.protocol.source import Evaluate, Evaluated, Outcome
from padbpy.store.narrow import only_parts
from padbpy.text import names, words
from padbpy.text.layout import cut
from padbpy.text.terminal import Prose

_EXAMPLES = "write what only reads, such as 'n*2', 'grid.nx', 'p->next->id', '*a@4' or 'u(2,3)'"
_SOME_ADDRESS = "0x..."
_STRING = "|".join(rf"{mark}(?:\\.|[^{mark}\\])*{mark}" for mark in "\"'")
# A string, or a pointer to memory that the rank has, with the symbol that it points to.
_POINTER = re.compile(rf"({_STRING})|\b0x[0-9a-f]{{5,}}\b(?! <unmapped>)")
# What stands for a part that is not shown. The unnamed forms only look as if they did.
_GAP = re.compile(
    rf"""(?P<secret>["']<masked>)|{_STRING}|0x[\w.]+( <[^<>]*>)?|\w<\w+>|<\w+> ="""
    r"|(?P<gap>\.\.\.|<(\w+|\w+ of [\w, ]+|[\d,]+ bytes|elements not read|optimized out|\?)>"
    r"|\b(ndarray|Tensor|Parameter) \w+\[[\d, ]*\](?! \[))"
)
_MOST_SCOPES = 6


class NoSuchName(NoRanks):
    """No rank has it now. Under --watch, one may have it later."""


def _parts(request: Request) -> Parts:
    if request.print is not None:
        try:
            expressions.check(request.print)
        except expressions.BadExpression as error:
            shown = cut(request.print, 60)
            raise UsageError(f"cannot print {shown!r}: {error}", remedy=_EXAMPLES) from None
    return Parts(expression=request.print or "")  # with -i, the file has it


def _look(session: Session, parts: Parts) -> list[Snapshot]:
    snapshots = session.look(replace(parts, stacks=True))
    expression, fleet = parts.expression or "", session.fleet
    answers = fleet.ask(Evaluate(expression), Evaluated)
    outcomes = {
        (host, pid): group.outcome
        for host, answer in answers.items()
        for group in answer.groups
        for pid in group.pids
    }
    if not any(outcome.value for outcome in outcomes.values()):
        session.require_running()
    if not any(snapshot.missing for snapshot in snapshots) and not fleet.failures:
        _require_sense(expression, list(dict.fromkeys(outcomes.values())))
    return [_with_values(s, expression, outcomes, fleet.failures) for s in snapshots]


def _require_sense(expression: str, outcomes: list[Outcome]) -> None:
    """Raise if the fault lies with the expression, on every rank."""
    if not outcomes or any(outcome.kind in ("value", "unknown") for outcome in outcomes):
        return
    first = min(outcomes, key=lambda outcome: outcome.kind != "invalid")
    message = f"cannot print {cut(expression, 60)!r}: {_reason(first)}"
    if first.kind == "invalid":
        raise UsageError(message, remedy=first.remedy or "-X shows the variables of each frame")
    usual = "check its spelling; -X shows the variables of each frame, in a program built with -g"
    raise NoSuchName(message, remedy=first.remedy or usual)


def _reason(outcome: Outcome) -> str:
    return (f"in {names.short(outcome.scope)}, " if outcome.scope else "") + (outcome.reason or "")


def _with_values(
    snapshot: Snapshot,
    expression: str,
    outcomes: Mapping[tuple[str, int], Outcome],
    lost: Mapping[str, str],
) -> Snapshot:
    """In place of the stacks, which were needed only to find the names."""
    unread = {n: gap for gap in snapshot.missing if gap.part for n in gap.ranks or ()}
    values: dict[tuple[str, str | None], list[int]] = defaultdict(list)
    lacking: dict[Missing, list[int]] = defaultdict(list)

    def why(rank: Rank, outcome: Outcome | None) -> tuple[str, str | None]:
        if (gap := unread.get(rank.rank)) and not (outcome and outcome.scope):
            return gap.reason, gap.remedy
        if outcome:
            return _reason(outcome), outcome.remedy
        return lost.get(rank.host, "its agent said nothing of it"), None

    for rank in snapshot.ranks:
        outcome = outcomes.get((rank.host, rank.pid))
        if outcome and outcome.value is not None:
            values[outcome.value, outcome.scope].append(rank.rank)
        else:
            lacking[Missing(rank.host, None, *why(rank, outcome), "values")].append(rank.rank)
    bare = only_parts(snapshot, ["values"])
    gaps = (replace(gap, ranks=tuple(ranks)) for gap, ranks in lacking.items())
    printed = Printed(expression, tuple(Value(tuple(own), *key) for key, own in values.items()))
    own = filter(None, (outcomes.get((rank.host, rank.pid)) for rank in snapshot.ranks))
    notes = [Note(text) for text in dict.fromkeys(outcome.note for outcome in own) if text]
    missing = (*bare.missing, *gaps)
    return replace(
        bare, missing=missing, notes=(*bare.notes, *notes[:_MOST_SCOPES]), printed=printed
    )


def _narrow(snapshot: Snapshot, request: Request) -> Snapshot:
    """A saved snapshot has only the expression that it was made for."""
    if request.input_file is None or not (printed := snapshot.printed):
        return snapshot
    if request.print is not None and released(request.print) != printed.expression:
        raise PadbError(
            f"the snapshot holds only the value of '{printed.expression}'",
            remedy="give -i alone to see that, or run --print on the job itself",
        )
    return snapshot


def _merged(snapshot: Snapshot) -> list[tuple[list[int], str]]:
    """Ranks and their value, by the lowest rank. Each rank has its own addresses."""
    alike: dict[str, list[Value]] = defaultdict(list)
    for value in snapshot.printed.values if snapshot.printed else ():
        alike[_POINTER.sub(lambda match: match[1] or _SOME_ADDRESS, value.text)].append(value)
    return sorted(
        (
            sorted(rank for value in values for rank in value.ranks),
            values[0].text if len({value.text for value in values}) == 1 else shared,
        )
        for shared, values in alike.items()
    )


def _view(snapshot: Snapshot, *_: object) -> Iterable[str]:
    return [f"[{fold(ranks)}] {text}" for ranks, text in _merged(snapshot)]


def _notes(snapshot: Snapshot) -> Iterator[str]:
    values = snapshot.printed.values if snapshot.printed else ()
    by_scope: dict[str | None, list[int]] = defaultdict(list)
    for value in values:
        by_scope[value.scope] += value.ranks
    if len(by_scope) > 1:
        places = [
            f"in {names.short(scope or 'the globals')} on {words.ranks(ranks)}"
            for scope, ranks in sorted(by_scope.items(), key=lambda item: min(item[1]))
        ]
        more = [f"and in {len(places) - _MOST_SCOPES:,} more"] * (len(places) > _MOST_SCOPES)
        yield Prose(("Note:", "bold"), f" it was found {'; '.join(places[:_MOST_SCOPES] + more)}.")
    texts = {value.text for value in values}
    merged = _merged(snapshot)
    if any(ranks[1:] and _is_partial(text) for ranks, text in merged):
        yield Prose(("Note:", "bold"), " ranks on one line may differ in what is not shown.")
    if any(text not in texts for _, text in merged):
        text = f" {_SOME_ADDRESS} is an address that differs between ranks; --json has each."
        yield Prose(("Note:", "bold"), text)


def _is_partial(text: str) -> bool:
    return any(match["secret"] or match["gap"] for match in _GAP.finditer(text))


def _json_keys(snapshot: Snapshot, _: object) -> dict[str, object]:
    return {"expression": snapshot.printed.expression} if snapshot.printed else {}


PRINT = JobMode(
    "print",
    "--print",
    _parts,
    _view,
    look=_look,
    stderr=_notes,
    json_keys=_json_keys,
    narrow=_narrow,
)
