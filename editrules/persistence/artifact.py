"""The contents of a stored model, and the rules and options that it fixes."""

import hashlib
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import polars as pl

from editrules.errors import InputError
from editrules.model.predictors import PredictorSpec
from editrules.options import MODEL_FIXED_OPTIONS, Options, validate_options
from editrules.persistence.alignment import build_predictor_specs
from editrules.persistence.archive import write_archive
from editrules.persistence.rule_serialization import deserialize_rules
from editrules.persistence.schema import Arrays, ModelHeader
from editrules.rules.load import load_rules
from editrules.rules.ruleset import RuleSet
from editrules.tables.table import Cells, Table, normalize_name

MIN_TRAINING_RECORDS = 10


def require_min_training_records(record_count: int) -> None:
    """Raise `InputError` if a model of `record_count` records would disclose too much to be stored."""
    if record_count < MIN_TRAINING_RECORDS:
        raise InputError(
            f"A model to keep needs at least {MIN_TRAINING_RECORDS} records to learn from, "
            f"and this one has {record_count}. With fewer it would describe them too closely."
        )


class ModelArtifact:
    """The contents of a model file. Immutable, so threads may share it."""

    def __init__(self, header: ModelHeader, arrays: Arrays) -> None:
        self.header, self.arrays = header, arrays

    @cached_property
    def rules(self) -> RuleSet:
        return deserialize_rules(self.header.rules)

    @cached_property
    def predictor_specs(self) -> list[PredictorSpec]:
        return build_predictor_specs(self.header)

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of the model file."""
        return hashlib.sha256(self.to_bytes()).hexdigest()

    @property
    def summary(self) -> dict[str, Any]:
        """The model's versions, record count, fields, predictors, rules and options, as JSON data."""
        header = self.header
        return {
            "format_version": header.format_version,
            "version": header.version,
            "records": header.record_count,
            "fields": [field.name for field in header.fields],
            "predictors": [spec.name for spec in self.predictor_specs],
            "rules": [{"name": rule.name, "rule": rule.text, "soft": rule.soft} for rule in self.rules.rules],
            "options": header.options,
        }

    def __repr__(self) -> str:
        header = self.header
        predictors = f", {len(header.predictors)} predictor{'s' * (len(header.predictors) != 1)}"
        rules = f" and {len(self.rules.rules)} rule{'s' * (len(self.rules.rules) != 1)}"
        fields = f"{len(header.fields)} field{'s' * (len(header.fields) != 1)}"
        return f"A model of {fields}{predictors}{rules}, fitted on {header.record_count:,} records."

    def to_bytes(self) -> bytes:
        return write_archive(self.header, self.arrays)

    def resolve_options(self, overrides: Mapping[str, Any]) -> Options:
        """Return the model's options with `overrides`, which must not change any of `MODEL_FIXED_OPTIONS`."""
        stored_options = validate_options(Options, self.header.options)
        options = validate_options(Options, {**self.header.options, **overrides})
        for name in MODEL_FIXED_OPTIONS:
            if getattr(options, name) != getattr(stored_options, name):
                raise InputError(
                    f"Option '{name}' is fixed by the model, as {self.header.options.get(name)}. "
                    "Leave it out, or fit a new model."
                )
        if (options.household is None) != (self.header.groups is None):
            fitted_on = "groups" if self.header.groups else "single records"
            raise InputError(
                f"Option 'household': the model was fitted on {fitted_on}. Leave it out, or fit a new model."
            )
        return options

    def resolve_rules(self, source: object, options: Options) -> RuleSet:
        """Return the rules in `source`, or the model's if it is None. The hard rules must have the model's clauses."""
        if source is None:
            return self.rules
        given_rules = load_rules(source, options)
        for ruleset, other_ruleset, relation in (
            (given_rules, self.rules, "was not fitted under"),
            (self.rules, given_rules, "also needs"),
        ):
            other_clauses = {(rule.clauses, rule.group) for rule in other_ruleset.hard}
            unmatched_rules = (rule for rule in ruleset.hard if (rule.clauses, rule.group) not in other_clauses)
            if unmatched_rule := next(unmatched_rules, None):
                raise InputError(
                    f"The model {relation} rule {unmatched_rule}. "
                    "Leave the rules out to use the model's own, or fit a new model."
                )
        return given_rules

    def build_placeholder_table(self, options: Options) -> Table:
        """Return one record with the training batch's columns, missing wherever a value is not required."""
        required_columns = {
            normalize_name(options.id or "id"),
            normalize_name(options.household or "id"),
            *(normalize_name(field.name) for field in self.header.fields if field.categories == ()),
        }
        cells = {name: ["1" if normalize_name(name) in required_columns else None] for name in self.header.columns}
        return Table(Cells(pl.DataFrame(cells, schema=dict.fromkeys(cells, pl.String))), options)
