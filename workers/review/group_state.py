"""The review state of a record that belongs to a group, whose proposal must hold together with the other members'."""

from collections.abc import Iterable, Mapping, Sequence

from workers.review.decisions import GroupProposal, Proposal, StoredRevision
from workers.review.record_state import DecisionsByField, RecordReviewState
from workers.review.result_index import IndexedRecord, Layout, ResultIndex
from workers.review.revision_store import RevisionStore


class MemberReviewState(RecordReviewState):
    """The member `indexed_record` of the group `members`, with the `group_history` of them all, oldest first.

    A decision on one member can change the proposals of the others, so each revision stores those of the whole group.
    """

    def __init__(
        self,
        layout: Layout,
        indexed_record: IndexedRecord,
        members: Sequence[IndexedRecord],
        group_history: Sequence[StoredRevision],
    ) -> None:
        def select_history(record: IndexedRecord) -> list[StoredRevision]:
            return [revision for revision in group_history if revision.record == record.record]

        super().__init__(layout, indexed_record, select_history(indexed_record))
        self.members = [RecordReviewState(layout, member, select_history(member)) for member in members]
        self._group_history = group_history
        self._proposals = [revision.group_proposal for revision in reversed(group_history) if revision.group_proposal]

    def list_member_states(self) -> list[MemberReviewState]:
        records = [member.indexed_record for member in self.members]
        return [MemberReviewState(self.layout, record, records, self._group_history) for record in records]

    def list_group_decisions(self, decisions: DecisionsByField) -> list[DecisionsByField]:
        """Return each member's decisions, with `decisions` as this member's."""
        own_number = self.indexed_record.record
        return [
            decisions if member.indexed_record.record == own_number else member.decisions for member in self.members
        ]

    def add_group_proposal(self, records: Sequence[Proposal]) -> Proposal:
        """Make the complete `records`, one for each member, the latest proposal, and return this member's part."""
        pairs = zip(self.members, records, strict=True)
        self._proposals.insert(
            0, {member.indexed_record.record: member.build_proposal(record) for member, record in pairs}
        )
        return self._proposals[0][self.indexed_record.record]

    def find_group_proposal(self, decisions: DecisionsByField, own_proposal: Proposal | None) -> GroupProposal | None:
        """Return the run's proposal, or else the latest with `own_proposal`, if it agrees with all decisions."""
        pairs = list(zip(self.members, self.list_group_decisions(decisions), strict=True))
        run_proposals = [member.find_consistent_proposal(decided, None) for member, decided in pairs]
        if None not in run_proposals:
            return {
                member.indexed_record.record: proposal or {}
                for member, proposal in zip(self.members, run_proposals, strict=True)
            }
        candidates = (proposal for proposal in self._proposals if proposal[self.indexed_record.record] == own_proposal)
        return next((proposal for proposal in candidates if _agrees_with_all(proposal, pairs)), None)

    def find_consistent_proposal(
        self, decisions: DecisionsByField, earlier_proposal: Proposal | None
    ) -> Proposal | None:
        proposal = self.find_group_proposal(decisions, earlier_proposal)
        return None if proposal is None else proposal[self.indexed_record.record]

    def get_proposal(self) -> Proposal | None:
        latest = self._proposals[0][self.indexed_record.record] if self._proposals else None
        return self.find_consistent_proposal(self.decisions, latest)

    def append_revision(self, revision: StoredRevision) -> MemberReviewState:
        records = [member.indexed_record for member in self.members]
        return MemberReviewState(self.layout, self.indexed_record, records, [*self._group_history, revision])


def _agrees_with_all(proposal: GroupProposal, pairs: Iterable[tuple[RecordReviewState, DecisionsByField]]) -> bool:
    return all(member.agrees_with(proposal[member.indexed_record.record], decided) for member, decided in pairs)


def load_review_states(index: ResultIndex, store: RevisionStore, records: Sequence[int]) -> list[RecordReviewState]:
    """Return the state of each of `records`, by their numbers."""
    indexed: Mapping[int, IndexedRecord] = {record.record: record for record in index.read_records(records)}
    other_members = {member for record in indexed.values() for member in record.members or ()} - indexed.keys()
    indexed = {**indexed, **{record.record: record for record in index.read_records(other_members)}}
    histories: dict[int, list[StoredRevision]] = {}  # by the first member of each group
    for revision in store.list_revisions(indexed.keys()):
        histories.setdefault((indexed[revision.record].members or [revision.record])[0], []).append(revision)
    return [
        MemberReviewState(
            index.layout, record, [indexed[number] for number in record.members], histories.get(record.members[0], [])
        )
        if record.members
        else RecordReviewState(index.layout, record, histories.get(record.record, []))
        for record in map(indexed.__getitem__, records)
    ]
