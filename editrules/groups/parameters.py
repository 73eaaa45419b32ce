"""The retained draws of one chain, as plain arrays, and their conversion to the kernels' `Model`."""

from typing import NamedTuple

import numpy as np

from editrules.array_types import FloatArray, IntArray
from editrules.groups.kernels import structures
from editrules.groups.kernels.structures import (
    CLASS_COUNT,
    EARLIER_COUNTS,
    NONE,
    NUMERIC_LEAF_SIZE,
    READS_ANY,
    READS_IN_LEAF,
    READS_OWN,
    READS_PREVIOUS,
    READS_REFERENCE,
    REPORT_BINS,
    Encoding,
    Model,
)
from editrules.groups.specification import GroupSpecification

CLASS_TREE, VALUE_TREE = range(2)
_FLAGS_BY_SOURCE = READS_OWN, READS_REFERENCE, READS_PREVIOUS, READS_PREVIOUS | READS_REFERENCE


class GroupChain(NamedTuple):
    """The trees that a chain's draws share, and a row of each other array for each draw. Names are stored."""

    tree_sizes: IntArray  # (field, CLASS_TREE or VALUE_TREE): the node count, or 0 if there is no such tree
    nodes: FloatArray  # (node, 5): source, column, threshold, is_equality, and the child's index within its tree
    tables: FloatArray  # the leaves, in the order of the nodes
    scalars: FloatArray  # first_is_reference, size_exponent and computed_total_odds
    error_odds: FloatArray
    mechanism_weights: FloatArray
    confusion: FloatArray


def get_leaf_size(encoding: Encoding, field: int, kind: int) -> int:
    return CLASS_COUNT if kind == CLASS_TREE else int(encoding.columns[field]["level_count"]) or NUMERIC_LEAF_SIZE


def list_confusion_tables(specification: GroupSpecification, confusion: FloatArray) -> dict[int, FloatArray]:
    """Return, for each categorical field, the view of `confusion` by true and reported level."""
    tables = {}
    for field in np.flatnonzero(specification.is_categorical).tolist():
        offset, stride, count = specification.encoding.columns[field][
            ["confusion_offset", "confusion_stride", "level_count"]
        ].item()
        tables[field] = confusion[offset : offset + count * max(stride, 1)].reshape(-1, count)
    return tables


def count_confusion_entries(specification: GroupSpecification) -> int:
    columns = specification.encoding.columns[: specification.structure.field_count]
    sizes = columns["level_count"] * np.maximum(columns["confusion_stride"], 1)
    return int(np.where(specification.is_categorical, sizes, 2 * REPORT_BINS).sum())


def _sum_confusion_rows(specification: GroupSpecification, confusion: FloatArray) -> FloatArray:
    """Return `Model.confusion_totals`. A level with no category in this batch cannot be reported."""
    totals, encoding = np.zeros(len(confusion)), specification.encoding
    targets = list_confusion_tables(specification, totals)
    for field, table in list_confusion_tables(specification, confusion).items():
        offset, category_count = (
            encoding.columns[field]["level_offset"],
            specification.layout.fields[field]["category_count"],
        )
        targets[field][:, 0] = table[:, np.unique(encoding.levels[offset : offset + category_count])].sum(1)
    return totals


def _unpack_trees(specification: GroupSpecification, chain: GroupChain) -> tuple[np.ndarray, IntArray, np.ndarray, int]:
    """Return the `nodes`, `roots` and `dependence` of a `Model`, and the size of its tables."""
    structure, layout, field_count = specification.structure, specification.layout, len(chain.tree_sizes)
    nodes, roots = np.zeros(len(chain.nodes), structures.NODE), np.full((field_count, 2), NONE, np.int64)
    for name, column in zip(("source", "column", "threshold", "is_equality", "child"), chain.nodes.T, strict=True):
        nodes[name] = column
    dependence, start, table_size = np.eye(field_count, dtype=np.uint8) * np.uint8(READS_OWN | READS_IN_LEAF), 0, 0
    for field, kind in zip(*np.nonzero(chain.tree_sizes), strict=True):
        tree, leaf_size = (
            nodes[start : start + chain.tree_sizes[field, kind]],
            get_leaf_size(specification.encoding, field, kind),
        )
        is_leaf = tree["child"] == NONE
        tree["child"][~is_leaf] += start
        tree["table"][is_leaf] = table_size + leaf_size * np.arange(is_leaf.sum())
        roots[field, kind], start, table_size = start, start + len(tree), table_size + leaf_size * int(is_leaf.sum())
        design = specification.design[field]
        copies = [(structures.PREVIOUS_MATCHES, field)] * design.has_copies
        leaf_inputs = {*design.regressors, *copies}
        for source, column in leaf_inputs.union(tree[~is_leaf][["source", "column"]].tolist()):
            if column < field_count:
                dependence[column, field] |= _FLAGS_BY_SOURCE[source] | READS_IN_LEAF * (
                    (source, column) in leaf_inputs
                )
            elif (tracked := column - layout.structure_offset - EARLIER_COUNTS) >= 0:
                dependence[list(structure.inputs[structure.tracked_counts[tracked]]), field] |= READS_ANY
    return nodes, roots, dependence, table_size


def build_models(specification: GroupSpecification, chain: GroupChain) -> list[Model]:
    """Return the kernels' form of each draw of `chain`."""
    nodes, roots, dependence, _ = _unpack_trees(specification, chain)
    models = []
    for tables, scalars, odds, weights, confusion in zip(*chain[2:], strict=True):
        first, exponent, computed_total_odds = scalars.tolist()
        arrays = (np.array(array) for array in (tables, odds, weights, confusion))  # a stored array is read-only
        tables, odds, weights, confusion = arrays
        totals = _sum_confusion_rows(specification, confusion)
        models.append(
            Model(
                nodes, roots, dependence, tables, first, odds, exponent, computed_total_odds, weights, confusion, totals
            )
        )
    return models


def is_chain_consistent(specification: GroupSpecification, chain: GroupChain) -> bool:
    """Return True if every index in `chain`, which may come from an untrusted file, is within its array."""
    layout, sizes = specification.layout, chain.tree_sizes.ravel()
    if not np.array_equal(chain.tree_sizes > 0, specification.has_tree) or sizes.sum() != len(chain.nodes):
        return False
    source, column, _, _, child = chain.nodes.T
    index, size = np.arange(sizes.sum()) - np.repeat(sizes.cumsum() - sizes, sizes), np.repeat(sizes, sizes)
    column_count = layout.structure_offset + EARLIER_COUNTS + len(layout.tracked_counts)
    is_valid = np.isin(source, range(len(_FLAGS_BY_SOURCE))) & np.isin(column, range(column_count))
    is_valid &= (child == NONE) | ((child >= index + 1) & (child + 1 < size) & (child % 1 == 0))
    return bool(
        is_valid.all()
        and chain.tables.shape[1] == _unpack_trees(specification, chain)[3]
        and chain.confusion.shape[1] == count_confusion_entries(specification)
    )
