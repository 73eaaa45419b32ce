"""A result index: a result joined to its batch in a local directory, so that any record is read with one seek.

A sandbox builds and searches the index. This module only reads it, and imports no numerical library.
"""

import struct
from bisect import bisect_left
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from workers.review.decisions import Change, Proposal

LAYOUT_FILE = "layout.json"
RECORDS_FILE = "lines.ndjson"  # one `IndexedRecord` on each line
OFFSETS_FILE = "offsets"  # the byte offset of each line, as little-endian int64
SCORES_FILE = "scores"  # the scores of the run in rank order, as little-endian float64
KEYS_FILE = "keys.parquet"  # the sort and filter keys
CELL_FLAGS_FILE = "marks.parquet"  # the job's cell flags
SYSTEM_FILE = "system.pickle"  # the constraint system on the batch's grid
GROUP_SYSTEM_FILE = "group_system.pickle"  # that of a group, if the batch has groups
MIGRATED_INPUTS_DIRECTORY = "migrated-inputs"  # if it exists, files that a rerun takes in place of the job's inputs

EditStatus = Literal["unchanged", "edited", "unresolved"]


def needs_input_migration(version: str | None) -> bool:
    """Return True if `version` of editrules read files differently. None is a job from before versions were stored."""
    return version is None or version.startswith(("0.1.", "0.2."))


class Column(BaseModel):
    name: str
    numeric: bool
    field: bool = Field(description="Whether the run could edit the column.")
    trusted: bool = False
    decimals: int = 0
    codes: list[str] | None = None
    missing: list[str] = Field([], description="The job's own codes for a missing value.")
    date_format: str | None = Field(None, description="The format of a date field, as for strftime.")
    not_applicable: str | None = Field(
        None, description="The value of a cell whose question does not apply, if any can."
    )
    size: float = Field(0, description="The weighted total of its absolute values, used to scale errors.")


class Rule(BaseModel):
    name: str
    rule: str
    label: str
    soft: bool


class Layout(BaseModel):
    id: str = Field(description="The name of the id column.")
    records: int
    columns: list[Column]
    rules: list[Rule]
    estimates_error: bool = Field(True, description="Whether scores are expected errors. False after minimum change.")
    group_column: str | None = Field(None, description="The column that groups the records, if any.")
    has_history: bool = Field(False, description="Whether the job has earlier periods, and flags nonrespondents.")

    @cached_property
    def fields(self) -> dict[str, Column]:
        return {column.name: column for column in self.columns if column.field}


class FieldChange(Change):
    field: str


class CellFlag(BaseModel):
    field: str | None
    mark: str
    value: str | None


class IndexedRecord(BaseModel):
    """A record with the run's output for it, before any review."""

    record: int
    id: str
    rank: int
    score: float
    weight: float
    status: EditStatus
    probability: float | None
    suspect: str | None
    reason: str | None
    chains_disagree: bool
    failed: list[str]
    failed_soft: list[str]
    reported: list[str | None]  # by column
    probabilities: list[float | None]  # by field
    previous: list[str | None] | None = None  # by field
    members: list[int] | None = None  # the records of its group, or none if that is too large to be edited
    changes: list[FieldChange] | None
    marks: list[CellFlag] | None

    def get_flagged_fields(self, kind: str) -> dict[str | None, str | None]:
        """Return the value of each field that has the flag `kind`. The key None means the whole record."""
        return {flag.field: flag.value for flag in self.marks or () if flag.mark == kind}

    def get_proposal(self) -> Proposal:
        """Return the changes that the run made."""
        return {change.field: Change(**change.model_dump(exclude={"field"})) for change in self.changes or ()}


class ResultIndex:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.layout = Layout.model_validate_json((directory / LAYOUT_FILE).read_bytes())

    def read_records(self, records: Iterable[int]) -> list[IndexedRecord]:
        """Return the records with the given numbers, which start at 1."""
        indexed_records = []
        with (
            (self.directory / OFFSETS_FILE).open("rb") as offsets_file,
            (self.directory / RECORDS_FILE).open("rb") as records_file,
        ):
            for record in records:
                offsets_file.seek(8 * (record - 1))
                records_file.seek(*struct.unpack("<q", offsets_file.read(8)))
                indexed_records.append(IndexedRecord.model_validate_json(records_file.readline()))
        return indexed_records

    def compute_position(self, record: IndexedRecord, score: float | None) -> float:
        """Return the sort key of `record` in the review list, given its current `score`.

        It is the run's rank, unless decisions have raised the score above those of earlier records. The record then
        moves to a fractional position after the last record with a higher score. No other position changes, so
        positions remain valid as cursors while several clerks work.
        """
        if score is None or score <= record.score:
            return record.rank
        with (self.directory / SCORES_FILE).open("rb") as scores_file:

            def has_lower_score(rank_index: int) -> bool:
                scores_file.seek(8 * rank_index)
                return bool(struct.unpack("<d", scores_file.read(8))[0] < score)

            preceding_count = bisect_left(range(record.rank - 1), True, key=has_lower_score)
        if preceding_count == record.rank - 1:
            return record.rank
        return preceding_count + record.rank / (self.layout.records + 1)
