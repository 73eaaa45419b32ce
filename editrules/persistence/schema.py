"""The schema of a stored model: a header, and arrays whose shapes the header determines.

The model's columns are the fields, the slack variables of balances with a tolerance, and then the predictors. Each
categorical column has a level for each stored category, and a last level for any other.
"""

from functools import cached_property
from itertools import accumulate
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from editrules.error_mechanisms import MECHANISM_COUNT, PREVIOUS_PERIOD, RECORD_ERROR_COUNT, RecordPatternKind
from editrules.kernels.structures.parameters import MAX_COMPONENT_COUNT, MAX_SPIKE_COUNT, NOISE_CLASS_COUNT
from editrules.kernels.target.heaping import HEAPING_DIGIT_COUNT
from editrules.model.history_model import PARAMETER_COUNT
from editrules.model.size_model import SizeModel
from editrules.model.spikes import MAX_LOG_WEIGHT
from editrules.persistence.group_schema import GroupHeader
from editrules.rules.codes import MAX_CATEGORY_COUNT
from editrules.rules.limits import MAX_DECIMALS, MAX_FIELDS
from editrules.rules.system import FieldKind
from editrules.tables.limits import MAX_COLUMNS

FORMAT_VERSION = 2
MAX_PATTERN_COUNT = 1_000
RECORD_MECHANISM_KEYS = ("summed", "misadded", "swapped", "clean_odds", "silent")
MAGNITUDE_BIN_COUNT = 176  # on each side of zero, each 0.25 wide in log magnitude
DRIFT_EDGE_COUNT = 7
MAX_LOG_MAGNITUDE = 200.0
_MIN_PROBABILITY, _MAX_COUNT = 1e-300, 1e9

Arrays = dict[str, Any]
Categories = Annotated[tuple[str, ...], Field(max_length=MAX_CATEGORY_COUNT)]


class _StrictModel(BaseModel):
    """Base of the header's models. Each alias is a key of `model.json`, which a released format fixes."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,
        validate_by_name=True,
        serialize_by_alias=True,
    )


def _map_to_key(key: str, **constraints: Any) -> Any:
    return Field(validation_alias=key, serialization_alias=key, **constraints)


class StoredField(_StrictModel):
    name: str = _map_to_key("name")
    decimals: int = _map_to_key("decimals", ge=0, le=MAX_DECIMALS)
    categories: Categories | None = _map_to_key("codes")
    is_impute_only: bool = _map_to_key("unruled")  # no rule names the field
    is_rounded: bool = _map_to_key("rounded")  # its cells had more digits than the grid holds
    offset: float = _map_to_key("lift")
    kind: FieldKind | None = None  # None for an amount or a classification
    date_format: str = Field("", max_length=40)

    @property
    def model_categories(self) -> tuple[str, ...] | None:
        """The categories in the mixture, which treats the levels of an ordinal field as numbers."""
        return None if self.kind == "ordinal" else self.categories


class StoredPredictor(_StrictModel):
    """The stored form of a `PredictorSpec`."""

    columns: tuple[str, ...] = _map_to_key("columns", min_length=1)
    is_previous_period: bool = _map_to_key("previous")
    categories: Categories | None = _map_to_key("codes")
    offset: float = _map_to_key("lift")
    scale: float = _map_to_key("scale", gt=0)
    is_missing_zero: bool = _map_to_key("missing_zero", default=True)  # format 1 lacks the key


class StoredPattern(_StrictModel):
    """The stored form of an `ErrorPattern`: a learnt row of the table of mechanisms."""

    field: int = _map_to_key("field", ge=0)
    scale: float = _map_to_key("scale")
    constant: float = _map_to_key("constant")
    source_field: int = _map_to_key("source_field", ge=PREVIOUS_PERIOD)
    source_coefficient: float = _map_to_key("source_coefficient")
    tolerance: float = _map_to_key("tolerance", ge=0, le=1)
    margin: float = _map_to_key("margin", ge=0)
    step: float = _map_to_key("step", ge=1)
    true_category: int = _map_to_key("true_category", ge=-1, lt=2**31)
    failing_rate: float = _map_to_key("failing_rate", ge=0)
    passing_rate: float = _map_to_key("passing_rate", ge=0)
    detection_rate: float = _map_to_key("detection_rate", gt=0, le=1)


class StoredRecordPattern(_StrictModel):
    """The stored form of a `RecordPattern`."""

    kind: RecordPatternKind = _map_to_key("kind")
    fields: tuple[int, ...] = _map_to_key("fields", min_length=2, max_length=MAX_FIELDS)
    factor: float = _map_to_key("factor", ge=1e-15, le=1e15)
    failing_rate: float = _map_to_key("failing_rate", ge=0)
    passing_rate: float = _map_to_key("passing_rate", ge=0)


class StoredDependency(_StrictModel):
    """A categorical column whose code determines that of another. `pairs` maps the child's codes to the parent's."""

    child: str
    parent: str
    pairs: dict[str, str] = Field(max_length=MAX_CATEGORY_COUNT)


class StoredSubgroup(_StrictModel):
    """The stored form of a `Subgroup`: records in which a field that no rule routes stays blank."""

    field: str
    column: str
    codes: Categories
    lower: float | None
    upper: float | None


class ModelHeader(_StrictModel):
    format_version: int = _map_to_key("format_version")
    version: str = _map_to_key("version", max_length=40)
    record_count: int = _map_to_key("records", ge=1, lt=2**31)  # training records
    sample_size: int = _map_to_key("sampled", ge=1, lt=2**31)  # training records that the chains used
    rejection_ratio: float = _map_to_key("rejected", ge=0)  # rejected draws per record
    has_fitted_error_model: bool = _map_to_key("learnt_errors")  # minimum change leaves the error model at its prior
    options: dict[str, Any] = _map_to_key("options")
    rules: dict[str, Any] = _map_to_key("rules")
    columns: tuple[str, ...] = _map_to_key("columns", max_length=MAX_COLUMNS)  # of the training table
    fields: tuple[StoredField, ...] = _map_to_key("fields", min_length=1, max_length=MAX_FIELDS)
    slack_totals: tuple[int, ...] = _map_to_key("gaps", max_length=MAX_FIELDS)  # the total of each slack variable
    predictors: tuple[StoredPredictor, ...] = _map_to_key("predictors", max_length=MAX_FIELDS)
    dimension_columns: tuple[int, ...] = _map_to_key("dims", max_length=MAX_FIELDS)  # the column of each dimension
    draw_count: int = _map_to_key("draws", ge=1, le=100)  # per chain
    component_counts: tuple[Annotated[int, Field(ge=1, le=MAX_COMPONENT_COUNT)], ...] = _map_to_key(
        "components", min_length=2, max_length=32
    )
    # Format 1 lacks the members below.
    dependencies: tuple[StoredDependency, ...] = Field((), max_length=MAX_FIELDS)
    subgroups: tuple[StoredSubgroup, ...] = Field((), max_length=MAX_FIELDS)
    are_unit_errors_common: bool = _map_to_key("unit_errors_common", default=False)
    patterns: tuple[StoredPattern, ...] = _map_to_key("patterns", default=(), max_length=MAX_PATTERN_COUNT)
    record_patterns: tuple[StoredRecordPattern, ...] = _map_to_key(
        "record_patterns", default=(), max_length=MAX_PATTERN_COUNT
    )
    error_group_predictor: int | None = _map_to_key("error_group_predictor", default=None, ge=0)
    groups: GroupHeader | None = _map_to_key("groups", default=None, exclude_if=lambda groups: groups is None)

    @cached_property
    def column_categories(self) -> list[tuple[str, ...] | None]:
        """The categories of each column, or None if it is numeric."""
        return [
            *(column.model_categories for column in self.fields),
            *[None] * len(self.slack_totals),
            *(column.categories for column in self.predictors),
        ]

    @cached_property
    def level_offsets(self) -> list[int]:
        """The index of each column's first level, followed by the total level count."""
        level_counts = (0 if categories is None else len(categories) + 1 for categories in self.column_categories)
        return list(accumulate(level_counts, initial=0))


class ArraySpec(NamedTuple):
    shape: tuple[int, ...]
    minimum: float
    maximum: float
    dtype: str = "<f8"
    first_format: int = 1  # a file of an earlier format lacks the array,
    default: float = 0.0  # which is then filled with this, unless `migration` computes it


def _build_group_array_specs(header: ModelHeader, groups: GroupHeader) -> dict[str, ArraySpec]:
    """Return the arrays of a model of groups: for each chain, the attributes of a `GroupChain`."""
    field_count, draw_count, specs = len(header.fields), header.draw_count, dict[str, ArraySpec]()
    for index, (_, node_count, table_size) in enumerate(
        zip(header.component_counts, groups.node_counts, groups.table_sizes, strict=True)
    ):
        specs |= {
            f"{index}/tree_sizes": ArraySpec((field_count, 2), 0, node_count, "<i8"),
            f"{index}/nodes": ArraySpec((node_count, 5), -1e300, 1e300),
            f"{index}/tables": ArraySpec((draw_count, table_size), -1e30, 1e30),
            f"{index}/scalars": ArraySpec((draw_count, 3), -2, 1e6),
            f"{index}/error_odds": ArraySpec((draw_count, field_count, 2), 0, 1e3),
            f"{index}/mechanism_weights": ArraySpec((draw_count, field_count, MECHANISM_COUNT), 0, 1),
            f"{index}/confusion": ArraySpec((draw_count, groups.confusion_size), 0, 1e9),
        }
    return specs


def build_array_specs(header: ModelHeader) -> dict[str, ArraySpec]:
    """Return the shape, range and dtype of each array, by its name in a file of the header's format.

    A chain's arrays have one row for each draw. The names correspond to these attributes:

    =============================================  ================================================================
    typical, awkwardness, editable                 BatchProfile: rounded_median_log_magnitude, entropy_rank,
    unknown, counts, usual, zero_shares            is_editable, is_unobserved, is_unit_invariant,
                                                   median_log_magnitude, zero_fraction
    size_model                                     BatchProfile: the members of size_model
    history                                        The members of HistoryModel as columns; zeros without history
    error_groups                                   BatchProfile: the level and profile of error_groups
    cuts, tallies, failing                         Bin edges and counts of the drift tests
    root, sign, code, effect, noise, zero_digits   Mixture: cholesky_factor (lower triangle), sign_probability,
                                                   category_probability, category_effect, noise_probability,
                                                   zero_digit_probability
    spike_values, spikes                           Mixture: spike_values, spike_log_weight
    kinds, wrong_codes, events                     ErrorParameters: mechanism_weights, category_weights, and the
                                                   five scalar parameters
    record_errors, patterns                        ErrorParameters: record_error_odds, pattern_weights
    =============================================  ================================================================
    """
    if header.groups is not None:
        return _build_group_array_specs(header, header.groups)
    field_count = len(header.fields)
    column_count = len(header.column_categories)
    dimension_count = len(header.dimension_columns)
    level_count = header.level_offsets[-1]
    variable_count = column_count - len(header.slack_totals)
    draw_count = header.draw_count
    log_range = (-MAX_LOG_MAGNITUDE, MAX_LOG_MAGNITUDE)
    specs = {
        "typical": ArraySpec((field_count,), *log_range),
        "awkwardness": ArraySpec((field_count,), 0, field_count),
        "editable": ArraySpec((field_count,), 0, 1),
        "unknown": ArraySpec((field_count,), 0, 1),
        "counts": ArraySpec((field_count,), 0, 1),
        "usual": ArraySpec((variable_count,), *log_range),
        "zero_shares": ArraySpec((variable_count,), 0, 1),
        "histogram": ArraySpec((variable_count, 2 * MAGNITUDE_BIN_COUNT + 1), 0, _MAX_COUNT, "<f4"),
        "zero_digits": ArraySpec((dimension_count, HEAPING_DIGIT_COUNT), 0.01, 0.99),
        "noise_variance": ArraySpec((dimension_count, NOISE_CLASS_COUNT), 0, 100),
        "cuts": ArraySpec((variable_count, 2, DRIFT_EDGE_COUNT), -1e300, 1e300),
        "tallies": ArraySpec((variable_count, 2 * DRIFT_EDGE_COUNT + 2, 2), 0, _MAX_COUNT),
        "failing": ArraySpec((2,), 0, 2**31),
        "spike_values": ArraySpec((dimension_count, MAX_SPIKE_COUNT), 0, 2**53, first_format=2),
        "size_model": ArraySpec((len(SizeModel._fields), variable_count), -1e3, 1e3, first_format=2),
        "history": ArraySpec((field_count, PARAMETER_COUNT), *log_range, first_format=2),
    }
    predictor = header.error_group_predictor
    group_count = 0 if predictor is None else len(header.predictors[predictor].categories or ()) + 1
    specs["error_groups"] = ArraySpec((group_count, 1 + field_count), 0.01, 100, first_format=2)
    weight_shape = (MECHANISM_COUNT,) if header.format_version == 1 else (field_count, MECHANISM_COUNT)
    for chain_index, component_count in enumerate(header.component_counts):
        chain_specs = {
            "weight": ArraySpec((draw_count, component_count), _MIN_PROBABILITY, 1),
            "mean": ArraySpec((draw_count, component_count, dimension_count), *log_range),
            "root": ArraySpec(
                (draw_count, component_count, dimension_count * (dimension_count + 1) // 2), *log_range, "<f4"
            ),
            "sign": ArraySpec((draw_count, component_count, dimension_count, 3), _MIN_PROBABILITY, 1),
            "code": ArraySpec((draw_count, component_count, level_count), _MIN_PROBABILITY, 1),
            "effect": ArraySpec((draw_count, level_count, dimension_count), *log_range),
            "spikes": ArraySpec(
                (draw_count, dimension_count, MAX_SPIKE_COUNT + 1),
                -MAX_LOG_WEIGHT,
                MAX_LOG_WEIGHT,
                "<f4",
                first_format=2,
            ),
            "noise": ArraySpec((draw_count, dimension_count, NOISE_CLASS_COUNT), _MIN_PROBABILITY, 1),
            "rate": ArraySpec((draw_count, column_count), 1e-12, 1 - 1e-9),
            "kinds": ArraySpec((draw_count, *weight_shape), 0, 1),
            "wrong_codes": ArraySpec((draw_count, level_count), _MIN_PROBABILITY, 1),
            "events": ArraySpec((draw_count, len(RECORD_MECHANISM_KEYS)), _MIN_PROBABILITY, _MAX_COUNT),
            "record_errors": ArraySpec(
                (draw_count, RECORD_ERROR_COUNT + len(header.record_patterns)),
                _MIN_PROBABILITY,
                _MAX_COUNT,
                first_format=2,
            ),
            "patterns": ArraySpec((draw_count, 2, len(header.patterns)), 0, 1e30, first_format=2),
        }
        specs |= {f"{chain_index}/{name}": spec for name, spec in chain_specs.items()}
    return {name: spec for name, spec in specs.items() if spec.first_format <= header.format_version}
