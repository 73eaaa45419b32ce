"""Sufficient statistics and linear algebra for the update of the mixture parameters."""

from editrules.array_types import FloatArray
from editrules.kernels.runtime.jit import jit_entry_point, jit_internal
from editrules.kernels.runtime.simd import FLOAT64_LANES, add_scaled, add_scaled_rows, load_vector, store_vector
from editrules.kernels.truncation import AugmentedData


@jit_internal
def _subtract_effects(data: AugmentedData, row: int, category_effect: FloatArray, residual: FloatArray) -> None:
    for dimension in range(data.log_magnitudes.shape[1]):
        residual[dimension] = data.log_magnitudes[row, dimension]
    for category in data.categories[row]:
        add_scaled(residual, -1.0, category_effect[category])


@jit_entry_point
def accumulate_moments(
    data: AugmentedData,
    category_effect: FloatArray,
    sums: FloatArray,
    squares: FloatArray,
    signs: FloatArray,
    residual: FloatArray,
) -> None:
    """Add each record's residual r = log magnitudes - category effects to the statistics of its component k.

        sums[k] += r,  squares[k] += outer(r, r),  signs[k, dimension, sign class] += 1

    The last axes of `category_effect`, `sums`, `squares` and the scratch array `residual` are padded. Only the lower
    triangle of `squares` is valid.
    """
    for row, component in enumerate(data.component):
        _subtract_effects(data, row, category_effect, residual)
        add_scaled(sums[component], 1.0, residual)
        for dimension in range(data.log_magnitudes.shape[1]):
            signs[component, dimension, data.signs[row, dimension]] += 1.0
            for lane_offset in range(0, dimension + 1, FLOAT64_LANES):
                store_vector(
                    squares[component, dimension],
                    lane_offset,
                    load_vector(squares[component, dimension], lane_offset)
                    + residual[dimension] * load_vector(residual, lane_offset),
                )


@jit_entry_point
def compute_residuals(data: AugmentedData, category_effect: FloatArray, residuals: FloatArray) -> None:
    """Set each row of `residuals`, which is padded, to that record's log magnitudes minus its category effects."""
    for row in range(len(data.component)):
        _subtract_effects(data, row, category_effect, residuals[row])


@jit_entry_point
def accumulate_category_sums(
    data: AugmentedData, residuals: FloatArray, field_position: int, offset: int, sums: FloatArray
) -> None:
    """Add each record's row of `residuals` to sums[category - offset, component].

    `field_position` is the field's column in `data.categories`, and `offset` the index of its first category.
    """
    for row, component in enumerate(data.component):
        add_scaled(sums[data.categories[row, field_position] - offset, component], 1.0, residuals[row])


@jit_entry_point
def shift_residuals(
    data: AugmentedData, residuals: FloatArray, field_position: int, offset: int, change: FloatArray
) -> None:
    """Subtract from each row of `residuals` the `change` in the effect of its category, as for the sums."""
    for row in range(len(data.component)):
        add_scaled(residuals[row], -1.0, change[data.categories[row, field_position] - offset])


@jit_entry_point
def invert_lower_triangular(lower: FloatArray, inverse: FloatArray) -> None:
    """Invert each matrix of `lower` by forward substitution. `inverse` must be padded and hold zeros."""
    for matrix in range(len(lower)):
        for dimension in range(lower.shape[1]):
            row = inverse[matrix, dimension, : dimension // FLOAT64_LANES * FLOAT64_LANES + FLOAT64_LANES]
            row[dimension] = -1.0
            add_scaled_rows(row, lower[matrix, dimension], inverse[matrix], dimension)
            for lane_offset in range(0, len(row), FLOAT64_LANES):
                store_vector(
                    row, lane_offset, load_vector(row, lane_offset) * (-1.0 / lower[matrix, dimension, dimension])
                )
