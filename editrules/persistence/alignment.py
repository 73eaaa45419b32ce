"""Alignment of a stored model's parameters to a later batch.

The kernel layout is built from the rules and that batch. The file supplies only parameter values, which are looked
up for each of the layout's columns and levels, so no index from the file reaches a kernel.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from editrules.array_types import FloatArray, IntArray
from editrules.error_mechanisms import PRIOR_MECHANISM_WEIGHTS
from editrules.errors import InputError
from editrules.kernels.structures.parameters import MAX_SPIKE_COUNT, ErrorParameters
from editrules.kernels.target.independent_errors import build_independent_tables
from editrules.model.basis import Basis
from editrules.model.batch_profile import BatchProfile
from editrules.model.history_model import HistoryModel, split_parameters
from editrules.model.mixture import build_mixture
from editrules.model.parameters import ParameterDraw, PosteriorDraws
from editrules.model.predictors import PredictorSpec
from editrules.model.priors import NOISE_PSEUDOCOUNTS
from editrules.model.size_model import SizeModel
from editrules.model.specification import ModelData, ModelSpecification, sample_summary_cells
from editrules.persistence import drift
from editrules.persistence.archive import CorruptModelError
from editrules.persistence.histograms import build_pseudo_observations
from editrules.persistence.schema import Arrays, ModelHeader
from editrules.persistence.stored_patterns import align_groups, align_patterns
from editrules.rules.codes import find_category_indices

_MAX_PRECISION = 1e16
# Pseudocounts of negative, zero and positive values. A predictor's missing value is coded as zero.
_FIELD_SIGN_PSEUDOCOUNTS, _PREDICTOR_SIGN_PSEUDOCOUNTS = (0.02, 0.1, 0.1), (0.1, 1.0, 0.1)
_NOT_STORED = -1  # the column of a slack variable that the stored model lacks


def list_slack_totals(basis: Basis) -> list[int]:
    """Return the field index of the total that each slack variable belongs to."""
    return [
        total
        for _, total in sorted(
            (max(definition.parts), index) for index, definition in basis.derived.items() if definition.tolerance > 0.5
        )
    ]


def build_predictor_specs(header: ModelHeader) -> list[PredictorSpec]:
    return [PredictorSpec(**dict(stored)) for stored in header.predictors]


def _normalize_probabilities(probabilities: FloatArray, level_counts: IntArray | None = None) -> FloatArray:
    """Normalise over the last axis, or over its consecutive segments of lengths `level_counts`."""
    if level_counts is None or not len(level_counts):
        return np.asarray(probabilities / np.maximum(probabilities.sum(-1, keepdims=True), 1e-300))
    return np.asarray(
        probabilities
        / np.repeat(np.add.reduceat(probabilities, level_counts.cumsum() - level_counts, -1), level_counts, -1)
    )


@dataclass(frozen=True)
class ModelAlignment:
    """A batch and a stored model with the same fields. The batch may have more decimals and other categories."""

    header: ModelHeader
    arrays: Arrays
    model_data: ModelData

    @cached_property
    def stored_indices(self) -> list[int]:
        """The index, among the model's fields and predictors, of each of the batch's."""
        field_count, names = len(self.header.fields), [spec.name for spec in build_predictor_specs(self.header)]
        return [
            *range(field_count),
            *(field_count + names.index(predictor.name) for predictor in self.model_data.predictors),
        ]

    @cached_property
    def extra_decimals(self) -> IntArray:
        """For each of the batch's fields and predictors, its decimals minus the model's."""
        pairs = zip(self.model_data.system.fields, self.header.fields, strict=True)
        return np.array(
            [*(field.decimals - stored.decimals for field, stored in pairs), *[0] * len(self.model_data.predictors)]
        )

    def build_profile(self) -> BatchProfile:
        """Return the training batch's profile, rescaled to this batch's grid."""
        arrays, shift = self.arrays, self.extra_decimals * np.log(10)
        field_count = len(self.header.fields)
        size_model = SizeModel._make(arrays["size_model"][:, self.stored_indices])
        if (size_model.residual_scale < 1e-3).any() or (size_model.loading < 0).any():
            raise CorruptModelError("its size model is impossible")
        return BatchProfile(
            arrays["typical"] + shift[: len(self.header.fields)],
            arrays["awkwardness"],
            arrays["editable"] > 0,
            arrays["unknown"] > 0,
            arrays["counts"] > 0,
            arrays["usual"][self.stored_indices] + shift,
            arrays["zero_shares"][self.stored_indices],
            size_model._replace(
                center=size_model.center + shift, max_log_magnitude=size_model.max_log_magnitude + shift
            ),
            self.header.are_unit_errors_common,
            *align_patterns(self.header, self.extra_decimals, self.map_levels),
            align_groups(
                self.header,
                arrays["error_groups"],
                [index - field_count for index in self.stored_indices[field_count:]],
            ),
        )

    def build_history_model(self) -> HistoryModel | None:
        """Return the stored history model, rescaled to this batch's grid, or None if the fit had no history."""
        model = split_parameters(self.arrays["history"])
        if not model.is_modelled.any():
            return None
        is_probability = (model.zero_probability > 0) & (model.zero_probability < 1)
        if not (
            is_probability & (model.tails >= 0.5) & (model.redundancy >= 1) & (model.forecast_ratio >= 0)[:, None]
        ).all():
            raise CorruptModelError("its history model is impossible")
        return model._replace(log_median=model.log_median + self.extra_decimals[: len(model.log_median)] * np.log(10))

    def compute_category_probabilities(self, field: int) -> FloatArray:
        """Return the marginal probability of each of the batch's categories of `field`, under the first draw."""
        probabilities = _normalize_probabilities(self.arrays["0/weight"][0]) @ self.arrays["0/code"][0]
        return np.asarray(probabilities[self.header.level_offsets[field] + np.array(self.map_levels(field))])

    def map_levels(self, index: int) -> list[int]:
        """Return the stored level of each level of the batch's field or predictor `index`."""
        field_count = len(self.header.fields)
        if index >= field_count:
            return list(range(self.model_data.predictors[index - field_count].category_count))
        return find_category_indices(
            self.model_data.system.fields[index].codes or (), self.header.fields[index].categories or ()
        )

    def get_drift_warning(self) -> str | None:
        """Return a warning if the batch differs significantly from the training batch."""
        header, model_data, arrays = self.header, self.model_data, self.arrays
        cells = sample_summary_cells(model_data) / 10.0**self.extra_decimals
        stored_categories = [column.model_categories for column in header.fields] + [
            column.categories for column in header.predictors
        ]
        level_counts = np.array(
            [
                0 if (categories := stored_categories[index]) is None else len(categories) + 1
                for index in self.stored_indices
            ]
        )
        for index in np.flatnonzero(level_counts).tolist():
            cells[:, index] = np.take(
                [*self.map_levels(index), np.nan], np.nan_to_num(cells[:, index], nan=-1).astype(np.int64)
            )
        is_numeric_field = (level_counts == 0) & (np.arange(len(level_counts)) < len(header.fields))
        series = drift.build_test_series(cells, arrays["usual"][self.stored_indices], is_numeric_field)
        batch_counts = np.stack(
            list(map(drift.compute_bin_counts, series, arrays["cuts"][self.stored_indices], level_counts, strict=True))
        )
        failing_counts = np.array([model_data.failing.sum(), len(model_data.failing)], float), arrays["failing"]
        names = [column.name for column in model_data.system.fields] + [column.name for column in model_data.predictors]
        return drift.build_drift_warning(
            names, level_counts > 0, batch_counts, arrays["tallies"][self.stored_indices], failing_counts
        )


class _IndexMapping:
    """The index in the stored model of each column, dimension and level of a specification."""

    def __init__(self, alignment: ModelAlignment, specification: ModelSpecification) -> None:
        header, layout, field_count = alignment.header, specification.layout, len(alignment.header.fields)
        self.header, self.arrays, self.specification = header, alignment.arrays, specification
        totals = list_slack_totals(specification.basis)
        slack_columns = [
            field_count + header.slack_totals.index(total) if total in header.slack_totals else _NOT_STORED
            for total in totals
        ]
        self.stored_columns = np.array(
            [
                *range(field_count),
                *slack_columns,
                *(index + len(header.slack_totals) for index in alignment.stored_indices[field_count:]),
            ]
        )
        dimension_by_column = {column: dimension for dimension, column in enumerate(header.dimension_columns)} | {
            _NOT_STORED: _NOT_STORED
        }
        required_columns = self.stored_columns[layout.dimension_fields].tolist()
        stored_free_fields = {column for column in dimension_by_column if 0 <= column < field_count}
        free_fields = {column for column in required_columns if 0 <= column < field_count}
        if stored_free_fields != free_fields or set(required_columns) - dimension_by_column.keys():
            raise InputError(
                "With this batch's decimals, the balances have other totals than they had in the fit. "
                "Round the batch as the fitted one was, or fit a new model."
            )
        self.stored_dimensions = np.array([dimension_by_column[column] for column in required_columns], np.int64)
        self.new_dimensions = np.flatnonzero(self.stored_dimensions == _NOT_STORED)
        self.extra_decimals = np.insert(
            alignment.extra_decimals, [field_count] * len(totals), alignment.extra_decimals[totals]
        )[layout.dimension_fields]
        self.is_predictor_dimension = layout.dimension_fields >= field_count + len(totals)
        categorical_columns = [
            (column, column - len(totals) * (column >= field_count)) for column in layout.categorical_fields.tolist()
        ]
        self.stored_levels = np.array(
            [
                header.level_offsets[self.stored_columns[column]] + level
                for column, index in categorical_columns
                for level in alignment.map_levels(index)
            ],
            np.int64,
        )
        self.absent_level_slices = [
            slice(*header.level_offsets[column : column + 2])
            for column, categories in enumerate(header.column_categories)
            if categories is not None and column not in self.stored_columns
        ]
        values = [
            build_pseudo_observations(alignment.arrays["histogram"][index]) * 10.0**extra_decimals
            for index, extra_decimals in zip(alignment.stored_indices, alignment.extra_decimals, strict=True)
        ]
        values[field_count:field_count] = [np.zeros(0)] * len(totals)
        self.independent_error_tables = np.concatenate([build_independent_tables(column[:, None]) for column in values])
        prior = specification.prior
        self.noise_variance = self._reorder_dimensions(
            alignment.arrays["noise_variance"], prior.noise_variance[self.new_dimensions]
        )
        self.zero_digit_probability = self._reorder_dimensions(
            alignment.arrays["zero_digits"], prior.zero_digit_probability[self.new_dimensions]
        )
        for dimension in np.flatnonzero(self.extra_decimals):  # Heaping in extra decimals is estimated from this batch.
            probabilities = np.append(
                prior.zero_digit_probability[dimension, : self.extra_decimals[dimension]],
                self.zero_digit_probability[dimension],
            )
            self.zero_digit_probability[dimension] = probabilities[: self.zero_digit_probability.shape[1]]

    def _reorder_dimensions(self, array: FloatArray, fill_value: FloatArray | float) -> FloatArray:
        """Reorder the first axis of `array` from the stored dimensions to the batch's. New ones get `fill_value`."""
        ordered = np.empty((len(self.stored_dimensions), *array.shape[1:]))
        ordered[self.stored_dimensions != _NOT_STORED] = array[
            self.stored_dimensions[self.stored_dimensions != _NOT_STORED]
        ]
        ordered[self.new_dimensions] = fill_value
        return ordered

    def _align_normals(self, draw_arrays: Arrays) -> tuple[FloatArray, FloatArray]:
        """Return the components' means and Cholesky factors, with absent predictors integrated out.

        An absent numeric predictor's dimension is dropped. An absent categorical one, with level probabilities p and
        effects e, is integrated out by moment matching:

            mean       += m,  where m = sum_l p_l e_l
            covariance += sum_l p_l (e_l - m)(e_l - m)'

        Each extra decimal adds log(10) to a mean, because magnitudes are in grid units.
        """
        mean, dimension_count = draw_arrays["mean"], len(self.header.dimension_columns)
        cholesky_factor: FloatArray = np.zeros((len(mean), dimension_count, dimension_count))
        cholesky_factor[:, *np.tril_indices(dimension_count)] = draw_arrays["root"]
        if self.absent_level_slices or not np.array_equal(self.stored_dimensions, np.arange(dimension_count)):
            covariance = cholesky_factor @ cholesky_factor.mT
            for levels in self.absent_level_slices:
                probabilities = _normalize_probabilities(draw_arrays["code"][:, levels])
                effect = draw_arrays["effect"][levels]
                shift = probabilities @ effect
                mean = mean + shift
                for component_covariance, weights, mean_effect in zip(covariance, probabilities, shift, strict=True):
                    component_covariance += (effect - mean_effect).T * weights @ (effect - mean_effect)
            covariance = self._reorder_dimensions(self._reorder_dimensions(covariance.T, 0).swapaxes(0, 1), 0).T
            covariance[:, self.new_dimensions, self.new_dimensions] = 1
            cholesky_factor = np.asarray(np.linalg.cholesky(covariance + 1e-10 * np.eye(len(self.stored_dimensions))))
        prior_means = self.specification.prior.mean[self.new_dimensions, None]
        return self._reorder_dimensions(mean.T, prior_means).T + self.extra_decimals * (
            self.stored_dimensions != _NOT_STORED
        ) * np.log(10), cholesky_factor

    def align_draw(self, chain_index: int, draw_index: int) -> ParameterDraw:
        """Return one stored draw in the batch's layout. Raise `CorruptModelError` if its parameters are invalid."""
        prefix, layout, prior = f"{chain_index}/", self.specification.layout, self.specification.prior
        draw_arrays = {
            name.removeprefix(prefix): array[draw_index]
            for name, array in self.arrays.items()
            if name.startswith(prefix)
        }
        mean, cholesky_factor = self._align_normals(draw_arrays)
        sign_probability = self._reorder_dimensions(draw_arrays["sign"].swapaxes(0, 1), 1 / 3).swapaxes(0, 1)
        # An unseen sign has tiny probabilities with huge ratios, which would determine a locked cell's component.
        sign_probability += (
            np.where(self.is_predictor_dimension[:, None], _PREDICTOR_SIGN_PSEUDOCOUNTS, _FIELD_SIGN_PSEUDOCOUNTS)
            / self.header.sample_size
        )
        level_counts = layout.fields["category_count"][layout.categorical_fields]
        category_probability = _normalize_probabilities(
            np.where(prior.category_pseudocounts > 0, draw_arrays["code"][:, self.stored_levels], 0) + 1e-30,
            level_counts,
        )
        parameters = {
            "weight": _normalize_probabilities(draw_arrays["weight"]),
            "mean": mean,
            "cholesky_factor": cholesky_factor,
            "sign_probability": _normalize_probabilities(sign_probability * layout.allowed_signs + 1e-30),
            "category_probability": category_probability,
            "category_effect": self._reorder_dimensions(draw_arrays["effect"][self.stored_levels].T, 0).T,
            "noise_probability": _normalize_probabilities(
                self._reorder_dimensions(draw_arrays["noise"], NOISE_PSEUDOCOUNTS)
            ),
            "zero_digit_probability": self.zero_digit_probability,
            "noise_variance": self.noise_variance,
            "spike_values": np.rint(
                self._reorder_dimensions(self.arrays["spike_values"], 0) * 10.0 ** self.extra_decimals[:, None]
            ),
            # On a finer grid, the spike's cell has less of the mixture's mass.
            "spike_log_weight": self._reorder_dimensions(draw_arrays["spikes"], 0)
            + np.log(10) * np.outer(self.extra_decimals, np.arange(MAX_SPIKE_COUNT + 1) < MAX_SPIKE_COUNT),
        }
        with np.errstate(all="ignore"):
            mixture = build_mixture(
                **{name: np.array(array, order="C") for name, array in parameters.items()},
                structural_zeros=prior.structural_zeros,
            )
        is_finite = all(
            np.isfinite(array).all() for array in (*mixture[:-2], *mixture.padded, *mixture.component_proposal)
        )
        if not is_finite or np.abs(mixture.padded.precision).max(initial=0) > _MAX_PRECISION:
            raise CorruptModelError("a covariance is singular")
        *probabilities, clean_odds, undetected_odds_factor = draw_arrays["events"].tolist()
        if max(probabilities) >= 1 or not draw_arrays["kinds"][:, 0].all():
            raise CorruptModelError("its error model is impossible")
        mechanism_weights = np.tile(PRIOR_MECHANISM_WEIGHTS, (len(layout.fields), 1))
        mechanism_weights[: len(self.header.fields)] = _normalize_probabilities(draw_arrays["kinds"])
        errors = ErrorParameters(
            rate=draw_arrays["rate"][self.stored_columns],
            mechanism_weights=mechanism_weights,
            independent_tables=self.independent_error_tables,
            category_weights=_normalize_probabilities(draw_arrays["wrong_codes"][self.stored_levels], level_counts),
            computed_total_probability=probabilities[0],
            computed_total_error_rate=probabilities[1],
            swap_probability=probabilities[2],
            undetected_odds_factor=undetected_odds_factor,
            clean_odds=clean_odds,
            record_error_odds=draw_arrays["record_errors"].copy(),
            patterns=self.specification.error_prior.patterns,
            pattern_offsets=self.specification.error_prior.pattern_offsets,
            pattern_weights=draw_arrays["patterns"].copy(),
            group_odds=self.specification.error_prior.group_odds,
        )
        return ParameterDraw(mixture, errors)


def align_draws(alignment: ModelAlignment, specification: ModelSpecification, draw_count: int) -> PosteriorDraws:
    """Return `draw_count` draws for each chain, cycling through the stored ones if there are fewer."""
    header, mapping = alignment.header, _IndexMapping(alignment, specification)
    chains = [
        [mapping.align_draw(chain_index, draw_index) for draw_index in range(min(draw_count, header.draw_count))]
        for chain_index in range(len(header.component_counts))
    ]
    cycled = [
        [chain_draws[draw_index % len(chain_draws)] for draw_index in range(draw_count)] for chain_draws in chains
    ]
    return PosteriorDraws(cycled, header.sample_size, max(header.component_counts), header.rejection_ratio)
