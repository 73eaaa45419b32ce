"""The mixture density of a wide record with many zeros, which is too large for the enumerated cases."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from editrules.inputs.prepare import prepare_batch
from editrules.kernels.moves.record_state import load_record
from editrules.kernels.runtime.jit import jit_entry_point
from editrules.kernels.runtime.struct_reference import get_reference
from editrules.kernels.structures.parameters import MAX_COMPONENT_COUNT, NOISE_CLASS_COUNT
from editrules.kernels.structures.workspace import KernelContext, create_workspace
from editrules.kernels.target.mixture_density import compute_cell_log_terms
from editrules.model.mixture import build_mixture
from editrules.model.specification import build_specification
from editrules.options import Options
from tests.kernels.cases import build_parameters


@jit_entry_point
def compute_normal_log_densities(kernel_context, all_states, log_densities):
    context, states = get_reference(kernel_context), get_reference(all_states)
    for row in range(len(log_densities)):
        load_record(context, states, row)
        log_densities[row] = context.workspace.slots[0].log_density
        for dimension in range(len(context.layout.dimension_fields)):
            log_densities[row] -= compute_cell_log_terms(context, context.workspace.slots[0].component, dimension)


@pytest.mark.parametrize(("field_count", "component_count"), [(61, MAX_COMPONENT_COUNT), (203, 3)])
def test_density_with_zeros_and_noise_matches_scipy(field_count, component_count):
    rng, record_count = np.random.default_rng(0), 8
    values = np.exp(rng.normal(6, 1, (record_count, field_count))).round() * (
        rng.random((record_count, field_count)) > 0.3
    )
    table = pl.DataFrame(values)
    specification = build_specification(
        prepare_batch(table, "\n".join(f"{name} >= 0" for name in table.columns), None, None, Options()).model_data
    )
    (base, errors), base_component = build_parameters(specification, 400), np.arange(component_count) % 2
    weight = np.full(component_count, 1 / component_count)
    mean = base.mean[base_component] + rng.normal(0, 0.2, (component_count, field_count))
    shared = base.category_effect, base.noise_probability, base.zero_digit_probability, base.noise_variance, []
    mixture = build_mixture(
        weight,
        mean,
        base.cholesky_factor.mT[base_component],
        base.sign_probability[base_component],
        base.category_probability[base_component],
        *shared,
    )
    states, log_densities = specification.create_states(np.arange(record_count)), np.zeros(record_count)
    states.status["component"] = np.linspace(0, component_count - 1, record_count)
    states.noise[:] = (
        rng.integers(NOISE_CLASS_COUNT, size=values.shape) * (rng.random(values.shape) < 0.1) * (values != 0)
    )

    compute_normal_log_densities(
        KernelContext(specification.layout, mixture, errors, create_workspace(specification.layout)),
        states,
        log_densities,
    )

    dimension_fields = specification.layout.dimension_fields
    for row, component in enumerate(states.status["component"]):
        magnitudes = values[row, dimension_fields]
        noise = mixture.noise_variance[range(field_count), states.noise[row, dimension_fields]]
        covariance = mixture.cholesky_factor[component].T @ mixture.cholesky_factor[component] + np.diag(noise)
        is_nonzero = magnitudes != 0
        normal = stats.multivariate_normal(mean[component, is_nonzero], covariance[is_nonzero][:, is_nonzero])
        assert log_densities[row] == pytest.approx(
            normal.logpdf(np.log(magnitudes[is_nonzero])) + np.log(weight[component]), abs=1e-8
        )
