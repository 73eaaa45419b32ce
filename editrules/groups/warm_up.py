"""Compilation of the group kernels."""

import numpy as np

from editrules.groups.fit import run_chain
from editrules.groups.settings import GroupSettings
from editrules.groups.stored_model import build_fit_specification
from editrules.model.specification import ModelData
from editrules.rules.batch import bind_rules
from editrules.rules.load import load_rules
from editrules.rules.options import RuleOptions
from editrules.tables.read import read_table


def warm_up_groups() -> None:
    """Compile the kernels, or load them from the cache, by fitting a group of two records that fails its rule."""
    options, table = RuleOptions(household="group"), read_table([{"group": 1, "x": 1}, {"group": 1, "x": 2}])
    batch = bind_rules(table, load_rules("same(x)", options), options)
    assert batch.groups is not None
    data = ModelData(batch.system, batch.units, np.ones(2, bool), np.zeros((2, 1), bool), np.ones(2, bool))
    specification = build_fit_specification(data, batch.groups, np.arange(1), {})
    run_chain(specification, np.arange(1), GroupSettings(1, 2, 1, 0.1, 2), 0, lambda fraction: None)
