"""Resolution of a later batch's columns to a stored model's fields, with any extra decimals and categories."""

from collections.abc import Collection, Sequence
from typing import override

from editrules.errors import InputError
from editrules.persistence.schema import StoredField
from editrules.rules import codes
from editrules.rules.codes import find_category_indices
from editrules.rules.field_resolution import FieldResolution
from editrules.rules.options import RuleOptions
from editrules.rules.ruleset import Code, RuleSet, get_condition_fields
from editrules.tables.missing import NOT_APPLICABLE
from editrules.tables.table import Table


class StoredLayout(FieldResolution):
    def __init__(self, table: Table, ruleset: RuleSet, options: RuleOptions, fields: Sequence[StoredField]) -> None:
        if absent_name := next((field.name for field in fields if table.find_column(field.name) is None), None):
            raise InputError(
                f"The data have no column '{absent_name}', which the model edits. Add it, blank if need be."
            )
        self._stored_fields = {table.require_column(field.name): field for field in fields}
        categorical_columns = [column for column, field in self._stored_fields.items() if field.categories is not None]
        for column in self._stored_fields.keys() - categorical_columns:
            if not self._stored_fields[column].date_format:
                table.get_numbers(column)  # Raises on text, which must not make the column categorical.
        categorical = [*filter(table.find_column, options.categorical), *categorical_columns]
        decimals = {name: count for name, count in options.decimals.items() if table.find_column(name)}
        resolved_options = options.model_copy(update={"categorical": categorical, "decimals": decimals})
        super().__init__(table, ruleset, resolved_options, self._stored_fields)
        constraints = (
            condition
            for rule in ruleset.hard
            for condition in rule.iterate_conditions()
            if not codes.is_read_only(condition)
        )
        constrained_columns = {
            self._column_of[name] for condition in constraints for name in get_condition_fields(condition)
        }
        resolved_categorical = self._categories.keys() & self._stored_fields.keys()
        if (
            len(self._stored_fields) < len(fields)
            or constrained_columns - self._stored_fields.keys()
            or resolved_categorical != set(categorical_columns)
        ):
            raise InputError("The rules do not fit the model's fields. Fit a new model.")
        # A field with only a presence rule was modelled only if it had missing values. Otherwise it is read-only.
        self.read_only += [column for column in self.edited if column not in self._stored_fields]
        self.edited = list(self._stored_fields)
        named_codes = codes.collect_named_codes(ruleset.hard, self._column_of)
        for column, field in self._stored_fields.items():
            if field.categories is not None:
                stored = tuple(code for code in field.categories if code != NOT_APPLICABLE)
                merged = self._merge_categories(column, stored, named_codes.get(column, []))
                levels = (
                    [merged[index] for index in find_category_indices(stored, merged)]
                    if field.kind == "ordinal"
                    else []
                )
                self._categories[column] = tuple(dict.fromkeys([*levels, *merged]))
            elif field.is_rounded:
                self._decimals[column] = field.decimals
                self._rounded.add(column)
            else:
                self._decimals[column] = max(self._decimals[column], field.decimals)

    @override
    def _infer_code_columns(self, options: RuleOptions, untyped: Collection[str]) -> set[str]:
        return set()

    @override
    def _find_date_formats(self, columns: Collection[str]) -> dict[str, str]:
        formats = super()._find_date_formats([column for column in columns if column not in self._stored_fields])
        return formats | {
            column: field.date_format for column, field in self._stored_fields.items() if field.date_format
        }

    @override
    def _find_ordinal_fields(self, options: RuleOptions) -> dict[str, int]:
        return {
            column: len(field.categories or ())
            for column, field in self._stored_fields.items()
            if field.kind == "ordinal"
        }

    def _merge_categories(
        self, column: str, stored_categories: tuple[str, ...], named_codes: list[Code]
    ) -> tuple[str, ...]:
        """Return the union of the stored and the batch's categories, preferring the batch's spelling."""
        texts = [*stored_categories, *(code for code in named_codes if isinstance(code, str))]
        batch_categories = self._table.get_categories(column, texts).drop_nulls().unique().to_list()
        matched = set(find_category_indices(batch_categories, stored_categories))
        return codes.build_categories(
            [*batch_categories, *(code for index, code in enumerate(stored_categories) if index not in matched)],
            named_codes,
        )
