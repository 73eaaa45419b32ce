"""With routing, spikes and products, each move leaves the exact posterior invariant, and the sampler converges."""

import numpy as np
import pytest
from scipy import stats

from tests.kernels import test_exact_posterior as exact
from tests.kernels.survey_cases import SURVEY_CASES, get_survey_posterior

ROUTED_CASES = [name for name, case in SURVEY_CASES.items() if "applies" in case.rules]
PRODUCT_CASES = [name for name, case in SURVEY_CASES.items() if case.compute_product]
MOVES = {
    "sections": (exact.SECTIONS, ROUTED_CASES),
    "products": (exact.PRODUCTS, PRODUCT_CASES),
    "lines": (exact.LINES, [*ROUTED_CASES, "spikes", "product in a balance"]),
    "missing values": (exact.MISSING_VALUES, ["missing filter", "spikes"]),
    "blocks": (exact.BLOCKS, ["routed structural zero"]),
    "filters": (exact.FILTERS, ["missing filter"]),
    "mode jump": (exact.MODE_JUMP, ["wrongly skipped", "numeric filter", "routed balance", "product"]),
}


@pytest.mark.parametrize(("move", "name"), [(move, name) for move, (_, names) in MOVES.items() for name in names])
def test_move_leaves_posterior_invariant(move, name):
    case = get_survey_posterior(name)

    before, after = exact.run_move(case, MOVES[move][0])

    assert (after.value != before.value).any(1).mean() > 0.01
    assert exact.compute_chi_square_p_value(case.count_states(after), case.by_component) > exact.SIGNIFICANCE_LEVEL
    for latent in "noise", "dither":
        shift = getattr(after, latent) * (after.value != 0) - getattr(before, latent) * (before.value != 0)
        shift = shift[:, case.specification.layout.dimension_fields]
        assert (np.abs(shift.mean(0)) <= 4.2 * shift.std(0) / np.sqrt(exact.COPY_COUNT)).all()


@pytest.mark.parametrize("name", SURVEY_CASES)
def test_sampler_converges_to_posterior(name):
    case, field_count = get_survey_posterior(name), len(SURVEY_CASES[name].record)

    samples = exact.run_sampler(case, 300)

    true_values, probability = case.records[:, :field_count], case.by_component.sum(1)
    is_error = np.abs(true_values - case.states.reported[0, :field_count]) > 0
    assert samples.error_probability.mean((0, 1)) == pytest.approx(probability @ is_error, abs=0.02)
    counts = (samples.draws[:, :, -1].reshape(-1, 1, field_count) == true_values).all(2).sum(0)
    assert counts.sum() == 1200
    if probability.max() < 0.5:
        assert exact.compute_chi_square_p_value(counts, probability) > exact.SIGNIFICANCE_LEVEL
    else:  # merging would leave too few cells for Pearson's test
        assert stats.binom(1200, probability).cdf(counts).min() > exact.SIGNIFICANCE_LEVEL / 10
        assert stats.binom(1200, probability).sf(counts - 1).min() > exact.SIGNIFICANCE_LEVEL / 10
