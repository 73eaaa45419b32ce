"""A batch's rules, balances and update directions as the flat arrays that kernels read.

Fields are numbered as in the rule system, then the slack variables of balances with a tolerance, then the predictors.
A *derived* field is a linear function of others, by a balance. Every other field is *free*. Each free numeric field is
one *dimension* of the mixture's normal distributions.

A *line* is an update direction, as in hit-and-run: it changes some free fields in fixed proportions, and the fields
derived from them. Its first free field is the *pivot*, whose value is the *position* on the line.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from editrules.array_types import BoolArray, FloatArray, IntArray, StructuredArray

NONE = -1  # a null index
MAX_EXACT_INTEGER = 2.0**52  # above this, float64 cannot represent half a grid step

# Direction types: one free field; two adjacent fields that may be swapped; fields that move so that a total is
# constant; fields that move so that the equality of a conditional rule still holds.
COORDINATE, SWAP_PAIR, TOTAL_PRESERVING, EQUALITY_PRESERVING = range(4)
MAX_LINE_FREE_FIELDS = 12
MAX_BLOCK_FIELDS, MAX_BLOCK_COMBINATIONS = 16, 256  # a larger group of fields is covered by several blocks


def make_struct_dtype(**members: type) -> np.dtype[np.void]:
    """Return an aligned structured dtype with the given member names and types."""
    return np.dtype(list(members.items()), align=True)


FIELD = make_struct_dtype(
    dimension=int,  # index in the normal distribution; NONE for derived and categorical fields
    definition=int,  # index in `Layout.definitions`; NONE for free fields
    offset=int,  # index of its first category in the arrays that cover all categories
    category_count=int,  # 0 for numeric fields
    clause_start=int,  # range in `Layout.adjacency`: the clauses that contain the field
    clause_stop=int,
    line_start=int,  # range in `Layout.adjacency`: its lines, coordinate directions first, then by length
    line_stop=int,
    section=int,  # index in `RoutingLayout.sections`, or NONE
    skip_value=float,  # of a field that has a section: the value for not applicable
    routed_start=int,  # range in `RoutingLayout.links`: the sections of which it is a filter
    routed_stop=int,
    lowest_level=float,  # of an ordinal field; -inf and inf for any other
    highest_level=float,
    editable=bool,
    is_total=bool,  # has an entry in `Layout.sums`
    swaps_next=bool,  # may be swapped with the next field
    in_product=bool,  # a product or one of its factors
    in_block=bool,  # in a block whose structural zeros are built into the mixture
)
TERM = make_struct_dtype(field=int, coefficient=float)
# field = (constant + sum of terms[start:stop]) / denominator, within `slack`.
DEFINITION = make_struct_dtype(field=int, start=int, stop=int, constant=float, denominator=float, slack=float)
SUM = make_struct_dtype(field=int, start=int, stop=int)  # range in `Layout.sum_definitions`
# lower <= sum of terms[start:stop] <= upper if `allowed_offset` is NONE; otherwise a set of allowed categories.
CONDITION = make_struct_dtype(start=int, stop=int, lower=float, upper=float, allowed_offset=int)
LINE = make_struct_dtype(
    start=int,  # terms[start:derived_start] are the free fields and their slopes
    derived_start=int,  # terms[derived_start:stop] are the derived fields and their slopes
    stop=int,
    direction_type=int,
    is_exact=bool,  # all slopes are integers, and no derived field is rounded
    needs_recheck=bool,  # a position in the feasible interval may still violate a rule
    crosses_subtotals=bool,  # preserves a total but changes two or more subtotals
)
# Categorical fields that structural zeros connect.
BLOCK = make_struct_dtype(
    start=int,  # adjacency[start:stop] are the fields; each allowed combination of equivalence classes follows
    stop=int,
    field_count=int,
    combination_count=int,
    combination_offset=int,  # in `Mixture.combination_probability`; NONE if it overlaps an earlier block
)
# A field, or its block, that restricts the values of `dependent_field`.
FILTER = make_struct_dtype(field=int, dependent_field=int, block=int)


# abs(denominator * field - numerator * first * second) <= tolerance
PRODUCT = make_struct_dtype(
    field=int,
    first=int,
    second=int,
    numerator=float,
    denominator=float,
    tolerance=float,
    is_isolated=bool,  # its factors affect the totals of `field` only through `field`
)
SECTION = make_struct_dtype(
    clause_start=int,  # range of the clauses of its condition, in `RoutingLayout.clause_offsets`
    clause_stop=int,
    field_start=int,  # links[field_start:field_stop] are its fields, and links[field_stop:filter_stop] its filters
    field_stop=int,
    filter_stop=int,
    weight_start=int,  # in `RoutingLayout.blank_log_weights`, if `is_skip_blank`
    is_skip_blank=bool,  # a report does not distinguish not applicable from missing
)


class RoutingLayout(NamedTuple):
    """The sections that `kernels.target.routing` handles. Each follows those of its filters."""

    sections: StructuredArray  # SECTION
    clause_offsets: IntArray  # into `Layout.conditions`
    links: IntArray  # concatenated index lists
    filters: IntArray
    blank_log_weights: FloatArray  # for a section of n fields: 0 to n blanks, then n blanks with a missing filter
    sole_fields: IntArray  # for each clause of the layout: its only field, or NONE


class Layout(NamedTuple):
    """The constraint system. A record is feasible if each clause has at least one condition that holds."""

    fields: StructuredArray  # FIELD
    terms: StructuredArray  # TERM, of lines, definitions and conditions
    definitions: StructuredArray  # DEFINITION of each derived field, in free fields
    sums: StructuredArray  # SUM of each total
    sum_definitions: StructuredArray  # DEFINITION: the alternative ways to compute each total from its parts
    conditions: StructuredArray  # CONDITION
    clause_offsets: IntArray  # clause c is conditions[clause_offsets[c]:clause_offsets[c + 1]]
    allowed_categories: BoolArray
    lines: StructuredArray  # LINE; the last entry is not a direction, but lists every field
    adjacency: IntArray  # concatenated index lists of fields and blocks
    # For each field, a bitset of its lines; then one of the lines always scanned, and one of those across subtotals.
    line_bitsets: NDArray[np.uint64]
    exchange_pairs: IntArray  # (pair_count, 2): fields that occur in one clause
    filters: StructuredArray  # FILTER
    blocks: StructuredArray  # BLOCK
    category_classes: IntArray  # equivalence class of each category: no rule distinguishes within a class
    closest_valid_category: IntArray  # for an invalid category, the valid one with the closest spelling, or NONE
    dimension_fields: IntArray  # field index of each dimension
    categorical_fields: IntArray
    allowed_signs: BoolArray  # (dimension_count, 3): whether the field's bounds allow negative, zero and positive
    routing: RoutingLayout
    products: StructuredArray  # PRODUCT
