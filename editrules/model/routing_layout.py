"""The routing in the kernels' terms. See `editrules.kernels.target.routing`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from editrules.array_types import BoolArray, FloatArray, IntArray, StructuredArray
from editrules.kernels.structures.layout import NONE, SECTION, Layout, RoutingLayout
from editrules.model.basis import Basis
from editrules.rules.applicability import check_section, list_filters
from editrules.rules.check import FAIL, PASS, UNDECIDED
from editrules.rules.sections import find_skipped, find_sole_field, get_skip_value, iterate_routed_clauses
from editrules.rules.system import ConstraintSystem, Section


class KernelRouting(NamedTuple):
    """The sections that the kernels route themselves, each with the log weights of its numbers of blanks."""

    sections: tuple[Section, ...] = ()
    blank_log_weights: tuple[FloatArray | None, ...] = ()  # None where not applicable has its own code

    @property
    def fields(self) -> set[int]:
        return {field for section in self.sections for field in section.fields}

    @property
    def filters(self) -> list[int]:
        return list(dict.fromkeys(field for section in self.sections for field in list_filters(section)))

    def find_skipped_cells(self, values: FloatArray) -> BoolArray:
        """Return a mask of the cells of the complete records `values` that the routing skips."""
        is_skipped = np.zeros(values.shape, bool)
        for section in self.sections:
            is_skipped[:, section.fields] = (check_section(section, values) == FAIL)[:, None]
        return is_skipped


def remove_routing(system: ConstraintSystem) -> ConstraintSystem:
    """Return `system` with the clauses that answers satisfy, and without those of the routing."""
    return replace(system, clauses=system.answer_clauses) if system.sections else system


def select_waived_answer_clauses(system: ConstraintSystem) -> ConstraintSystem:
    """Return `system` without the routing rules. Unlike after `remove_routing`, a skipped cell violates no clause."""
    routing_rules = {rule for section in system.sections for rule in section.rules}
    return replace(system, clauses=tuple(clause for clause in system.clauses if clause.rule not in routing_rules))


def _estimate_blank_log_weights(system: ConstraintSystem, section: Section, cells: FloatArray) -> FloatArray:
    """Return log P(one pattern of b blanks | the section applies) for b = 0 to n, and that of n with a missing filter.

    The first n + 1 come from the records that the section applies to. Of those with a missing filter, a fraction q has
    an answer, where a fraction p of the other records is asked. So 1 - q / p of those that are asked are all blank.
    """
    size, results = len(section.fields), check_section(section, cells)
    blank_counts = np.isnan(cells[:, section.fields]).sum(1)
    frequencies = np.bincount(blank_counts[results == PASS], minlength=size + 1) + 1 / (size + 1)
    pattern_counts = np.cumprod(np.append(1, np.arange(size, 0, -1) / np.arange(1, size + 1)))
    probabilities = frequencies / frequencies.sum() / pattern_counts
    is_answer = [
        ~np.isnan(cells[:, field]) & ~find_skipped(system.fields[field], cells[:, field]) for field in section.fields
    ]
    answered_fraction = np.any(is_answer, 0)[results == UNDECIDED].sum() / ((results == UNDECIDED).sum() + 2)
    asked_fraction = ((results == PASS).sum() + 1) / ((results != UNDECIDED).sum() + 2)
    return np.log(np.append(probabilities, max(1 - answered_fraction / asked_fraction, probabilities[-1])))


def split_routing(system: ConstraintSystem, basis: Basis, cells: FloatArray) -> tuple[ConstraintSystem, KernelRouting]:
    """Return the clauses that the kernels check, and the sections that they route. `cells` are reported records.

    A filter that is a product or in a balance cannot change alone, so its sections remain ordinary conditional rules.
    """
    if not system.sections:
        return system, KernelRouting()
    balanced = {field for balance in basis.balances if len(balance.fields) > 1 for field in balance.fields}
    balanced.update(basis.derived, (product.fields[0] for product in system.products))
    routed = tuple(section for section in system.sections if balanced.isdisjoint(list_filters(section)))
    others = [section for section in system.sections if section not in routed]
    weights = tuple(
        _estimate_blank_log_weights(system, section, cells)
        if all(system.get_type(field).is_skip_blank for field in section.fields)
        else None
        for section in routed
    )
    clauses = tuple(iterate_routed_clauses(system.answer_clauses, others, system.fields))
    return replace(system, clauses=clauses), KernelRouting(routed, weights)


def build_routing_layout(
    system: ConstraintSystem, routing: KernelRouting, fields: StructuredArray, first_condition: int
) -> RoutingLayout:
    """Return the kernels' table of `routing`, and fill in the routing members of `fields`.

    The constraints of the sections' conditions must follow each other in `Layout.conditions` from `first_condition`.
    """
    rows, links, weights, clause_lengths = [], list[int](), list[float](), list[int]()
    fields["section"] = NONE
    for index, (section, log_weights) in enumerate(zip(*routing, strict=True)):
        field_stop, clause_start = len(links) + len(section.fields), len(clause_lengths)
        clause_lengths += map(len, section.condition)
        filters = list_filters(section)
        rows.append(
            (
                clause_start,
                len(clause_lengths),
                len(links),
                field_stop,
                field_stop + len(filters),
                len(weights),
                log_weights is not None,
            )
        )
        links += [*section.fields, *filters]
        weights += [] if log_weights is None else log_weights.tolist()
        fields["section"][list(section.fields)] = index
        fields["skip_value"][list(section.fields)] = [get_skip_value(system.fields[field]) for field in section.fields]
    for field in routing.filters:
        fields["routed_start"][field] = len(links)
        links += [index for index, section in enumerate(routing.sections) if field in list_filters(section)]
        fields["routed_stop"][field] = len(links)
    sole_fields: Sequence[int | None] = [find_sole_field(clause.any_of) for clause in system.clauses]
    return RoutingLayout(
        sections=np.array(rows, SECTION),
        clause_offsets=np.cumsum([first_condition, *clause_lengths]),
        links=np.array(links, np.int64),
        filters=np.array(routing.filters, np.int64),
        blank_log_weights=np.array(weights, float),
        sole_fields=np.array([NONE if field is None else field for field in sole_fields], np.int64),
    )


def list_skip_categories(layout: Layout) -> IntArray:
    """Return the index, among all categories, of not applicable in each categorical field that the kernels route."""
    fields = layout.fields[(layout.fields["section"] != NONE) & (layout.fields["category_count"] > 0)]
    return np.asarray(fields["offset"] + fields["skip_value"].astype(np.int64))
