"""Growth of a classification or regression tree, and estimation of its leaves with shrinkage towards their parents."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from editrules.array_types import FloatArray, IntArray
from editrules.groups.kernels.structures import (
    CDF_INDEX,
    NONE,
    NUMERIC_LEAF_SIZE,
    RESIDUAL_BINS,
    RESIDUAL_WIDTH,
    SCALE_INDEX,
)
from editrules.model.batch_profile import MIN_GROUP_SIZE

MIN_LEAF_SIZE, MAX_NODE_COUNT = 15, 255
_MAX_SCORED_CLASSES = 16  # in scoring a split, rarer classes are pooled
_CLASS_PRIOR_WEIGHT = 8.0  # of the parent's probabilities, in records
_MIN_CLASS_GAIN = 3.5  # log marginal likelihood
_ROOT_FRACTION = 0.005  # of each leaf's probabilities, so that no class that the root has is ruled out
_SLOPE_PRIOR_WEIGHT, _VARIANCE_PRIOR_WEIGHT, _SHAPE_PRIOR_WEIGHT = 0.5, 3.0, 40.0  # in records
_PARAMETER_COST, _MIN_REGRESSION_GAIN = 0.35, 2.0  # a split costs the first for each parameter and log(records)
_OPTIMISM = 5.0  # inflates the variance, for each coefficient per record
_BIN_EDGES = np.linspace(-1, 1, RESIDUAL_BINS + 1)


def _build_student_masses() -> FloatArray:
    """Return the mass of each residual bin under Student's t with 4 degrees of freedom and unit variance."""
    deviations = np.sqrt(2) * RESIDUAL_WIDTH * _BIN_EDGES / (1 + 1e-9 - np.abs(_BIN_EDGES))
    ratios = deviations / np.sqrt(4 + deviations**2)
    return np.asarray(np.diff(0.25 * (1 + ratios) ** 2 * (2 - ratios)))


_STUDENT_MASSES = _build_student_masses()
_SMOOTHER = np.exp(-0.5 * np.subtract.outer(*[np.arange(RESIDUAL_BINS)] * 2) ** 2 / 1.2**2)
_SMOOTHER /= _SMOOTHER.sum(1, keepdims=True)


@dataclass(frozen=True)
class Tree:
    """Node i applies test `tests[i]`, and leads to `children[i]` if it holds, or else to the node after that."""

    tests: IntArray
    children: IntArray  # NONE for a leaf

    @cached_property
    def parents(self) -> IntArray:
        parents, inner = np.zeros(len(self.children), np.int64), np.flatnonzero(self.children != NONE)
        parents[self.children[inner]] = parents[self.children[inner] + 1] = inner
        return parents

    @cached_property
    def levels(self) -> list[IntArray]:
        """The nodes at each depth."""
        levels = [np.zeros(1, np.int64)]
        while len(left := (children := self.children[levels[-1]])[children != NONE]):
            levels.append(np.append(left, left + 1))
        return levels

    def sum_subtrees(self, leaves: IntArray, statistics: FloatArray) -> FloatArray:
        """Return, for each node, the sum of the rows of `statistics` whose leaf in `leaves` is below it."""
        sums = np.column_stack([np.bincount(leaves, column, len(self.children)) for column in statistics.T])
        return self.accumulate_upwards(sums)

    def accumulate_upwards(self, sums: FloatArray) -> FloatArray:
        for nodes in self.levels[:0:-1]:
            left = nodes[: len(nodes) // 2]
            sums[self.parents[left]] = sums[left] + sums[left + 1]
        return sums


class ClassCriterion:
    """Scores splits by the Dirichlet-multinomial marginal likelihood of `classes`."""

    def __init__(self, classes: IntArray) -> None:
        counts = np.bincount(classes, minlength=1)
        ranks = np.minimum(np.argsort(np.argsort(-counts, kind="stable")), _MAX_SCORED_CLASSES - 1)
        indicators = np.eye(min(max(int(np.count_nonzero(counts)), 1), _MAX_SCORED_CLASSES), dtype=np.float32)
        self.statistics = np.column_stack([np.ones(len(classes), np.float32), indicators[ranks[classes]]])

    def compute_gains(self, left: FloatArray, total: FloatArray) -> FloatArray:
        """Return the gain of each split, net of its cost. `left` has the sums of `statistics` where its test holds."""
        is_present = total > 0
        prior = _CLASS_PRIOR_WEIGHT * total[is_present] / total[0]
        terms = gammaln(np.vstack([left, total - left, total])[:, is_present] + prior) - gammaln(prior)
        scores = terms[:, 1:].sum(1) - terms[:, 0]
        return np.asarray(scores[: len(left)] + scores[len(left) : -1] - scores[-1] - _MIN_CLASS_GAIN)


def _compute_products(regressors: FloatArray, target: FloatArray) -> FloatArray:
    """Return the upper triangle of z z' for each row z = (1, regressors, target)."""
    columns = np.column_stack([np.ones(len(target)), regressors, target]).T
    return np.array(
        [columns[first] * columns[second] for first, second in zip(*np.triu_indices(len(columns)), strict=True)]
    ).T


def _unpack_products(products: FloatArray) -> FloatArray:
    size = int(np.sqrt(2 * products.shape[1]))
    matrices, (first, second) = np.empty((len(products), size, size)), np.triu_indices(size)
    matrices[:, first, second] = matrices[:, second, first] = products
    return matrices


def _solve_regressions(moments: FloatArray, prior_coefficients: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the ridge coefficients and residual sums of squares, for standardized regressors."""
    penalty = np.append(1e-6, np.full(moments.shape[1] - 2, _SLOPE_PRIOR_WEIGHT))
    gram, cross = moments[:, :-1, :-1], moments[:, :-1, -1]
    coefficients = np.linalg.solve(gram + np.diag(penalty), (cross + penalty * prior_coefficients)[..., None])[..., 0]
    fitted = np.einsum("nij,nj->ni", gram, coefficients)
    return coefficients, np.maximum(moments[:, -1, -1] + (coefficients * (fitted - 2 * cross)).sum(1), 0)


def _standardize_columns(values: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    if not len(values):
        return values, np.zeros(values.shape[1:]), np.ones(values.shape[1:])
    mean, scale = values.mean(0), np.maximum(values.std(0), 1e-3)
    return (values - mean) / scale, mean, scale


class RegressionCriterion:
    """Scores splits by the normal likelihood of a regression of `target` on `regressors` on each side."""

    def __init__(self, regressors: FloatArray, target: FloatArray) -> None:
        self.statistics = _compute_products(
            _standardize_columns(regressors)[0], _standardize_columns(target)[0]
        ).astype(np.float32)

    def compute_gains(self, left: FloatArray, total: FloatArray) -> FloatArray:
        moments = _unpack_products(np.vstack([left, total - left, total]))
        parent_coefficients = _solve_regressions(moments[-1:], np.zeros(moments.shape[1] - 1))[0]
        squares, counts = _solve_regressions(moments, parent_coefficients)[1], moments[:, 0, 0]
        prior_squares = _VARIANCE_PRIOR_WEIGHT * (squares[-1] / counts[-1] + 1e-4)
        scores = -0.5 * counts * np.log((squares + prior_squares) / (counts + _VARIANCE_PRIOR_WEIGHT) + 1e-4)
        cost = _PARAMETER_COST * moments.shape[1] * np.log(np.minimum(left[:, 0], total[0] - left[:, 0]))
        return np.asarray(scores[: len(left)] + scores[len(left) : -1] - scores[-1] - cost - _MIN_REGRESSION_GAIN)


Criterion = ClassCriterion | RegressionCriterion


def score_tests(outcomes: NDArray[np.bool_], statistics: NDArray[np.float32], criterion: Criterion) -> FloatArray:
    """Return the gain of each test, or -inf if a side is too small. `outcomes` has shape (record, test)."""
    left, total = (outcomes.astype(np.float32).T @ statistics).astype(float), statistics.sum(0, dtype=float)
    is_allowed = np.minimum(left[:, 0], total[0] - left[:, 0]) >= MIN_LEAF_SIZE
    gains = np.full(len(left), -np.inf)
    if is_allowed.any():
        gains[is_allowed] = criterion.compute_gains(left[is_allowed], total)
    return gains


def grow_tree(outcomes: NDArray[np.bool_], criterion: Criterion, labels: IntArray, max_node_count: int) -> Tree:
    """Return the tree that greedy splitting gives, breadth first.

    Parameters
    ----------
    outcomes : ndarray of shape (record_count, test_count)
        Whether each test holds for each record.
    criterion
        The statistics of the same records.
    labels : ndarray of shape (record_count,)
        The records' groups, in ascending order. A leaf has records of at least `MIN_GROUP_SIZE` groups.
    max_node_count : int
    """
    tests, children, members = [], [], [np.arange(len(labels))]
    for rows in members:
        tests.append(NONE)
        children.append(NONE)
        if len(rows) < 2 * MIN_LEAF_SIZE or len(members) + 2 > max_node_count or not outcomes.shape[1]:
            continue
        gains = score_tests(outcomes[rows], criterion.statistics[rows], criterion)
        holds = outcomes[rows, best := int(gains.argmax())]
        sides = [rows[holds], rows[~holds]]
        if gains[best] > 0 and all(np.count_nonzero(np.diff(labels[side])) >= MIN_GROUP_SIZE - 1 for side in sides):
            tests[-1], children[-1] = best, len(members)
            members += sides
    return Tree(np.array(tests), np.array(children))


def estimate_probabilities(
    tree: Tree, leaves: IntArray, classes: IntArray, weights: FloatArray, prior: FloatArray
) -> FloatArray:
    """Return each leaf's class probabilities. Those of a node are (counts + k parent's) / (n + k).

    `leaves`, `classes` and `weights` describe the records, and `prior` has the root's pseudocounts.
    """
    node_count, class_count = len(tree.children), len(prior)
    counts = np.bincount(leaves * class_count + classes, weights, node_count * class_count).astype(float)
    counts = tree.accumulate_upwards(counts.reshape(node_count, class_count))
    for nodes in tree.levels:
        counts[nodes] += _CLASS_PRIOR_WEIGHT * counts[tree.parents[nodes]] if nodes[0] else prior
        counts[nodes] /= counts[nodes].sum(1, keepdims=True)
    return np.asarray((1 - _ROOT_FRACTION) * counts[tree.children == NONE] + _ROOT_FRACTION * counts[0])


def estimate_regressions(
    tree: Tree,
    leaves: IntArray,
    regressors: FloatArray,
    target: FloatArray,
    weights: FloatArray,
    prior: tuple[float, float, float],
) -> FloatArray:
    """Return each leaf's coefficients, scale and residual CDF, in the layout of `Model.tables`.

    A second pass gives outlying residuals less weight. `prior` has the target's location and scale in the absence of
    records, and the smallest scale.
    """
    regressors, centres, scales = _standardize_columns(regressors)
    products, robust_weights = _compute_products(regressors, target - prior[0]), weights
    design, node_count = np.column_stack([np.ones(len(target)), regressors]), len(tree.children)
    coefficients, variances = np.zeros((node_count, design.shape[1])), np.full(node_count, prior[1] ** 2)
    for _ in range(2):
        moments = _unpack_products(tree.sum_subtrees(leaves, products * robust_weights[:, None]).astype(float))
        coefficients[0], variances[0] = 0, prior[1] ** 2
        for nodes in tree.levels:
            parents = tree.parents[nodes]
            coefficients[nodes], squares = _solve_regressions(moments[nodes], coefficients[parents])
            variances[nodes] = (squares + _VARIANCE_PRIOR_WEIGHT * variances[parents]) / (
                moments[nodes, 0, 0] + _VARIANCE_PRIOR_WEIGHT
            )
        deviations = np.sqrt(variances + prior[2] ** 2)
        residuals = (target - prior[0] - (design * coefficients[leaves]).sum(1)) / deviations[leaves]
        robust_weights = weights / np.maximum(residuals**2 / 9, 1)
    bins = np.searchsorted(_BIN_EDGES[1:-1], residuals / (RESIDUAL_WIDTH + np.abs(residuals)))
    counts = np.bincount(leaves * RESIDUAL_BINS + bins, weights, node_count * RESIDUAL_BINS)
    counts = counts.reshape(node_count, RESIDUAL_BINS) @ _SMOOTHER
    pooled = counts.sum(0) + _SHAPE_PRIOR_WEIGHT * _STUDENT_MASSES
    masses = counts + _SHAPE_PRIOR_WEIGHT * (0.7 * pooled / pooled.sum() + 0.3 * _STUDENT_MASSES)
    tables = np.zeros((node_count, NUMERIC_LEAF_SIZE))
    tables[:, 1 : design.shape[1]] = coefficients[:, 1:] / scales
    tables[:, 0] = prior[0] + coefficients[:, 0] - tables[:, 1 : design.shape[1]] @ centres
    # Residuals of the records that chose the splits and coefficients are smaller than those of a new record.
    optimism = _OPTIMISM * design.shape[1] / (moments[:, 0, 0] + _VARIANCE_PRIOR_WEIGHT)
    tables[:, SCALE_INDEX] = deviations * np.sqrt(1 + np.minimum(optimism, 1))
    tables[:, CDF_INDEX + 1 :] = masses.cumsum(1) / masses.cumsum(1)[:, -1:]
    return np.asarray(tables[tree.children == NONE])
