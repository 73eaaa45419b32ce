"""The rows of decisions.csv."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter

from workers.review.decisions import Revision

COLUMNS = ("record", "id", "field", "reported", "value", "action", "by", "key_id", "time", "comment")


def iterate_decision_rows(revisions: Iterable[Revision]) -> Iterator[list[str | None]]:
    """Yield a row of `COLUMNS` for each current decision, given all `revisions`, oldest first.

    A comment is about its record, so each row has all of the record's comments. A record that has comments and no
    decision gets one row, with the action "comment".
    """
    get_record = attrgetter("record")
    for record, group in groupby(sorted(revisions, key=get_record), get_record):
        history = list(group)
        commented = [revision for revision in history if revision.comment]
        entries = [{"field": name} | decision.model_dump(mode="json") for name, decision in history[-1].decided.items()]
        if commented and not entries:
            entries = [commented[-1].model_dump(mode="json") | {"action": "comment"}]
        for entry in entries:
            entry |= {
                "record": str(record),
                "id": history[-1].id,
                "comment": _join_comments(commented, entry["key_id"]),
            }
            yield [entry.get(name) for name in COLUMNS]


def _join_comments(revisions: Sequence[Revision], key_id: str) -> str:
    """Name the author of each comment that is not by the row's own key, `key_id`."""
    return " | ".join(
        revision.comment if revision.key_id == key_id else f"{revision.by}: {revision.comment}"
        for revision in revisions
    )
