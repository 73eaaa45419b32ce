"""The arrays that the group kernels read and write.

Rules read `Workspace.values`: a member's fields in grid units, then the group's aggregates. Trees read
`Workspace.features`: the fields and predictors in the model's units and levels, then the structural columns.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from editrules.array_types import BoolArray, FloatArray, IntArray, StructuredArray
from editrules.kernels.runtime.rng import RngState
from editrules.kernels.structures.layout import make_struct_dtype

NONE = -1
COUNT, DIFFERING, TOTAL, MEMBER, MAXIMUM, MINIMUM = range(6)  # kinds of aggregate
# Whose feature a tree reads. PREVIOUS_MATCHES is 1 if the previous member's value equals the reference member's.
OWN, REFERENCE, PREVIOUS, PREVIOUS_MATCHES = range(4)
# The structural columns, from `Layout.structure_offset`. Each tracked count of earlier members follows.
IS_REFERENCE, POSITION, SIZE, EARLIER_COUNTS = range(4)
# Bits of `Model.dependence[i, j]`: where field j's conditional distribution reads field i.
READS_OWN, READS_REFERENCE, READS_PREVIOUS, READS_ANY = 1, 2, 4, 8
READS_IN_LEAF = 16  # as a regressor, a copy or the cell itself, and not only in the tests of the trees
# Bits of `Layout.relevance[clause, field]`: in whose record a change of the field can repair the clause.
IN_MEMBER, IN_REFERENCE, IN_ANY = 1, 2, 4
# The classes of a value. A category that is no copy is in POSITIVE.
POSITIVE, NEGATIVE, COPIES_REFERENCE, COPIES_PREVIOUS, FIRST_ATOM = range(5)
MAX_ATOMS, MAX_REGRESSORS, RESIDUAL_BINS = 4, 5, 48  # the model file allows the same numbers
CLASS_COUNT = FIRST_ATOM + MAX_ATOMS
# A numeric leaf holds an intercept, slopes, a scale, and the CDF of z / (RESIDUAL_WIDTH + |z|) at equal steps.
SCALE_INDEX, CDF_INDEX, RESIDUAL_WIDTH = MAX_REGRESSORS + 1, MAX_REGRESSORS + 2, 3.0
NUMERIC_LEAF_SIZE = CDF_INDEX + RESIDUAL_BINS + 1
MAX_LINE_CELLS = 12
REPORT_BINS = 16  # divide the ordinary range of a numeric field
ROW_ERROR, SHARED_ERROR = range(2)  # a group-level field can be wrong in one row, or alike in all

FIELD = make_struct_dtype(
    category_count=int,  # 0 if numeric
    definition=int,  # the literal of the equality that derives it, or NONE
    clause_start=int,  # range in `Layout.adjacency`: the clauses that read it
    clause_stop=int,
    aggregate_start=int,  # range in `Layout.adjacency`: the aggregates that depend on it, in order of evaluation
    aggregate_stop=int,
    equality_start=int,  # range in `Layout.adjacency`: the equalities that have it or its total as a term
    equality_stop=int,
    lower=float,  # bounds from the rules on this field alone
    upper=float,
    is_group_level=bool,
    is_pinned=bool,  # an exact, unconditional equality forbids changing it alone
    feeds_derived=bool,  # a derived field depends on it through the condition of an aggregate
    affects_order=bool,  # a structural column depends on it
    selects_reference=bool,
)
CLAUSE = make_struct_dtype(start=int, stop=int, is_group_level=bool)  # a range of literals
LITERAL = make_struct_dtype(
    start=int,  # range in `Layout.terms`
    stop=int,
    table=int,  # offset in `Layout.memberships`, or NONE for a linear constraint
    lower=float,
    upper=float,
    has_count=bool,
)
TERM = make_struct_dtype(column=int, coefficient=float, source=int)  # source: the field itself, or the aggregated one
AGGREGATE = make_struct_dtype(
    kind=int,
    field=int,
    start=int,  # range in `Layout.clauses`: its condition
    stop=int,
    clause_start=int,  # range in `Layout.adjacency`: the clauses that read it
    clause_stop=int,
)
EQUALITY = make_struct_dtype(literal=int, is_required=bool, is_group_level=bool)


class Layout(NamedTuple):
    """The rules of a group."""

    fields: StructuredArray  # of FIELD
    order: IntArray  # the fields in the model's order
    clauses: StructuredArray  # of CLAUSE: those of the rules, then the aggregates' conditions
    rule_clause_count: int
    literals: StructuredArray
    terms: StructuredArray
    memberships: BoolArray
    aggregates: StructuredArray
    equalities: StructuredArray
    adjacency: IntArray
    relevance: NDArray[np.uint8]  # (clause, field)
    reference: int  # the count that selects the reference member, or NONE for the first member
    is_reference_local: bool  # its condition reads no other aggregate
    tracked_counts: IntArray
    structure_offset: int


COLUMN = make_struct_dtype(
    level_offset=int,  # of its categories in `Encoding.levels`; NONE if numeric
    level_count=int,
    confusion_offset=int,
    confusion_stride=int,  # 0 if an erroneous category does not depend on the true one
    unit=float,  # a grid step of the batch, in the model's units
    origin=float,  # signs and magnitudes are those of the value minus this
    limit=float,  # a drawn magnitude is seldom larger
    lower=float,  # the range of ordinary values
    upper=float,
    is_log=bool,
    has_copies=bool,
)


class Encoding(NamedTuple):
    """The mapping of a batch's fields and predictors to the model's. Rare categories share a last level."""

    columns: StructuredArray  # of COLUMN
    levels: IntArray  # of each category
    level_fractions: FloatArray  # of each category: 1 / the number of categories in its level
    closest_categories: IntArray  # of each category: the valid one that it misspells, or NONE
    atoms: FloatArray  # (field, MAX_ATOMS): frequent values in grid units, then NaN
    regressors: IntArray  # (field, MAX_REGRESSORS, 2): source and column, then NONE


NODE = make_struct_dtype(source=int, column=int, threshold=float, is_equality=bool, child=int, table=int)


class Model(NamedTuple):
    """One draw of the parameters. If its test holds, a node leads to `child`, and otherwise to `child + 1`."""

    nodes: StructuredArray  # of NODE
    roots: IntArray  # (field, 2): of the class tree and the value tree, or NONE
    dependence: NDArray[np.uint8]
    tables: FloatArray
    first_is_reference: float  # the probability that the first member is the reference member
    error_odds: FloatArray  # (field, ROW_ERROR or SHARED_ERROR)
    size_exponent: float  # the odds are multiplied by size ** size_exponent
    computed_total_odds: float
    mechanism_weights: FloatArray  # (field, mechanism)
    # The relative odds of an error: for a category, by true and reported level; for a number, at most 1, by whether the
    # member is the reference and by the bin of the reported value.
    confusion: FloatArray
    confusion_totals: FloatArray  # at the start of each row of `confusion`: the row's sum


class Groups(NamedTuple):
    """A set of groups, each with its members in consecutive rows."""

    offsets: IntArray
    streams: IntArray  # of each group: the index of its random stream
    reported: FloatArray  # (row, field)
    locked: BoolArray
    predictors: FloatArray  # (row, predictor)
    values: FloatArray  # the chain's state
    odds_scale: FloatArray  # of each group: a factor on the odds of every error. 0 fixes the reported values
    is_feasible: BoolArray  # of each group: `values` satisfies the rules


STATE = make_struct_dtype(
    size=int,
    reference=int,
    odds_scale=float,
    max_magnitude=float,  # of the group's reported numbers
    cell_count=int,  # of the current move
    factor_count=int,
    violation_count=int,
    is_global=bool,  # the current move is evaluated on the whole group
    solves_derived=bool,
    is_searching=bool,  # violated rules are penalised, not forbidden
    log_anchor_factor=float,  # is added to the log weight of the pivot's reported value
    log_scale=float,  # the largest log weight of a candidate so far. The following sums are relative to it
    total_weight=float,
    error_weight=float,
    distance_weight=float,
    chosen_member=int,
    chosen_field=int,
    chosen_value=float,
)
CELL = make_struct_dtype(
    reported=float,
    anchor=float,  # the reported value; for a group-level field, the most frequent one
    independent=float,  # the probability of `reported` under the mechanisms that ignore the true value
    is_fixed=bool,
    is_consistent=bool,  # the equality that derives it holds for the reported values
    is_listed=bool,  # scratch
    step=float,  # scratch
    saved=float,  # scratch
    error_sum=float,
    distance_sum=float,
)
LINE_CELL = make_struct_dtype(member=int, field=int, start=float, step=float)
CONDITIONAL = make_struct_dtype(
    class_table=int, table=int, total=float, reference=float, previous=float, location=float, excluded=float
)


class Workspace(NamedTuple):
    """The state of one group. Matrices have a row for each member."""

    state: StructuredArray  # one STATE
    rng: RngState
    cells: StructuredArray  # (member, field) of CELL
    values: FloatArray
    features: FloatArray  # its last row is NaN, and stands for an absent member
    scaled: FloatArray  # `features` on the scale of the regressions; its last row is 0
    previous: IntArray  # of each member: the one before it in the model's order
    is_selected: BoolArray  # (aggregate, member)
    start_aggregates: FloatArray  # their values when the current move began
    line: StructuredArray  # of LINE_CELL: the cells of the current move
    factors: IntArray  # (member, field) pairs: the conditional densities that the current move changes
    violations: IntArray  # (member, clause) pairs
    is_active: BoolArray  # of each equality
    atoms: FloatArray
    conditionals: StructuredArray  # two CONDITIONAL: for densities, and for proposals
    mechanism_buffer: FloatArray


class Context(NamedTuple):
    layout: Layout
    encoding: Encoding
    model: Model
    workspace: Workspace


def create_workspace(layout: Layout, max_size: int, mechanism_count: int) -> Workspace:
    """Return a workspace for groups of up to `max_size` members."""
    field_count, aggregate_count = len(layout.fields), len(layout.aggregates)
    features = np.full((max_size + 1, layout.structure_offset + EARLIER_COUNTS + len(layout.tracked_counts)), np.nan)
    return Workspace(
        state=np.zeros(1, STATE),
        rng=np.zeros(1, np.uint64),
        cells=np.zeros((max_size, field_count), CELL),
        values=np.zeros((max_size, field_count + aggregate_count)),
        features=features,
        scaled=np.zeros(features.shape),
        previous=np.zeros(max_size, np.int64),
        is_selected=np.zeros((aggregate_count, max_size), bool),
        start_aggregates=np.zeros(aggregate_count),
        line=np.zeros(MAX_LINE_CELLS, LINE_CELL),
        factors=np.zeros((max_size * field_count, 2), np.int64),
        violations=np.zeros((max_size * layout.rule_clause_count, 2), np.int64),
        is_active=np.zeros(len(layout.equalities), bool),
        atoms=np.zeros(2 * MAX_LINE_CELLS + len(layout.equalities) + 2 * MAX_ATOMS),
        conditionals=np.zeros(2, CONDITIONAL),
        mechanism_buffer=np.zeros(mechanism_count),
    )
