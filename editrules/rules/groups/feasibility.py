"""Whether any group can pass the rules."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from editrules.rules.check import PASS, CheckResults
from editrules.rules.groups.check import GroupChecker
from editrules.rules.groups.expansion import find_group_conflict
from editrules.rules.groups.grouping import MAX_GROUP_SIZE
from editrules.rules.lp import SearchLimitError, build_conflict_error

_MAX_TRIED_SIZES = 6


def has_passing_group(checker: GroupChecker, results: CheckResults) -> bool:
    """Return True if all members of some group pass, where `results` are those of the hard rules."""
    return not checker.grouping.find_groups_with((results != PASS).any(1)).all()


def list_group_sizes(checker: GroupChecker) -> Sequence[int]:
    """Return the batch's most frequent sizes of editable groups, in ascending order."""
    sizes, counts = np.unique(checker.grouping.sizes[checker.grouping.sizes <= MAX_GROUP_SIZE], return_counts=True)
    return sorted(sizes[np.argsort(-counts, kind="stable")[:_MAX_TRIED_SIZES]].tolist())


def require_feasible_groups(checker: GroupChecker, results: CheckResults) -> None:
    """Raise InputError, naming a minimal conflicting set of rules, if no group of the batch's usual sizes can pass."""
    if not has_passing_group(checker, results):
        with suppress(SearchLimitError):
            if conflict := find_group_conflict(checker.system, list_group_sizes(checker)):
                raise build_conflict_error([checker.system.members.rule_names[rule] for rule in conflict], "group")
