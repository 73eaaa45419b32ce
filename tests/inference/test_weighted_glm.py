import numpy as np
import pytest

from editrules.inference import weighted_glm

GROUPS = np.array([[1.0, 0], [1, 0], [1, 1], [1, 1]])


def test_logistic_two_by_two_table():
    counts = np.array([10.0, 30, 25, 5])
    fit = weighted_glm.fit_logistic(GROUPS, np.array([0.0, 1, 0, 1]), counts)
    assert fit.coefficients == pytest.approx(np.log([3, 1 / 15]))
    assert fit.variances[1] == pytest.approx((1 / counts).sum())


@pytest.mark.parametrize("outcome", [[0.0, 0, 1, 1], [0.0, 1, 1, 1]])
def test_separation_is_rejected(outcome):
    with pytest.raises(weighted_glm.NoFitError, match="separate"):
        weighted_glm.fit_logistic(GROUPS, np.array(outcome), np.ones(4))
