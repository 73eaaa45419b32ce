"""Codes that determine others, as a district determines its region. The model treats other pairs as structural zeros.

These are no rules: a reported pair that breaks the dependency fails nothing and is kept. The model sees it as repaired.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from editrules.array_types import FloatArray, IntArray
from editrules.kernels.structures.layout import NONE
from editrules.rules.system import Clause, MembershipConstraint


class CodeDependency(NamedTuple):
    """`child` and `parent` index the fields and then the predictors. At least one of them is a field."""

    child: int
    parent: int
    parent_levels: IntArray  # for each category of the child; NONE if it may go with any
    free_parent_levels: IntArray  # categories of the parent that no child maps to, which may go with any
    replaces_parent: bool  # which of the two is replaced in a pair that breaks the dependency; no rule links that one

    def shift_predictors(self, field_count: int, slack_count: int) -> CodeDependency:
        """Return the dependency with the indices of the model's columns, among which the slack variables come first."""
        child, parent = (column + slack_count * (column >= field_count) for column in (self.child, self.parent))
        return self._replace(child=child, parent=parent)


def iterate_dependency_clauses(dependencies: Sequence[CodeDependency]) -> Iterator[Clause]:
    for child, parent, parent_levels, free_levels, _ in dependencies:
        for level in np.unique(parent_levels[parent_levels != NONE]).tolist():
            others = MembershipConstraint(child, frozenset(np.flatnonzero(parent_levels != level).tolist()))
            yield Clause(NONE, (others, MembershipConstraint(parent, frozenset([level, *free_levels.tolist()]))))


def repair_reported_pairs(dependencies: Sequence[CodeDependency], cells: FloatArray) -> list[tuple[IntArray, int]]:
    """Make each reported pair in `cells` follow its dependency, in place. Return the rows and column of each change."""
    changes = []
    for child, parent, parent_levels, _, replaces_parent in dependencies:
        expected = np.append(parent_levels, NONE)[np.nan_to_num(cells[:, child], nan=NONE).astype(np.int64)]
        levels = np.unique(parent_levels[parent_levels != NONE])
        rows = np.flatnonzero((expected != NONE) & (cells[:, parent] != expected) & np.isin(cells[:, parent], levels))
        if replaces_parent:
            cells[rows, parent] = expected[rows]
        else:
            cells[rows, child] = (parent_levels == cells[rows, parent, None]).argmax(1)
        changes.append((rows, parent if replaces_parent else child))
    return changes
