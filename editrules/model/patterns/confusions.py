"""Propose confusions: one category of a field that is reported for a particular other one."""

from collections.abc import Collection

import numpy as np

from editrules.error_mechanisms import ErrorPattern
from editrules.model.patterns.random_errors import PRIOR_WEIGHTS, RandomErrors
from editrules.model.patterns.repairs import find_violations
from editrules.model.patterns.sample import DiscoverySample
from editrules.model.patterns.selection import MIN_PATTERN_COUNT, Candidate
from editrules.rules.check import FAIL, Checker

_MAX_CATEGORIES = 200
_MAX_EXPOSURE_RECORDS = 1000
_MARGIN = 7.0


def propose_confusions(
    sample: DiscoverySample, field: int, declared: Collection[ErrorPattern]
) -> tuple[RandomErrors, list[Candidate]] | None:
    """Return the evidence of the categorical `field` for uniform errors and for each confusion, if it has repairs.

    The `declared` patterns of the field are candidates in any case.
    """
    clauses, category_count = np.flatnonzero(sample.incidence[:, field]).tolist(), int(sample.category_counts[field])
    rows, violations = find_violations(sample, clauses)
    rows, violations = rows[sample.is_editable[rows, field]], violations[sample.is_editable[rows, field]]
    if not len(rows) or category_count > _MAX_CATEGORIES:
        return None
    passing = sample.passing_rows[sample.is_editable[sample.passing_rows, field]][:_MAX_EXPOSURE_RECORDS]
    checker = Checker([[sample.system.clauses[index].any_of for index in clauses]])
    records = sample.cells[np.append(rows, passing), : sample.field_count]
    reported, true_categories = np.split(records[:, field].astype(np.int64), [len(rows)])
    is_feasible = np.empty((len(records), category_count), bool)
    for category in range(category_count):
        records[:, field] = category
        is_feasible[:, category] = checker.check_records(records)[:, 0] != FAIL
    is_feasible, is_detected = is_feasible[: len(rows)], ~is_feasible[len(rows) :]
    # The fields that rules link to this one would only repeat the rules, and outweigh the independent evidence.
    linked = np.flatnonzero(sample.incidence[clauses].any(0)).tolist()
    probability = sample.conditionals.predict_categories(field, category_count, linked)[rows]
    ratios = is_feasible * probability / probability[np.arange(len(rows)), reported, None]

    is_repairable = is_feasible.any(1)
    evidence, exposure = np.zeros((is_repairable.sum(), len(PRIOR_WEIGHTS))), np.zeros(len(PRIOR_WEIGHTS))
    evidence[:, -1], exposure[-1] = ratios[is_repairable].mean(1), (is_detected.mean(1).sum() + 1) / (len(passing) + 1)
    detected_counts, match_counts = np.zeros((2, category_count, category_count))
    np.add.at(detected_counts, true_categories, is_detected)
    np.add.at(match_counts.T, reported, is_feasible)
    true_counts = np.bincount(true_categories, minlength=category_count)
    is_candidate = (match_counts >= MIN_PATTERN_COUNT) & (true_counts >= MIN_PATTERN_COUNT)[:, None]
    pairs = [*np.argwhere(is_candidate).tolist(), *([row.true_category, int(row.constant)] for row in declared)]
    candidates = []
    for true_category, category in dict.fromkeys(map(tuple, pairs)):
        matches = (reported == category) & is_feasible[:, true_category]
        detected_count = detected_counts[true_category, category]
        candidates.append(
            Candidate(
                ErrorPattern(field, 0.0, float(category), true_category=true_category),
                is_carried=False,
                violations=violations[matches],
                evidence=ratios[matches, true_category],
                exposure=(detected_count + 1) / (len(passing) + 1),
                undetected=(true_counts[true_category] - detected_count) / (len(passing) + 1),
                penalty=_MARGIN + np.log(sample.field_count * category_count**2),
                is_fitted=False,
            )
        )
    return RandomErrors(field, violations[is_repairable], evidence, exposure), candidates
