import numpy as np

import editrules
from editrules.rules.batch import bind_rules
from editrules.rules.check import PASS
from editrules.rules.completion import Completer, find_incompletable_rows
from editrules.rules.load import load_rules
from editrules.rules.lp import Repairer
from editrules.simulation.options import ErrorInjectionOptions
from editrules.tables.read import read_table


def test_completer_agrees_with_solver():
    survey = editrules.example_survey(300, 4, ErrorInjectionOptions(blank_rate=0.15))
    batch = bind_rules(read_table(survey.reported), load_rules(survey.rules))
    repairer, is_fixed = Repairer(batch.system), np.full(len(batch.system.fields), np.inf)
    possible = np.array([repairer.repair_record(record, is_fixed) is not None for record in batch.units])
    completed, is_completed = Completer(batch.system, batch.units).complete_records(batch.units)
    assert (batch.check_hard_rules(completed[is_completed], is_completed) == PASS).all() and not np.isnan(
        completed[is_completed]
    ).any()
    assert ((completed == batch.units) | np.isnan(batch.units)).all()
    assert 0.8 * possible.sum() < is_completed.sum() < possible.sum() < len(possible)
    assert find_incompletable_rows(batch.system, batch.units, np.arange(300)) == np.flatnonzero(~possible).tolist()
