import numpy as np
import pytest
from highspy import Highs, HighsModelStatus, HighsStatus

from editrules.rules.lp import Repairer
from editrules.rules.solver import hitting_set
from editrules.rules.solver.highs import create_highs, run_highs
from tests.rules.helpers import build_batch


@pytest.fixture(autouse=True)
def reset_scheduler():
    Highs.resetGlobalScheduler(True)
    yield
    Highs.resetGlobalScheduler(True)


def solve_user_model(thread_count):
    highs = create_highs(threads=thread_count)
    highs.addVar(0, 1)
    return highs.run()


@pytest.mark.parametrize("user_solves_first", [True, False])
def test_solvers_coexist_with_other_thread_counts(user_solves_first, monkeypatch):
    monkeypatch.setattr(hitting_set, "_MAX_BRANCHES", 1)
    batch = build_batch("t == a + b", "a,b,t\n1,2,9")
    repairer = Repairer(batch.system)
    if user_solves_first:
        assert solve_user_model(3) == HighsStatus.kOk
    for _ in range(2):
        assert repairer.repair_record(batch.units[0], np.array([5.0, 1, 5])).tolist() == [1, 8, 9]
        assert hitting_set.find_min_weight_hitting_set([0b011, 0b110], [1, 1, 1]) == 0b010
        assert solve_user_model(3) == HighsStatus.kOk


def test_run_error_is_raised(monkeypatch):
    highs = create_highs()
    monkeypatch.setattr(Highs, "run", lambda _: HighsStatus.kError)
    assert highs.getModelStatus() == HighsModelStatus.kNotset
    with pytest.raises(RuntimeError, match="HiGHS"):
        run_highs(highs)
