"""Fitting the distribution of true values to completed groups: a class tree and a value tree for each field."""

from functools import cache
from typing import NamedTuple

import numpy as np

from editrules.array_types import BoolArray, FloatArray, IntArray
from editrules.groups import trees
from editrules.groups.design import scale_values
from editrules.groups.kernels.statistics import extract_features
from editrules.groups.kernels.structures import (
    CLASS_COUNT,
    COPIES_PREVIOUS,
    COPIES_REFERENCE,
    FIRST_ATOM,
    NEGATIVE,
    NONE,
    OWN,
    POSITIVE,
    PREVIOUS,
    PREVIOUS_MATCHES,
    REFERENCE,
    SIZE,
    Context,
    Groups,
)
from editrules.groups.parameters import CLASS_TREE, VALUE_TREE, get_leaf_size
from editrules.groups.specification import GroupSpecification

_QUANTILES = np.array([0.02, 0.06, 0.12, 0.18, 0.25, 0.33, 0.41, 0.5, 0.59, 0.67, 0.75, 0.82, 0.9, 0.96])
_MAX_CATEGORY_TESTS = 16
_MAX_FEATURES, _MAX_RELATIVE_FIELDS, _SCREENING_RECORDS = 28, 10, 1500  # for each tree
_MAX_TABLE_SIZE = 20_000  # of a tree, which limits its leaves if a field has many categories
_MIN_SCALE, _MIN_LOG_SCALE = 0.3, 0.005
_MAX_FIRST_PROBABILITY = 0.99  # keeps a group that is listed in another order possible


class Test(NamedTuple):
    source: int
    column: int
    threshold: float
    is_equality: bool


class FittedTree(NamedTuple):
    field: int
    kind: int  # CLASS_TREE or VALUE_TREE
    tree: trees.Tree
    tests: list[Test]


class TrainingSet:
    """The current states of `groups` as a table of features, from which trees are grown and leaves estimated.

    `is_used` marks the cells whose distribution may be fitted to them.
    """

    def __init__(self, specification: GroupSpecification, context: Context, groups: Groups, is_used: BoolArray) -> None:
        self._specification, self._is_used = specification, is_used
        self._values = np.vstack([groups.values, np.full(groups.values.shape[1], np.nan)])
        self._features = np.full((len(self._values), context.workspace.features.shape[1]), np.nan)
        self._relatives = np.zeros((len(groups.values), 2), np.int64)
        extract_features(context, groups, self._features, self._relatives)
        self._sizes, self._starts = np.diff(groups.offsets), groups.offsets[:-1]
        self._labels = np.repeat(np.arange(len(self._sizes)), self._sizes)
        self._is_reference = self._relatives[:, 0] == NONE  # as an index, NONE selects the last row, which is NaN
        self._origins = specification.encoding.columns["origin"]
        self._get_feature = cache(self._read_feature)
        self._get_tests = cache(self._list_tests)

    def _read_feature(self, source: int, column: int) -> FloatArray:
        if source == PREVIOUS_MATCHES:
            return np.asarray(self._get_feature(PREVIOUS, column) == self._get_feature(REFERENCE, column), float)
        values = np.ascontiguousarray(self._features[:, column])
        return values[:-1] if source == OWN else values[self._relatives[:, int(source == PREVIOUS)]]

    def _apply_test(self, test: Test, rows: IntArray | slice) -> BoolArray:
        values = self._get_feature(test.source, test.column)[rows]
        return np.asarray(values == test.threshold if test.is_equality else values <= test.threshold)

    def _list_tests(self, source: int, column: int) -> list[Test]:
        """Return the candidate tests of a feature. Thresholds are rounded, so that they disclose no record's value."""
        values, columns = self._get_feature(source, column), self._specification.encoding.columns
        values = values[~np.isnan(values)]
        if source == PREVIOUS_MATCHES or not len(values):
            return [Test(source, column, 1.0, True)]
        if column < len(columns) and columns[column]["level_offset"] != NONE:
            counts = np.bincount(values.astype(np.int64))
            levels = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), _MAX_CATEGORY_TESTS)]
            return [Test(source, column, float(level), True) for level in levels]
        thresholds = np.quantile(
            values, np.append(_QUANTILES, 1) if column >= len(columns) else _QUANTILES, method="lower"
        )
        spread = np.maximum(np.minimum(np.abs(thresholds), np.ptp(thresholds)), 1)
        steps = np.maximum(10 ** np.floor(np.log10(spread) - 1), 1)
        return [Test(source, column, value, False) for value in sorted({0.0, *(np.rint(thresholds / steps) * steps)})]

    def _list_features(self, field: int) -> tuple[list[tuple[int, int]], int]:
        """Return the features that the trees of `field` may read, and the number of leading ones to keep."""
        structure, offset = self._specification.structure, self._specification.layout.structure_offset
        modelled = [other for other in structure.order if other not in structure.definitions]
        own = [(OWN, column) for column in (*modelled[: modelled.index(field)], *range(structure.field_count, offset))]
        if structure.is_group_level[field]:
            return [(OWN, offset + SIZE), *own], 1
        member_fields = [other for other in modelled if not structure.is_group_level[other]]
        exempt = [(OWN, column) for column in range(offset, self._features.shape[1])]
        exempt += [(REFERENCE, field), (PREVIOUS, field), *[(PREVIOUS_MATCHES, field)] * self._has_copies(field)]
        exempt += [feature for feature in own if feature[1] in structure.selector_fields]
        relatives = [
            (source, other) for other in member_fields[:_MAX_RELATIVE_FIELDS] for source in (REFERENCE, PREVIOUS)
        ]
        return list(dict.fromkeys(exempt + own + relatives)), len(exempt)

    def _has_copies(self, field: int) -> bool:
        return self._specification.design[field].has_copies

    def _classify_values(self, field: int) -> IntArray:
        values = self._values[:-1, field]
        classes = np.where(values < self._origins[field], NEGATIVE, POSITIVE)
        if self._has_copies(field):
            classes[values == self._values[self._relatives[:, 1], field]] = COPIES_PREVIOUS
            classes[values == self._values[self._relatives[:, 0], field]] = COPIES_REFERENCE
        for index, atom in enumerate(self._specification.encoding.atoms[field]):
            classes[values == atom] = FIRST_ATOM + index
        return classes

    def _select_outcome(self, field: int, kind: int) -> tuple[IntArray, IntArray | None]:
        """Return the rows that a tree describes, and their classes, which are None for a regression."""
        specification, classes = self._specification, self._classify_values(field)
        is_used = self._is_used[:, field] & (self._is_reference | ~specification.structure.is_group_level[field])
        if kind == CLASS_TREE:
            rows = np.flatnonzero(is_used & ~(self._is_reference & specification.is_categorical[field]))
            return rows, classes[rows]
        rows = np.flatnonzero(is_used & (classes <= NEGATIVE))
        return rows, self._features[rows, field].astype(np.int64) if specification.is_categorical[field] else None

    def _build_regression(self, field: int, rows: IntArray, rng: np.random.Generator) -> tuple[FloatArray, FloatArray]:
        """Return the regressors, and the magnitudes, spread over their rounding intervals, on the field's scale."""
        design = self._specification.design
        regressors = np.zeros((len(rows), len(design[field].regressors)))
        for index, (source, column) in enumerate(design[field].regressors):
            regressors[:, index] = scale_values(
                np.nan_to_num(self._get_feature(source, column)[rows]), design[column].is_log
            )
        magnitudes = np.minimum(np.abs(self._values[rows, field] - self._origins[field]), 2.0**53)
        magnitudes += rng.uniform(-0.5, 0.5, len(rows))
        return regressors, np.log(magnitudes) if design[field].is_log else magnitudes

    def _compute_outcomes(self, tests: list[Test], rows: IntArray) -> BoolArray:
        return np.array([self._apply_test(test, slice(None))[rows] for test in tests]).reshape(len(tests), len(rows)).T

    def _grow_tree(self, field: int, kind: int, is_sampled: BoolArray, rng: np.random.Generator) -> FittedTree:
        rows, classes = self._select_outcome(field, kind)
        criterion: trees.Criterion
        if classes is None:
            criterion = trees.RegressionCriterion(*self._build_regression(field, rows[is_sampled[rows]], rng))
        else:
            criterion = trees.ClassCriterion(classes[is_sampled[rows]])
        rows = rows[is_sampled[rows]]
        features, exempt_count = self._list_features(field)
        if len(features) > _MAX_FEATURES and len(rows):
            subset = slice(None, None, len(rows) // _SCREENING_RECORDS + 1)
            gains = [
                trees.score_tests(
                    self._compute_outcomes(self._get_tests(*feature), rows[subset]),
                    criterion.statistics[subset],
                    criterion,
                ).max()
                for feature in features[exempt_count:]
            ]
            best = np.argsort(np.negative(gains), kind="stable")[
                : max(_MAX_FEATURES - exempt_count, _MAX_FEATURES // 2)
            ]
            features[exempt_count:] = [features[exempt_count + index] for index in sorted(best)]
        tests = [test for feature in features for test in self._get_tests(*feature)]
        max_node_count = min(
            2 * _MAX_TABLE_SIZE // get_leaf_size(self._specification.encoding, field, kind), trees.MAX_NODE_COUNT
        )
        outcomes = np.ascontiguousarray(self._compute_outcomes(tests, rows))
        return FittedTree(field, kind, trees.grow_tree(outcomes, criterion, self._labels[rows], max_node_count), tests)

    def grow_trees(self, fraction: float, rng: np.random.Generator) -> list[FittedTree]:
        """Return the trees of all modelled fields, grown on a random `fraction` of the groups."""
        specification, is_sampled = self._specification, (rng.random(len(self._sizes)) < fraction)[self._labels]
        return [
            self._grow_tree(field, kind, is_sampled, rng)
            for field, kind in zip(*np.nonzero(specification.has_tree), strict=True)
        ]

    def _find_leaves(self, fitted: FittedTree, rows: IntArray) -> IntArray:
        leaves, members = np.zeros(len(self._labels), np.int64), [rows]
        for node, (test, child) in enumerate(zip(fitted.tree.tests, fitted.tree.children, strict=True)):
            if child == NONE:
                leaves[members[node]] = node
            else:
                holds = self._apply_test(fitted.tests[test], members[node])
                members += members[node][holds], members[node][~holds]
        return leaves[rows]

    def _build_class_prior(self, field: int, kind: int) -> FloatArray:
        specification = self._specification
        if kind == VALUE_TREE:
            level_count = specification.encoding.columns[field]["level_count"]
            return np.asarray(np.append(np.ones(level_count - 1), 0.1) * min(0.5, 6 / int(level_count)))
        prior = np.zeros(CLASS_COUNT)
        prior[POSITIVE], prior[[COPIES_REFERENCE, COPIES_PREVIOUS]] = 1, 0.5 * self._has_copies(field)
        if not specification.is_categorical[field]:
            prior[NEGATIVE] = 0.001 if specification.layout.fields[field]["lower"] < 0 else 0
            prior[FIRST_ATOM:] = 0.05 * ~np.isnan(specification.encoding.atoms[field])
        return np.asarray(prior)

    def estimate_tables(
        self, forest: list[FittedTree], group_weights: FloatArray, rng: np.random.Generator
    ) -> FloatArray:
        """Draw the leaves of all trees by the Bayesian bootstrap: each group gets an exponential weight."""
        weights, tables = rng.exponential(group_weights)[self._labels], [np.zeros(0)]
        for fitted in forest:
            rows, classes = self._select_outcome(fitted.field, fitted.kind)
            leaves, design = self._find_leaves(fitted, rows), self._specification.design[fitted.field]
            if classes is not None:
                prior = self._build_class_prior(fitted.field, fitted.kind)
                table = trees.estimate_probabilities(fitted.tree, leaves, classes, weights[rows], prior)
            else:
                magnitude = max(abs(design.lower), abs(design.upper))
                location_and_scale = (
                    (np.log(magnitude) - 1, 1.0, _MIN_LOG_SCALE)
                    if design.is_log
                    else (
                        (design.lower + design.upper) / 2 - self._origins[fitted.field],
                        (design.upper - design.lower) / 4,
                        _MIN_SCALE,
                    )
                )
                regressors, target = self._build_regression(fitted.field, rows, rng)
                table = trees.estimate_regressions(
                    fitted.tree, leaves, regressors, target, weights[rows], location_and_scale
                )
            tables.append(table.ravel())
        return np.concatenate(tables)

    def estimate_first_probability(self) -> float:
        """Return p such that the reference member is the first with probability p, and otherwise any member."""
        is_used = self._is_used[self._starts].any(1) & (self._sizes > 1)
        chance = 1 / self._sizes[is_used]
        excess = (self._is_reference[self._starts[is_used]] - chance).sum() / ((1 - chance).sum() + 2)
        return float(np.clip(excess, 0, _MAX_FIRST_PROBABILITY))


def pack_trees(forest: list[FittedTree], field_count: int) -> tuple[IntArray, FloatArray]:
    """Return `GroupChain.tree_sizes` and `GroupChain.nodes`."""
    sizes, nodes = np.zeros((field_count, 2), np.int64), []
    for field, kind, tree, tests in forest:
        sizes[field, kind] = len(tree.children)
        nodes += [
            (OWN, 0, 0, 0, NONE) if child == NONE else (*tests[test], child)
            for test, child in zip(tree.tests, tree.children, strict=True)
        ]
    return sizes, np.array(nodes, float).reshape(-1, 5)
