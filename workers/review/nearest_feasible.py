"""Finds the nearest record that passes the rules and has a clerk's decided values."""

import pickle
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from decimal import ROUND_HALF_UP, Decimal
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from editrules.errors import InputError
from editrules.rules.applicability import find_differences, restore_skipped_values
from editrules.rules.field_text import format_values
from editrules.rules.groups.expansion import GroupRepairer
from editrules.rules.lp import Repairer, SearchLimitError
from editrules.rules.sections import get_skip_value
from editrules.rules.system import ConstraintSystem, Field, FieldType
from editrules.tables.dates import parse_dates
from editrules.tables.missing import NOT_APPLICABLE
from workers.review import result_index


def find_nearest_feasible_record(
    values: Mapping[str, str | None], decided: Collection[str], held: Collection[str], costs: Mapping[str, float]
) -> dict[str, Any]:
    """Repair a record by minimum change, with the `decided` and `held` fields fixed.

    Parameters
    ----------
    values : mapping of str to str or None
        The current value of each field.
    decided, held : collection of str
        The fields that a clerk has decided, and those that the job locks.
    costs : mapping of str to float
        The cost of changing each field.

    Returns
    -------
    dict
        `values`, the repaired record; or `conflict`, the rules and fields that make the decided values infeasible by
        themselves. Empty if they are infeasible only together with the `held` fields.
    """
    system, repairer = _load_repairer(Path(result_index.SYSTEM_FILE).absolute())
    names = [field.name for field in system.fields]
    grid_values = np.array(
        [
            _parse_grid_value(field, system.get_type(index), values[field.name])
            for index, field in enumerate(system.fields)
        ]
    )
    is_decided, is_locked = (np.array([name in subset for name in names]) for subset in (decided, held))
    decided_values = np.where(is_decided, grid_values, np.nan)
    try:
        repaired = repairer.repair_record(
            grid_values, np.where(is_decided | is_locked, np.inf, [costs[name] for name in names])
        )
        if repaired is None and isinstance(
            conflict_mask := repairer.repair_or_explain(decided_values, np.full(len(names), np.inf)), int
        ):
            fields = [name for field_index, name in enumerate(names) if conflict_mask >> field_index & 1]
            return {
                "conflict": {
                    "rules": [
                        system.rule_names[rule_index] for rule_index in repairer.find_conflicting_rules(decided_values)
                    ],
                    "fields": fields,
                }
            }
    except SearchLimitError:
        raise InputError(
            "The search for a record that passes the rules with these values exceeded its limit."
        ) from None
    if repaired is None:
        return {}
    restore_skipped_values(system, repaired[None], np.zeros(len(names)))
    is_changed = find_differences(repaired, grid_values)
    if (is_changed & is_decided & ~np.isnan(grid_values)).any():  # the solver takes not applicable for 0
        return {}
    texts = {}
    for index, field in enumerate(system.fields):
        field_type = system.get_type(index)._replace(skip_code=system.get_type(index).skip_code or NOT_APPLICABLE)
        is_kept = not is_changed[index] or (values[field.name] == field_type.skip_code and not field_type.is_routed)
        texts[field.name] = values[field.name] if is_kept else format_values(field, field_type, repaired[[index]])[0]
    return {"values": texts}


def find_group_conflict(members: Sequence[Mapping[str, str]]) -> list[str]:
    """Return a minimal set of rules that no group with the decided values of `members` can pass, or an empty list."""
    system, _ = _load_repairer(Path(result_index.SYSTEM_FILE).absolute())
    repairer = GroupRepairer(pickle.loads(Path(result_index.GROUP_SYSTEM_FILE).read_bytes()))  # trusted, as below
    grid_values = [
        [
            _parse_grid_value(field, system.get_type(index), values.get(field.name))
            for index, field in enumerate(system.fields)
        ]
        for values in members
    ]
    with suppress(SearchLimitError):
        return [system.rule_names[rule] for rule in repairer.find_conflicting_rules(np.array(grid_values, float))]
    return []


@lru_cache(4)
def _load_repairer(path: Path) -> tuple[ConstraintSystem, Repairer]:
    system = pickle.loads(path.read_bytes())  # Trusted: a sandbox of the same API process wrote it.
    return system, Repairer(system)


def _parse_grid_value(field: Field, field_type: FieldType, text: str | None) -> float:
    if text is None:
        return np.nan
    if text in (field_type.skip_code, NOT_APPLICABLE):
        return get_skip_value(field) if field_type.is_routed else np.nan
    if field_type.date_format:
        return float(parse_dates(pl.Series([text]), field_type.date_format)[0])
    if field.codes is not None:
        return field.codes.index(text) if text in field.codes else np.nan
    return float(Decimal(text).scaleb(field.decimals).to_integral_value(ROUND_HALF_UP))
