"""Encode a batch's rules, balances and update directions as the flat arrays that kernels read."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations, islice, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from editrules.array_types import BoolArray, FloatArray, IntArray, StructuredArray
from editrules.kernels.structures.layout import (
    BLOCK,
    CONDITION,
    DEFINITION,
    FIELD,
    FILTER,
    LINE,
    NONE,
    PRODUCT,
    SUM,
    SWAP_PAIR,
    TERM,
    TOTAL_PRESERVING,
    Layout,
)
from editrules.model.basis import Basis, Definition
from editrules.model.categorical_blocks import (
    CategoricalBlock,
    find_blocks,
    find_closest_valid_categories,
    find_equivalence_classes,
)
from editrules.model.directions import Direction, find_directions
from editrules.model.routing_layout import KernelRouting, build_routing_layout
from editrules.rules.sections import iterate_routed_clauses
from editrules.rules.system import (
    Clause,
    ConstraintSystem,
    Field,
    FieldKind,
    LinearConstraint,
    MembershipConstraint,
    Product,
    list_constraint_fields,
)

_MAX_PAIRS_PER_CLAUSE = 28  # all pairs of 8 fields

type _Disjunction = tuple[LinearConstraint | MembershipConstraint, ...]


class ColumnSpec(NamedTuple):
    """The properties of a field, slack variable or predictor that the layout depends on."""

    category_count: int = 0  # 0 if numeric
    is_editable: bool = False
    zero_fraction: float = 0.0
    kind: FieldKind = "amount"


class _ClauseIndex(NamedTuple):
    clauses_by_field: dict[int, list[int]]
    conditional_fields: set[int]  # those in a disjunction of several constraints
    exchange_pairs: set[tuple[int, int]]  # fields of one clause, whose error indicators a move may exchange
    filter_pairs: set[tuple[int, int]]  # a filter field and its dependent field


class _TermTable(list[tuple[int, float]]):
    """The (field, coefficient) pairs that lines, definitions and conditions refer to by index range."""

    def add_terms(self, terms: Iterable[tuple[int, float]]) -> tuple[int, int]:
        start = len(self)
        self.extend(terms)
        return start, len(self)

    def add_definitions(self, definitions: Iterable[tuple[int, Definition]]) -> StructuredArray:
        rows = [(field, *self.add_terms(parts.items()), *scalars) for field, (parts, *scalars) in definitions]
        return np.array(rows, DEFINITION)


def _get_bounds(constraint: LinearConstraint) -> tuple[float, float]:
    lower = -np.inf if constraint.lower is None else float(constraint.lower)
    return lower, np.inf if constraint.upper is None else float(constraint.upper)


def compute_field_bounds(system: ConstraintSystem, column_count: int) -> FloatArray:
    """Return a row (lower, upper) for each of `column_count` columns, from the single-field rules of `system`."""
    bounds = np.tile([-np.inf, np.inf], (column_count, 1))
    for constraint in (clause.any_of[0] for clause in system.clauses if len(clause.any_of) == 1):
        if isinstance(constraint, LinearConstraint) and len(constraint.fields) == 1:
            lower, upper = sorted(np.array(_get_bounds(constraint)) / constraint.coefficients[0])
            field = constraint.fields[0]
            bounds[field] = max(bounds[field, 0], lower), min(bounds[field, 1], upper)
    return bounds


def simplify_system(system: ConstraintSystem) -> ConstraintSystem:
    """Return `system` without the alternatives that field bounds exclude, such as a ratio's negative denominator."""
    bounds = compute_field_bounds(system, len(system.fields))

    def is_satisfiable(constraint: LinearConstraint | MembershipConstraint) -> bool:
        if isinstance(constraint, MembershipConstraint) or len(constraint.fields) != 1:
            return True
        minimum, maximum = sorted(bounds[constraint.fields[0]] * constraint.coefficients[0])
        lower, upper = _get_bounds(constraint)
        return bool(lower <= maximum and minimum <= upper)

    clauses = (Clause(rule, tuple(filter(is_satisfiable, any_of)) or any_of) for rule, any_of in system.clauses)
    return replace(system, clauses=tuple(clauses))


def _holds_by_definition(clause: _Disjunction, basis: Basis) -> bool:
    is_equality = len(clause) == 1 and isinstance(clause[0], LinearConstraint) and clause[0].lower == clause[0].upper
    return is_equality and all(definition.denominator == 1 for definition in basis.derived.values())


def _order_filter_pairs(
    pairs: list[tuple[int, int]], columns: Sequence[ColumnSpec], basis: Basis
) -> Iterator[tuple[int, int]]:
    """Yield each pair with its filter field first: the categorical one, or else a free variable."""
    for pair in pairs:
        first, second = sorted(pair, key=lambda field: (not columns[field].category_count, field in basis.derived))
        if first not in basis.derived:
            yield first, second


def _index_clauses(clauses: list[_Disjunction], columns: Sequence[ColumnSpec], basis: Basis) -> _ClauseIndex:
    index = _ClauseIndex(defaultdict(list), set(), set(), set())
    for clause_number, clause in enumerate(clauses):
        if _holds_by_definition(clause, basis):
            continue
        fields = list_constraint_fields(clause)
        for field in fields:
            index.clauses_by_field[field].append(clause_number)
        all_pairs = islice(combinations(fields, 2), _MAX_PAIRS_PER_CLAUSE)
        pairs = [pair for pair in all_pairs if not all(columns[field].category_count for field in pair)]
        index.exchange_pairs.update(pairs)
        if len(clause) > 1:
            index.conditional_fields.update(fields)
        if len(clause) > 1 or (len(fields) == 2 and all(columns[field].zero_fraction for field in fields)):
            index.filter_pairs.update(_order_filter_pairs(pairs, columns, basis))
    return index


def _index_directions(directions: list[Direction], column_count: int) -> list[list[int]]:
    """Return the directions that move each column, ordered by type and then by the number of derived fields."""
    lines_by_field: list[list[int]] = [[] for _ in range(column_count)]
    ordered = sorted(enumerate(directions), key=lambda item: (item[1].direction_type, len(item[1].derived_slopes)))
    for index, direction in ordered:
        for field, slope in (direction.free_slopes | direction.derived_slopes).items():
            if slope:
                lines_by_field[field].append(index)
    return lines_by_field


def _build_fields(
    columns: Sequence[ColumnSpec], basis: Basis, dimension_fields: list[int], swap_pairs: list[tuple[int, int]]
) -> StructuredArray:
    fields = np.zeros(len(columns), FIELD)
    fields["dimension"] = fields["definition"] = NONE
    fields["dimension"][dimension_fields] = range(len(dimension_fields))
    fields["definition"][list(basis.derived)] = range(len(basis.derived))
    fields["category_count"] = [column.category_count for column in columns]
    fields["offset"] = np.cumsum(fields["category_count"]) - fields["category_count"]
    fields["editable"] = [column.is_editable for column in columns]
    fields["is_total"][list(basis.total_definitions)] = True
    fields["swaps_next"][[first for first, _ in swap_pairs]] = True
    return fields


def _build_adjacency(
    fields: StructuredArray,
    clauses_by_field: dict[int, list[int]],
    lines_by_field: list[list[int]],
    directions: list[Direction],
) -> list[int]:
    """Return each field's clauses and lines in one list, and record their index ranges in `fields`."""
    adjacency: list[int] = []
    for field, entry in enumerate(fields):
        entry["clause_start"] = len(adjacency)
        adjacency += clauses_by_field[field]
        entry["clause_stop"] = entry["line_start"] = len(adjacency)
        adjacency += [line for line in lines_by_field[field] if directions[line].direction_type != SWAP_PAIR]
        entry["line_stop"] = len(adjacency)
    return adjacency


def _add_blocks(
    blocks: list[CategoricalBlock], fields: StructuredArray, adjacency: list[int]
) -> tuple[StructuredArray, dict[int, int]]:
    """Append the blocks to `adjacency` and flag their `fields`. Return their table and each field's first block."""
    rows = []
    block_by_field: dict[int, int] = {}
    combination_count = 0
    for index, block in enumerate(blocks):
        offset = NONE
        if block_by_field.keys().isdisjoint(block.fields) and (fields["section"][block.fields] == NONE).all():
            offset = combination_count
            combination_count += len(block.combinations)
            fields["in_block"][block.fields] = True
        block_by_field = dict.fromkeys(block.fields, index) | block_by_field
        start, field_count = len(adjacency), len(block.fields)
        rows.append((start, start + field_count, field_count, len(block.combinations), offset))
        adjacency += [*block.fields, *block.combinations.ravel()]
    return np.array(rows, BLOCK), block_by_field


def _build_line_row(
    direction: Direction, basis: Basis, conditional_fields: set[int], terms: _TermTable
) -> tuple[int, ...]:
    direction_type, free_slopes, derived_slopes = direction
    start, derived_start = terms.add_terms(free_slopes.items())
    _, stop = terms.add_terms(derived_slopes.items())
    slopes = free_slopes | derived_slopes
    is_exact = all(slope.is_integer() for slope in slopes.values())
    is_exact &= all(basis.derived[total].denominator == 1 for total in derived_slopes)
    needs_recheck = not is_exact or not conditional_fields.isdisjoint(slopes)
    crosses_subtotals = direction_type == TOTAL_PRESERVING and sum(map(bool, derived_slopes.values())) >= 2
    return start, derived_start, stop, direction_type, is_exact, needs_recheck, crosses_subtotals


def _build_lines(
    directions: list[Direction], basis: Basis, column_count: int, conditional_fields: set[int], terms: _TermTable
) -> StructuredArray:
    """Return a row for each direction, and a last one that lists every column with slope 0."""
    free_slopes = dict.fromkeys(set(range(column_count)) - set(basis.derived), 0.0)
    all_columns = Direction(TOTAL_PRESERVING, free_slopes, dict.fromkeys(basis.derived, 0.0))
    rows = [_build_line_row(direction, basis, conditional_fields, terms) for direction in [*directions, all_columns]]
    return np.array(rows, LINE)


def _build_line_bitsets(lines_by_field: list[list[int]], lines: StructuredArray) -> NDArray[np.uint64]:
    """Return a bitset of lines for each field, one of those always scanned, and one of those that cross subtotals."""
    masks = lines["direction_type"] != TOTAL_PRESERVING, lines["crosses_subtotals"]
    line_sets = [*lines_by_field, *(np.flatnonzero(mask[:-1]).tolist() for mask in masks)]
    word_count = -(-(len(lines) - 1) // 64)
    bits = np.zeros((len(line_sets), word_count * 64), bool)
    for row, line_indices in zip(bits, line_sets, strict=True):
        row[line_indices] = True
    return np.packbits(bits, axis=1, bitorder="little").view("<u8")


def _build_sums(basis: Basis, terms: _TermTable) -> tuple[StructuredArray, StructuredArray]:
    """Return the table of totals, and the table of their alternative definitions."""
    totals = basis.total_definitions
    definitions = terms.add_definitions((total, definition) for total in totals for definition in totals[total])
    spans = pairwise(np.cumsum([0, *map(len, totals.values())]))
    return np.array([(total, *span) for total, span in zip(totals, spans, strict=True)], SUM), definitions


def _build_conditions(
    clauses: list[_Disjunction], columns: Sequence[ColumnSpec], terms: _TermTable
) -> tuple[StructuredArray, BoolArray]:
    """Return a row for each constraint, and the concatenated category masks of the membership constraints."""
    rows = []
    is_allowed: list[bool] = []
    for constraint in (constraint for clause in clauses for constraint in clause):
        if isinstance(constraint, LinearConstraint):
            span = terms.add_terms(zip(constraint.fields, map(float, constraint.coefficients), strict=True))
            rows.append((*span, *_get_bounds(constraint), NONE))
        else:
            rows.append((*terms.add_terms([(constraint.field, 1.0)]), 0.0, 0.0, len(is_allowed)))
            categories = range(columns[constraint.field].category_count)
            is_allowed += [category in constraint.categories for category in categories]
    return np.array(rows, CONDITION), np.array(is_allowed, bool)


def _build_category_tables(
    system: ConstraintSystem, columns: Sequence[ColumnSpec], classes: dict[int, IntArray]
) -> tuple[IntArray, IntArray]:
    """Return the equivalence class and the closest valid category of every category, those of predictors included."""
    by_column = [classes.get(index, np.zeros(column.category_count, np.int64)) for index, column in enumerate(columns)]
    predictor_category_count = sum(column.category_count for column in columns[len(system.fields) :])
    closest = [*find_closest_valid_categories(system), *[NONE] * predictor_category_count]
    return np.concatenate([np.zeros(0, np.int64), *by_column]), np.array(closest, np.int64)


def _build_products(products: Sequence[Product], basis: Basis) -> StructuredArray:
    rows = []
    for product in products:
        value, *factors = product.fields
        moved = {other.fields[0] for other in products if set(factors) & set(other.fields)}.union(factors) - {value}
        is_isolated = all(moved.isdisjoint(form) for form in basis.slopes.values() if value in form)
        rows.append((*product.fields, product.numerator, product.denominator, product.tolerance, is_isolated))
    return np.array(rows, PRODUCT)


def build_layout(
    system: ConstraintSystem,
    basis: Basis,
    columns: Sequence[ColumnSpec],
    is_missing: BoolArray,
    routing: KernelRouting,
    dependency_clauses: Sequence[Clause] = (),
) -> Layout:
    """Return the kernels' description of the rules and moves.

    Parameters
    ----------
    system : ConstraintSystem
    basis : Basis
    columns : sequence of ColumnSpec
        The fields, then the slack variables, then the predictors.
    is_missing : ndarray of shape (record_count, field_count + slack_count)
        The patterns of missing values, some of which need directions of their own.
    routing : KernelRouting
        The sections that `system` has no clauses for.
    dependency_clauses : sequence of Clause
        Further structural zeros, which may name predictors.
    """
    field_count = len(system.fields)
    free_columns = [index for index in range(len(columns)) if index not in basis.derived]
    product_values = {product.fields[0] for product in system.products}
    # The component proposal is most accurate for its first dimensions, so those are the fields that are seldom zero.
    dimension_fields = [
        index for index in free_columns if not columns[index].category_count and index not in product_values
    ]
    dimension_fields.sort(key=lambda field: columns[field].zero_fraction)
    can_swap = [column.is_editable and not column.category_count and column.kind == "amount" for column in columns]
    swap_pairs = [pair for pair in pairwise(range(field_count)) if can_swap[pair[0]] and can_swap[pair[1]]]
    other_fields = (Field("", 0, ("",) * column.category_count or None) for column in columns[field_count:])
    extended = replace(system, fields=(*system.fields, *other_fields), clauses=(*system.clauses, *dependency_clauses))
    clauses = [clause.any_of for clause in extended.clauses]
    conditional_equalities = [
        basis.expand_constraint(constraint)
        for clause in clauses
        for constraint in clause
        if len(clause) > 1 and isinstance(constraint, LinearConstraint) and constraint.lower == constraint.upper
    ]
    # A numeric predictor has a line too, along which a missing value is sampled. A missing category is a level.
    free_fields = [index for index in free_columns if index < field_count or not columns[index].category_count]
    directions = find_directions(basis, free_fields, swap_pairs, conditional_equalities, is_missing)
    clause_index, lines_by_field = _index_clauses(clauses, columns, basis), _index_directions(directions, len(columns))

    fields = _build_fields(columns, basis, dimension_fields, swap_pairs)
    adjacency = _build_adjacency(fields, clause_index.clauses_by_field, lines_by_field, directions)
    fields["in_product"][[field for product in system.products for field in product.fields]] = True
    routing_layout = build_routing_layout(extended, routing, fields, sum(map(len, clauses)))
    clause_index.conditional_fields.update(routing.fields, routing.filters)
    routing_clauses = tuple(iterate_routed_clauses((), routing.sections, system.fields))
    classes = find_equivalence_classes(replace(extended, clauses=extended.clauses + routing_clauses))
    blocks, block_by_field = _add_blocks(find_blocks(extended, classes), fields, adjacency)
    category_classes, closest_valid_category = _build_category_tables(system, columns, classes)
    filters = [(*pair, block_by_field.get(pair[0], NONE)) for pair in sorted(clause_index.filter_pairs)]

    terms = _TermTable()
    lines = _build_lines(directions, basis, len(columns), clause_index.conditional_fields, terms)
    definitions = terms.add_definitions(basis.derived.items())
    sums, sum_definitions = _build_sums(basis, terms)
    conditions, allowed_categories = _build_conditions(
        [*clauses, *(clause for section in routing.sections for clause in section.condition)], columns, terms
    )
    bounds = compute_field_bounds(system, len(columns))
    is_ordinal = np.array([column.kind == "ordinal" for column in columns])[:, None]
    fields["lowest_level"], fields["highest_level"] = np.where(is_ordinal, np.rint(bounds), [-np.inf, np.inf]).T
    lower, upper = bounds[dimension_fields].T
    return Layout(
        fields=fields,
        terms=np.array(terms, TERM),
        definitions=definitions,
        sums=sums,
        sum_definitions=sum_definitions,
        conditions=conditions,
        clause_offsets=np.cumsum([0, *map(len, clauses)]),
        allowed_categories=allowed_categories,
        lines=lines,
        adjacency=np.array(adjacency, np.int64),
        line_bitsets=_build_line_bitsets(lines_by_field, lines),
        exchange_pairs=np.array(sorted(clause_index.exchange_pairs), np.int64).reshape(-1, 2),
        filters=np.array(filters, FILTER),
        blocks=blocks,
        category_classes=category_classes,
        closest_valid_category=closest_valid_category,
        dimension_fields=np.array(dimension_fields, np.int64),
        categorical_fields=np.flatnonzero(fields["category_count"]),
        allowed_signs=np.column_stack([lower <= -1, (lower <= 0) & (upper >= 0), upper >= 1]),
        routing=routing_layout,
        products=_build_products(system.products, basis),
    )
