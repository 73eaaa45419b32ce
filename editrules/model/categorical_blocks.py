"""Blocks of categorical fields that rules link, each with the combinations that those rules allow.

Categories that every rule treats alike form an equivalence class, which keeps the number of combinations small.
"""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from typing import NamedTuple

import numpy as np

from editrules.array_types import IntArray
from editrules.kernels.structures.layout import MAX_BLOCK_COMBINATIONS, MAX_BLOCK_FIELDS, NONE
from editrules.rules.system import ConstraintSystem, MembershipConstraint

_MIN_SPELLING_SIMILARITY = 0.75  # difflib's ratio between a misspelling and its valid category


class CategoricalBlock(NamedTuple):
    fields: list[int]
    combinations: IntArray  # a row of equivalence classes for each allowed combination


def find_equivalence_classes(system: ConstraintSystem) -> dict[int, IntArray]:
    """Return the equivalence class of each category, for each categorical field of `system`."""
    subsets_by_field: dict[int, set[frozenset[int]]] = {
        index: {frozenset()} for index, field in enumerate(system.fields) if field.codes
    }
    for clause in system.clauses:
        for constraint in clause.any_of:
            if isinstance(constraint, MembershipConstraint):
                subsets_by_field[constraint.field].add(constraint.categories)
    classes = {}
    for field, subsets in subsets_by_field.items():
        categories = range(len(system.fields[field].codes or ()))
        signatures = [tuple(category in subset for subset in subsets) for category in categories]
        class_indices = {signature: index for index, signature in enumerate(dict.fromkeys(signatures))}
        classes[field] = np.array([class_indices[signature] for signature in signatures])
    return classes


def find_valid_categories(system: ConstraintSystem) -> dict[int, set[int]]:
    """Return the categories that single-field rules allow, for each categorical field of `system`."""
    valid = {index: set(range(len(field.codes))) for index, field in enumerate(system.fields) if field.codes}
    for clause in system.clauses:
        if len(clause.any_of) == 1 and isinstance(constraint := clause.any_of[0], MembershipConstraint):
            valid[constraint.field] &= constraint.categories
    return valid


def find_closest_valid_categories(system: ConstraintSystem) -> Iterator[int]:
    """Yield, for each category of each field of `system`, the valid category that it misspells, or NONE."""
    for field, valid in find_valid_categories(system).items():
        labels = system.fields[field].codes or ()
        valid_labels = {labels[category].casefold(): category for category in sorted(valid)}
        for category, label in enumerate(labels):
            if category in valid or label.isdigit():
                yield NONE
            else:
                matches = get_close_matches(label.casefold(), valid_labels, 1, _MIN_SPELLING_SIMILARITY)
                yield valid_labels[matches[0]] if matches else NONE


def _extend_block(
    block: CategoricalBlock, field: int, clauses: Sequence[Sequence[MembershipConstraint]], classes: dict[int, IntArray]
) -> CategoricalBlock:
    class_count = classes[field].max() + 1
    fields = [*block.fields, field]
    combinations = np.column_stack(
        [np.repeat(block.combinations, class_count, 0), np.tile(np.arange(class_count), len(block.combinations))]
    )
    for clause in clauses:
        clause_fields = {constraint.field for constraint in clause}
        if field in clause_fields and clause_fields.issubset(fields):
            is_satisfied = [
                np.isin(combinations[:, fields.index(member.field)], classes[member.field][list(member.categories)])
                for member in clause
            ]
            combinations = combinations[np.any(is_satisfied, 0)]
    return CategoricalBlock(fields, combinations)


def find_blocks(system: ConstraintSystem, classes: dict[int, IntArray]) -> list[CategoricalBlock]:
    """Grow a block breadth-first, up to the size limits, from each categorical rule that no block covers yet.

    Parameters
    ----------
    system : ConstraintSystem
    classes : dict
        The result of `find_equivalence_classes`.
    """
    clauses = [
        [constraint for constraint in clause.any_of if isinstance(constraint, MembershipConstraint)]
        for clause in system.clauses
        if all(isinstance(constraint, MembershipConstraint) for constraint in clause.any_of)
    ]
    scopes = sorted({tuple(sorted({constraint.field for constraint in clause})) for clause in clauses})
    blocks: list[CategoricalBlock] = []
    for scope in scopes:
        if len(scope) < 2 or any(set(scope).issubset(block.fields) for block in blocks):
            continue
        block, queue = CategoricalBlock([], np.zeros((1, 0), np.int64)), list(scope)
        for field in queue:
            extended = _extend_block(block, field, clauses, classes)
            if len(extended.combinations) <= MAX_BLOCK_COMBINATIONS and len(extended.fields) <= MAX_BLOCK_FIELDS:
                block = extended
                neighbours = {neighbour for other in scopes if field in other for neighbour in other}
                queue += sorted(neighbours.difference(queue))
        if len(block.fields) > 1 and all(set(block.fields) != set(other.fields) for other in blocks):
            blocks.append(block)
    return blocks
