"""JIT warm-up."""

import numpy as np

from editrules.kernels.runtime.cache import mark_compiled
from editrules.model.predictors import Predictor
from editrules.model.specification import ModelData, build_specification
from editrules.rules.system import ConstraintSystem, Field
from editrules.sampler.chain_initialization import create_initial_chain
from editrules.sampler.gibbs import run_gibbs_iteration
from editrules.sampler.total_calibration import MovableCells, TotalCalibrator


def warm_up() -> None:
    """Compile the kernels, or load them from the cache, by running each on a batch of one record."""
    data = ModelData(
        system=ConstraintSystem((Field("x"),), (), ()),
        grid_values=np.ones((1, 1)),
        failing=np.zeros(1, bool),
        locked=np.zeros((1, 1), bool),
        training_mask=np.ones(1, bool),
        predictors=(Predictor("y", np.zeros(1), 1),),
    )
    specification, rows = build_specification(data), np.arange(1)
    chain = create_initial_chain(specification, specification.create_states(rows), np.random.default_rng(0))
    run_gibbs_iteration(specification, chain, rows, max_rejected_per_record=1, update_values=True)
    cells = MovableCells._make([rows, rows, *np.ones((6, 1)), *np.ones((2, 1, 1))])
    calibrator = TotalCalibrator(
        specification, chain.draw, data.grid_values, np.ones(1), rows[None], cells, np.zeros((1, 1)), rows
    )
    calibrator.meet_targets(lambda fraction: None)
    mark_compiled()
