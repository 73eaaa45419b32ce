"""Refusal of a batch in which nearly every record fails one rule.

The cause is then the rule, the units or the coding of the file, and editing would replace a whole column with guesses.
"""

import numpy as np

from editrules.errors import InputError
from editrules.inputs.prepared_batch import PreparedBatch
from editrules.rules.check import FAIL, PASS, UNDECIDED
from editrules.rules.ruleset import IsPresent, OneOf, Rule

_MAX_FAILURE_FRACTION = 0.9
_MIN_RECORD_COUNT = 20
_MIN_RECORD_COUNT_FOR_CODE_LIST = 5  # if no record passes


def reject_systematic_failures(prepared: PreparedBatch) -> None:
    """Raise InputError if nearly all the records to which a hard rule applies fail it.

    Records count only if the rule can be evaluated on them, and not where the user marked one of its cells as wrong.
    """
    batch, wrong = prepared.batch, prepared.cell_flags.wrong
    results = batch.check_hard_rules(np.where(wrong, np.nan, batch.units)) if wrong.any() else prepared.check_results
    failure_counts = (results == FAIL).sum(0)
    trusted = {name for name, is_trusted in zip(prepared.field_names, prepared.is_trusted, strict=True) if is_trusted}
    for index in np.flatnonzero(failure_counts >= _MIN_RECORD_COUNT_FOR_CODE_LIST):
        rule, failure_count = batch.ruleset.hard[index], int(failure_counts[index])
        record_count = failure_count + int((results[:, index] == PASS).sum())
        if rule.group and batch.groups:  # one large group is no evidence against a rule
            group_results = batch.groups.grouping.reduce_records(np.minimum, results[:, index])
            if (group_results != UNDECIDED).sum() < _MIN_RECORD_COUNT:
                continue
        conditions = list(rule.iterate_conditions())
        is_code_list = all(isinstance(condition, OneOf) for condition in conditions) and len(rule.fields) == 1
        is_systematic = (
            record_count >= _MIN_RECORD_COUNT and failure_count >= _MAX_FAILURE_FRACTION * record_count
        ) or (is_code_list and failure_count == record_count)
        is_editable = not {batch.table.find_column(name) for name in rule.fields} <= trusted
        if is_systematic and is_editable and not any(isinstance(condition, IsPresent) for condition in conditions):
            raise InputError(
                f"{failure_count:,} of the {record_count:,} records that rule {rule} can check fail it, so editing "
                f"would replace nearly all values of {_format_fields(rule)} with guesses. "
                f"{_suggest_cause(is_code_list)} Correct the rule or the file, or mark the rule soft. "
                "To have the values imputed, blank them."
            )


def _format_fields(rule: Rule) -> str:
    return " or ".join(f"'{name}'" for name in rule.fields)


def _suggest_cause(is_code_list: bool) -> str:
    if is_code_list:
        return "The file may have other codes than the rule, such as numbers for labels."
    return "The columns may be in other units or have other signs than the rule expects, or a term may be missing."
