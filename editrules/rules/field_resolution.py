"""Resolution of the names in rules to columns, field types and decimals."""

from collections.abc import Collection, Sequence
from fractions import Fraction

from editrules.errors import InputError
from editrules.rules import codes, type_inference
from editrules.rules.decimals import (
    compute_required_decimals,
    find_integer_columns,
    group_linked_columns,
    infer_decimals,
)
from editrules.rules.errors import Problem, RuleError, suggest_name
from editrules.rules.grid import Grid
from editrules.rules.history_columns import list_history_columns
from editrules.rules.language.r_semantics import iterate_resolved_aliases
from editrules.rules.limits import MAX_DECIMALS, MAX_PROBLEMS
from editrules.rules.options import RuleOptions
from editrules.rules.routing import find_routes
from editrules.rules.ruleset import IsPresent, RuleSet, get_condition_fields
from editrules.rules.scale_detection import find_cluster_columns, find_ordinal_levels
from editrules.rules.system import Field, FieldKind, FieldType
from editrules.tables.missing import NOT_APPLICABLE
from editrules.tables.table import Table


class FieldResolution:
    """The fields of a batch.

    `edited` lists the columns that hard rules constrain, and `extra_columns`. `read_only` lists the other columns that
    rules name.
    """

    def __init__(
        self, table: Table, ruleset: RuleSet, options: RuleOptions, extra_columns: Collection[str] = ()
    ) -> None:
        self._table = table
        self._tolerance = Fraction(options.tolerance)
        self._column_of = column_of = find_columns(table, ruleset)
        edited = self._find_constrained_columns(ruleset) | set(map(table.require_column, extra_columns))
        self._routes = find_routes(ruleset.hard)
        self._routed = {column_of[name] for name in self._routes}
        if table.id_name in self._routed:
            raise InputError("A hard rule routes the id, which is never edited. Mark the rule soft.")
        edited |= self._routed
        self.group_column = _find_group_column(table, ruleset, options, edited)
        read_only = set(column_of.values()) - edited
        self.edited = [column for column in table.frame.columns if column in edited]
        self.read_only = [column for column in table.frame.columns if column in read_only]
        self._usage = type_inference.collect_usage(ruleset.rules, column_of)
        self._categories, self._date_formats = self._find_categories_and_dates(ruleset, options, extra_columns)
        type_inference.reject_numbers_as_dates(ruleset.rules, column_of, self._date_formats)
        self._level_counts = self._find_ordinal_fields(options)
        numeric = [
            column for column in self.edited + self.read_only if column not in self._categories | self._date_formats
        ]
        self.integer_columns = find_integer_columns(ruleset.hard, column_of).difference(self._date_formats)
        self._declared = {table.require_column(name): decimals for name, decimals in options.decimals.items()}
        self._declared |= dict.fromkeys(self.integer_columns, 0)
        free = [column for column in numeric if column not in self._declared]
        self._groups = group_linked_columns(ruleset.hard, column_of, numeric)
        required = compute_required_decimals(ruleset.hard, column_of)
        self._decimals = dict.fromkeys(self._date_formats, 0)
        self._rounded: set[str] = set()
        for group in self._groups:
            self._resolve_decimals(group, [column for column in group if column in free], required)

    def build_grid(self, as_reported: bool = False) -> Grid:
        """Return the grid. With `as_reported`, integer fields have enough decimals for their reported values."""
        columns = self.edited + self.read_only
        decimals = dict(self._decimals)
        rounded = set(self._rounded)
        for column in self.integer_columns if as_reported else ():
            decimals[column], is_rounded = infer_decimals([self._table.get_numbers(column)])
            rounded |= {column} if is_rounded else set()
        fields = [Field(column, decimals.get(column, 0), self._list_categories(column)) for column in columns]
        position = {column: column_index for column_index, column in enumerate(columns)}
        index = {name: position[column] for name, column in self._column_of.items()}
        types = [self._build_type(column) for column in columns]
        return Grid(
            fields, index, self._tolerance, {position[column] for column in rounded}, types=types, routes=self._routes
        )

    def _list_categories(self, column: str) -> tuple[str, ...] | None:
        categories = self._categories.get(column)
        return (*categories, NOT_APPLICABLE) if categories is not None and column in self._routed else categories

    def _build_type(self, column: str) -> FieldType:
        kind: FieldKind = "classification" if column in self._categories else "amount"
        return FieldType(
            kind="date" if column in self._date_formats else "ordinal" if column in self._level_counts else kind,
            date_format=self._date_formats.get(column, ""),
            level_count=self._level_counts.get(column, 0),
            is_routed=column in self._routed,
            skip_code=self._table.get_skip_code(column),
            is_skip_blank=not self._table.list_skip_codes(column),
        )

    def add_decimal(self, names: Collection[str]) -> bool:
        """Add one decimal to the fields `names` and those linked to them. Return False if none can take one."""
        columns = {self._column_of[name] for name in names}
        linked = (column for group in self._groups if columns.intersection(group) for column in group)
        free = [column for column in linked if column not in self._declared and self._decimals[column] < MAX_DECIMALS]
        for column in free:
            self._decimals[column] += 1
        return bool(free)

    def _find_constrained_columns(self, ruleset: RuleSet) -> set[str]:
        columns = set()
        for rule in ruleset.hard:
            for condition in rule.iterate_conditions():
                for column in (self._column_of[name] for name in get_condition_fields(condition)):
                    if not codes.is_read_only(condition):
                        if column == self._table.id_name:
                            raise InputError(
                                f"Rule {rule} constrains the id, which is never edited. Mark the rule soft."
                            )
                        columns.add(column)
                    elif isinstance(condition, IsPresent) and self._table.get_categories(column).has_nulls():
                        columns.add(column)
        return columns

    def _infer_code_columns(self, options: RuleOptions, untyped: Collection[str]) -> set[str]:
        """Return the columns whose values show that they hold codes. No rule implies a type for those in `untyped`."""
        table = self._table
        numeric = set(map(table.require_column, [*options.decimals, *options.whole]))
        candidates = set(self.edited) - numeric - self._usage.get_declared("ordinal").keys()
        entries = (entry for entries in self._routes.values() for entry in entries)
        filters = {self._column_of[name] for entry in entries for name in entry.filters}
        types = {column: type_inference.infer_column_type(table, column) for column in candidates.intersection(untyped)}
        return (
            type_inference.find_code_columns(table, candidates, self._usage, filters)
            | {column for column, column_type in types.items() if column_type == "codes"}
            | find_cluster_columns(table, [column for column, column_type in types.items() if column_type == "numbers"])
        )

    def _find_date_formats(self, columns: Collection[str]) -> dict[str, str]:
        return type_inference.find_date_formats(self._table, columns, self._usage)

    def _find_ordinal_fields(self, options: RuleOptions) -> dict[str, int]:
        """Return the level count of each ordinal field, or 0 if it is numeric. Move its levels to the front."""
        nominal = set(map(self._table.require_column, options.categorical)) | self._date_formats.keys()
        columns = [
            column for column in self.edited if column not in nominal - self._usage.get_declared("ordinal").keys()
        ]
        levels = find_ordinal_levels(self._table, columns, self._categories, self._usage)
        for column in levels.keys() & self._categories.keys():
            self._categories[column] = tuple(dict.fromkeys([*levels[column], *self._categories[column]]))
        return {column: len(column_levels) for column, column_levels in levels.items()}

    def _find_categories_and_dates(
        self, ruleset: RuleSet, options: RuleOptions, extra_columns: Collection[str]
    ) -> tuple[dict[str, tuple[str, ...]], dict[str, str]]:
        table, column_of = self._table, self._column_of
        declared = {table.require_column(name) for name in options.categorical}
        declared |= self._usage.get_declared("classification").keys()
        typed = {
            column_of[name]
            for rule in ruleset.rules
            for condition in rule.iterate_conditions()
            if not codes.is_field_equality(condition) and codes.implies_type(condition)
            for name in get_condition_fields(condition)
        }
        untyped = (self._routed | set(map(table.require_column, extra_columns))) - typed - self._usage.combined
        declared |= self._infer_code_columns(options, untyped)
        categorical = codes.find_categorical_columns(ruleset.rules, column_of, declared)
        equalities = [
            condition
            for rule in ruleset.rules
            for condition in rule.iterate_conditions()
            if codes.is_field_equality(condition)
        ]
        for pair in ({column_of[name] for name in get_condition_fields(equality)} for equality in equalities):
            if pair & typed or any(map(table.is_numeric, pair)):
                typed |= pair
        others = [column for column in self.edited + self.read_only if column not in categorical]
        date_formats = self._find_date_formats(
            [column for column in others if column in typed | untyped | self._usage.combined]
        )
        categorical |= {
            column for column in others if column not in typed | date_formats.keys() and not table.is_numeric(column)
        }
        allowed, named = (
            codes.collect_named_codes(ruleset.hard, column_of),
            codes.collect_named_codes(ruleset.rules, column_of),
        )
        observed = {
            column: table.get_categories(column, [code for code in named.get(column, ()) if isinstance(code, str)])
            for column in self.edited + self.read_only
            if column in categorical
        }
        return {
            column: codes.build_categories(cells.drop_nulls().unique(), allowed.get(column, ()))
            for column, cells in observed.items()
        }, date_formats

    def _resolve_decimals(self, group: Sequence[str], free: Sequence[str], required: dict[str, int]) -> None:
        numbers = {column: self._table.get_numbers(column) for column in group}
        if free:
            observed, is_rounded = infer_decimals([numbers[column] for column in free])
            shared = max(observed, *(self._declared.get(column, required.get(column, 0)) for column in group))
            self._decimals |= dict.fromkeys(free, shared)
            self._rounded |= {column for column in free if is_rounded and numbers[column].decimals > shared}
        for column in self._declared.keys() & group:
            self._decimals[column] = self._declared[column]
            if column not in self.integer_columns and infer_decimals([numbers[column]])[0] > self._declared[column]:
                self._rounded.add(column)


def _suggest_column(name: str, table: Table, ruleset: RuleSet) -> str | None:
    if list_history_columns([name]):
        return "Give the earlier periods as 'previous'."
    if name in ruleset.strata:
        return "A further column of a rule table names a stratum. If it is only a remark, start its header with '_'."
    return suggest_name(name, table.frame.columns)


def _find_group_column(table: Table, ruleset: RuleSet, options: RuleOptions, edited: Collection[str]) -> str | None:
    if options.household is None:
        if rule := next((rule for rule in ruleset.rules if rule.group), None):
            raise InputError(f"Rule {rule} compares the records of a group. Set the option 'household' (--household).")
        return None
    if (column := table.require_column(options.household)) in edited:
        raise InputError(f"Column '{column}' identifies the groups, so it is never edited. Mark its rules soft.")
    return column


def find_columns(table: Table, ruleset: RuleSet) -> dict[str, str]:
    """Return the column of `table` for each field name in `ruleset`. Raise RuleError for absent columns."""
    column_of: dict[str, str] = {}
    columns = [column for column in table.frame.columns if column != table.id_name]
    if len(columns) == len(ruleset.by_position) and not any(map(table.find_column, ruleset.by_position)):
        column_of = dict(zip(ruleset.by_position, columns, strict=True))
    problems: dict[str, Problem] = {}
    for rule in ruleset.rules:
        for alias in iterate_resolved_aliases(rule):
            column = table.find_column(alias)
            if column is not None and column not in ruleset.fields:  # rules that also write `t` tell it from T
                message = f"'{alias}' is ambiguous: it abbreviates a Boolean in R, and it matches a column."
                hint = f"Write TRUE or FALSE for the Boolean, or `{alias}` in backticks for the column."
                problems[alias] = Problem(message=message, fix=hint, rule=rule.name, file=rule.file, line=rule.line)
        for name in rule.fields:
            if name in column_of or name in problems:
                continue
            if (column := table.find_column(name)) is not None:
                column_of[name] = column
            elif len(problems) < MAX_PROBLEMS:
                message = f"The data have no column '{name}', which {rule.text[:120]} needs."
                fix = _suggest_column(name, table, ruleset)
                problems[name] = Problem(message=message, fix=fix, rule=rule.name, file=rule.file, line=rule.line)
    if problems:
        raise RuleError(list(problems.values()))
    return {name: column_of[name] for name in ruleset.fields}
