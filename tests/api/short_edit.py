"""A run with short chains, for tests that do not depend on convergence."""

import editrules


def run_short_edit(table, rules, **options):
    return editrules.edit(table, rules, **{"effort": 0.3, "imputations": 3} | options)
