"""The partition of a table's records into groups."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from editrules.array_types import BoolArray, IntArray
from editrules.errors import InputError
from editrules.tables.table import Table

MAX_GROUP_SIZE = 50  # a larger group is checked, but not edited


@dataclass(frozen=True)
class Grouping:
    """Group g consists of the records `rows[offsets[g] : offsets[g + 1]]`."""

    rows: IntArray
    offsets: IntArray

    @classmethod
    def from_labels(cls, labels: IntArray) -> Grouping:
        """Return the grouping in which records with equal `labels` are one group, in their given order."""
        rows = np.argsort(labels, kind="stable")
        return cls(rows, np.append(np.flatnonzero(np.diff(labels[rows], prepend=labels[rows[:1]] - 1)), len(rows)))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def sizes(self) -> IntArray:
        return np.diff(self.offsets)

    @cached_property
    def labels(self) -> IntArray:
        """The group index of each record."""
        labels = np.empty(len(self.rows), np.int64)
        labels[self.rows] = np.repeat(np.arange(len(self)), self.sizes)
        return labels

    def get_members(self, group: int) -> IntArray:
        return self.rows[self.offsets[group] : self.offsets[group + 1]]

    def select_groups(self, groups: IntArray) -> tuple[IntArray, IntArray]:
        """Return the records of `groups`, group after group, and the offset of each group among them."""
        sizes = self.sizes[groups]
        offsets = np.append(0, sizes.cumsum())
        return self.rows[np.arange(offsets[-1]) + np.repeat(self.offsets[groups] - offsets[:-1], sizes)], offsets

    def reduce_records[Array: np.ndarray](self, operation: np.ufunc, values: Array) -> Array:
        """Return the reduction of `values`, which has a row for each record, over each group's members."""
        return operation.reduceat(values[self.rows], self.offsets[:-1])  # type: ignore[return-value]

    def find_groups_with(self, is_flagged: BoolArray) -> BoolArray:
        """Return, for each group, whether `is_flagged` is true for any member."""
        return self.reduce_records(np.logical_or, is_flagged)


def read_grouping(table: Table, column: str) -> Grouping:
    """Return the groups that `column` identifies. Raise InputError if a cell of it is blank.

    Groups and their members are in the order of their ids, shorter ids first, so the order of the rows has no effect.
    """
    group_ids = table.get_categories(column)
    if group_ids.has_nulls():
        location = table.format_location(group_ids.is_null().arg_true()[0], column)
        raise InputError(
            f"The group id at {location} is blank. Every record needs one: repeat it on each row of its group."
        )
    keys = pl.DataFrame({"group": group_ids, "member": table.ids.str.strip_chars()}).with_row_index("row")
    keys = keys.sort(pl.col("group").str.len_bytes(), "group", pl.col("member").str.len_bytes(), "member")
    starts = keys["group"].is_first_distinct().arg_true().to_numpy()
    return Grouping(keys["row"].to_numpy().astype(np.int64), np.append(starts, len(keys)).astype(np.int64))
