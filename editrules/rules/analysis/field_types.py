"""The field types in the report of `editrules.check`."""

from fractions import Fraction

import numpy as np

from editrules.rules.analysis.feasible_set import FeasibleSet
from editrules.rules.analysis.report import FieldSummary, Report
from editrules.rules.applicability import check_section
from editrules.rules.batch import Batch
from editrules.rules.check import FAIL
from editrules.rules.system import FieldKind
from editrules.tables.dates import ISO_FORMAT, MAX_DAY, MIN_DAY, format_dates
from editrules.tables.missing import NOT_APPLICABLE

_DECLARABLE_KINDS: tuple[FieldKind, ...] = ("date", "ordinal", "classification")


def _set_declared_type(summary: FieldSummary, feasible_set: FeasibleSet) -> None:
    summary.type = "amount" if summary.codes is None else "classification"
    for kind in _DECLARABLE_KINDS:
        if declaration := feasible_set.usage.get_declared(kind).get(summary.name):
            summary.type, summary.date_format = kind, declaration.date_format or None
            summary.levels = [code for code in declaration.levels if isinstance(code, str)] or None


def _format_example(example: dict[str, str], feasible_set: FeasibleSet, summaries: list[FieldSummary]) -> None:
    """Write the dates and the skipped numeric fields of `example` as a file would, in place."""
    units = [
        np.nan
        if name not in example
        else codes.index(example[name])
        if codes
        else float(Fraction(example[name]) * 10**decimals)
        for name, decimals, codes in feasible_set.fields
    ]
    for summary in summaries:
        if summary.type == "date" and summary.name in example:
            day = np.clip(np.floor(float(example[summary.name])), MIN_DAY, MAX_DAY)
            example[summary.name] = format_dates([day], summary.date_format or ISO_FORMAT)[0]
    for section in feasible_set.system.sections:
        if check_section(section, np.array([units], float))[0] == FAIL:
            example |= {feasible_set.fields[field].name: NOT_APPLICABLE for field in section.fields}


def describe_types(feasible_set: FeasibleSet, batch: Batch | None, report: Report) -> None:
    """Add each field's type and routing to `report`: as the rules declare them, or as `batch` has them."""
    routes = {
        feasible_set.fields[feasible_set.grid.index[name]].name: entries
        for name, entries in feasible_set.routes.items()
    }
    bound_fields = (
        {field.name: (field, field_type) for field, field_type in zip(batch.grid.fields, batch.grid.types, strict=True)}
        if batch
        else {}
    )
    for summary in report.fields:
        _set_declared_type(summary, feasible_set)
        summary.routed_by = feasible_set.get_rule_names(entry.rule for entry in routes.get(summary.name, ()))
        if summary.name in bound_fields:
            field, field_type = bound_fields[summary.name]
            summary.type, summary.date_format = field_type.kind, field_type.date_format or None
            summary.levels = list(field.codes or ())[: field_type.level_count] or None
    products = {feasible_set.fields[product.fields[0]].name for product in feasible_set.system.products}
    for summary in (summary for summary in report.fields if summary.name in products):
        summary.type = "product"
    if report.example:
        _format_example(report.example, feasible_set, report.fields)
