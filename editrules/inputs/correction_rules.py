"""Apply deterministic correction rules to the reported values, before the model sees them.

Rules run in order, and each sees the earlier ones' results. As in R, an operation on a missing value is missing, and a
missing condition selects neither branch.
"""

import operator
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import reduce
from typing import Any

import polars as pl

from editrules.errors import InputError
from editrules.inputs.cell_flags import list_protected_cells
from editrules.inputs.review_decisions import SCHEMA, apply_decisions, read_decisions
from editrules.rules.errors import RuleError
from editrules.rules.formats.dcmodify import Assignment, Statement, read_correction_rules
from editrules.rules.language.tokens import parse_number
from editrules.rules.language.tree import COMPARISONS, Node
from editrules.tables.table import Table

REASON_PREFIX = "correction rule "
_MISSING_NAMES = ("NA", "NA_real_", "NA_integer_", "NA_character_")
_MAX_EXACT_MAGNITUDE = 2.0**53
_COMPARISON_DECIMALS = 9  # so that 0.1 + 0.2 equals 0.3
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "sum": operator.add,
    "*": operator.mul,
    "/": operator.truediv,
    "^": operator.pow,
    "%%": operator.mod,
    "%/%": operator.floordiv,
    "and": operator.and_,
    "or": operator.or_,
}
_OPERATORS |= dict(
    zip(COMPARISONS, (operator.le, operator.lt, operator.ge, operator.gt, operator.eq, operator.ne), strict=True)
)
_FUNCTIONS: dict[str, Callable[[pl.Expr], pl.Expr]] = {
    "is.na": pl.Expr.is_null,
    "abs": pl.Expr.abs,
    "sign": pl.Expr.sign,
    "sqrt": pl.Expr.sqrt,
    "log": pl.Expr.log,
    "exp": pl.Expr.exp,
    "floor": pl.Expr.floor,
    "ceiling": pl.Expr.ceil,
    "round": pl.Expr.round,
    "toupper": lambda text: text.cast(pl.String).str.strip_suffix(".0").str.to_uppercase(),
    "tolower": lambda text: text.cast(pl.String).str.strip_suffix(".0").str.to_lowercase(),
    "trimws": lambda text: text.cast(pl.String).str.strip_suffix(".0").str.strip_chars(),
}


def _convert_to_text(values: pl.Series) -> pl.Series:
    return values.cast(pl.String).str.strip_suffix(".0" if values.dtype.is_float() else "")


class _Corrector:
    """The current values of the columns that the rules name, and for each cell the rules that changed it."""

    def __init__(self, table: Table, protected: pl.DataFrame) -> None:
        self.table, self.protected = table, protected
        self.frame = pl.DataFrame({"": pl.repeat(True, len(table), eager=True)})
        self.rule_names: dict[str, pl.Series] = {}
        self.text_columns: set[str] = set()  # that looked numeric until a rule assigned text

    def read_column(self, column: str) -> pl.Series:
        if column in self.text_columns or not self.table.is_numeric(column):
            return self.table.get_categories(column).alias(column)
        return pl.Series(column, self.table.get_numbers(column).to_floats(), nan_to_null=True)

    def _load_column(self, node: Node) -> str:
        if (column := self.table.find_column(node.word)) is None:
            raise node.build_error(f"The data have no column '{node.word[:80]}'.")
        if column not in self.frame:
            self.frame = self.frame.with_columns(self.read_column(column))
        return column

    def _compute_values(self, node: Node) -> pl.Series:
        try:
            expression = self._translate_node(node)
            return self.frame.with_columns(expression.alias(""))[""]
        except pl.exceptions.PolarsError:
            raise node.build_error("The expression mixes numbers, text and conditions.") from None

    def _translate_comparison(self, node: Node) -> pl.Expr:
        sides = [self._compute_values(part) for part in node.parts]
        for index, (part, other) in enumerate(zip(node.parts, sides[::-1], strict=True)):
            if part.kind == "text" and other.dtype.is_numeric() and (number := parse_number(part.word)) is not None:
                sides[index] = pl.repeat(float(number), len(other), eager=True)
        if {side.dtype for side in sides} == {pl.String, pl.Float64}:
            # In a few records, a column of codes may hold only blanks and numbers.
            if node.kind not in ("==", "!="):
                raise node.build_error("The comparison has text on one side and a number on the other.")
            sides = [_convert_to_text(side) for side in sides]
        left, right = (side.round(_COMPARISON_DECIMALS) if side.dtype.is_float() else side for side in sides)
        return pl.lit(_OPERATORS[node.kind](left, right))

    def _translate_missing_test(self, node: Node, values: pl.Expr) -> pl.Expr:
        """Return `is.na` of a column. It is null for a cell that is coded as not applicable, so no branch runs."""
        if (column := self.table.find_column(node.word)) is None:
            return values.is_null()
        is_skipped = values.is_null() & pl.Series(self.table.find_not_applicable(column))
        return pl.when(~is_skipped).then(values.is_null())

    def _translate_call(self, node: Node) -> pl.Expr:
        arguments = [self._translate_node(part) for part in node.parts if part.kind != "argument"]
        if len(arguments) == len(node.parts):
            if node.word == "is.na" and len(arguments) == 1 and node.parts[0].kind == "name":
                return self._translate_missing_test(node.parts[0], arguments[0])
            if node.word in _FUNCTIONS and len(arguments) == 1:
                return _FUNCTIONS[node.word](arguments[0])
            if node.word == "round" and len(arguments) == 2:
                return (arguments[0] * 10.0 ** arguments[1]).round() / 10.0 ** arguments[1]
            if node.word == "ifelse" and len(arguments) == 3:
                return pl.when(arguments[0]).then(arguments[1]).when(~arguments[0]).then(arguments[2])
            if node.word in ("pmin", "pmax") and arguments:
                extreme = (pl.min_horizontal if node.word == "pmin" else pl.max_horizontal)(arguments)
                return pl.when(pl.all_horizontal(argument.is_not_null() for argument in arguments)).then(extreme)
        names = ", ".join([*_FUNCTIONS, "ifelse", "pmin", "pmax"])
        raise node.build_error(f"'{node.word[:40]}' is not supported in this form.", f"Use one of: {names}.")

    def _translate_node(self, node: Node) -> pl.Expr:
        match node.kind:
            case "name":
                column = None if node.word in _MISSING_NAMES else self._load_column(node)
                return pl.lit(None if column is None else self.frame[column])
            case "number" | "truth":
                return pl.lit(bool(node.number) if node.kind == "truth" else float(node.number or 0))
            case "text":
                return pl.lit(node.word)
            case "negative":
                return -self._translate_node(node.parts[0])
            case "not":
                return ~self._translate_node(node.parts[0])
            case "call":
                return self._translate_call(node)
            case "in":
                value, items = node.parts[0], node.parts[1].parts if node.parts[1].kind == "list" else node.parts[1:]
                if len(items) == 1 and items[0].kind == "span":
                    lower, upper = (self._translate_node(part) for part in items[0].parts)
                    return (
                        self._translate_node(value).is_between(lower, upper) & (self._translate_node(value) % 1 == 0)
                    ).fill_null(False)
                matches = (self._translate_node(node.derive_node("==", value, item)) for item in items)
                return reduce(operator.or_, matches, pl.lit(False)).fill_null(False)
            case kind if kind in COMPARISONS:
                return self._translate_comparison(node)
            case kind if kind in _OPERATORS:
                return reduce(_OPERATORS[kind], map(self._translate_node, node.parts))
        raise node.build_error("This expression is not supported in a correction rule.")

    def _convert_values(self, values: pl.Series, column: str, node: Node) -> pl.Series:
        """Return `values` in the type of `column`, which text turns to text. Computed numbers get its decimals."""
        numbers = values.cast(pl.Float64, strict=False)
        if numbers.null_count() > values.null_count() and self.frame[column].dtype != pl.String:
            self.text_columns.add(column)
            is_corrected = self.frame[column].ne_missing(
                pl.Series(self.table.get_numbers(column).to_floats(), nan_to_null=True)
            )
            texts = _convert_to_text(self.frame[column]).zip_with(is_corrected, self.read_column(column))
            self.frame = self.frame.with_columns(texts)
        if self.frame[column].dtype == pl.String:
            return _convert_to_text(values)
        is_constant = not node.list_names()
        return numbers.round(_COMPARISON_DECIMALS if is_constant else self.table.get_numbers(column).decimals)

    def _assign_values(self, rule_name: str, assignment: Assignment, is_selected: pl.Series) -> None:
        column = self._load_column(assignment.target)
        if column == self.table.id_name:
            raise assignment.target.build_error("A correction rule may not change the id.")
        new = self._convert_values(self._compute_values(assignment.value), column, assignment.value)
        old = self.frame[column]
        is_changed = is_selected & new.ne_missing(old)
        is_changed = is_changed.scatter(self.protected.filter(pl.col("field").is_in([column, ""]))["record"], False)
        if (
            new.dtype.is_float()
            and (is_invalid := is_changed & ~(new.abs() < _MAX_EXACT_MAGNITUDE).fill_null(True)).any()
        ):
            location = self.table.format_location(is_invalid.arg_true()[0], column)
            raise assignment.value.build_error(f"The result at {location} is infinite, undefined or too large.")
        self.frame = self.frame.with_columns(new.zip_with(is_changed, old).alias(column))
        names = self.rule_names.get(column, pl.repeat(None, len(old), dtype=pl.String, eager=True))
        self.rule_names[column] = ((names + ", ").fill_null("") + rule_name).zip_with(is_changed, names)

    def run_statements(self, rule_name: str, statements: Iterable[Statement], is_selected: pl.Series) -> None:
        for statement in statements:
            if isinstance(statement, Assignment):
                self._assign_values(rule_name, statement, is_selected)
                continue
            condition = self._compute_values(statement.condition)
            if condition.dtype != pl.Boolean:
                raise statement.condition.build_error("The condition is not true or false.", "Write a comparison.")
            self.run_statements(rule_name, statement.if_true, is_selected & condition.fill_null(False))
            self.run_statements(rule_name, statement.if_false, is_selected & ~condition.fill_null(True))

    def list_corrections(self, column: str) -> pl.DataFrame:
        values = self.frame[column]
        records = values.ne_missing(self.read_column(column)).arg_true()
        values, reported = values.gather(records), self.table.get_categories(column)
        if values.dtype.is_float():
            reported = self.table.get_numbers(column).to_text()
            texts = [None if value is None else f"{Decimal(repr(value + 0.0)).normalize():f}" for value in values]
            values = pl.Series(texts, dtype=pl.String)
        reasons = REASON_PREFIX + self.rule_names[column].gather(records)
        columns = records, [column] * len(records), reported.gather(records), values, reasons
        return pl.DataFrame(dict(zip(SCHEMA, columns, strict=True)), schema=SCHEMA)


def compute_corrections(text: str, table: Table, protected: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each cell that the correction rules change, with the columns of `read_decisions`.

    Parameters
    ----------
    text : str
        The option `corrections`.
    table : Table
    protected : DataFrame
        The `record` index and the `field` of each cell that no rule may change.
    """
    corrector = _Corrector(table, protected)
    try:
        for name, statements in read_correction_rules(text):
            corrector.run_statements(name, statements, corrector.frame[""])
    except RuleError as error:
        raise InputError(f"Option 'corrections': {error}") from None
    return pl.concat([pl.DataFrame(schema=SCHEMA), *map(corrector.list_corrections, corrector.rule_names)])


def apply_prior_changes(table: Table, cells: object, corrections: str | None) -> tuple[Table, pl.DataFrame]:
    """Return `table` after the decisions in the marks `cells` and the rules in `corrections`, and those changes."""
    decisions = read_decisions(cells, table)
    table = apply_decisions(table, decisions)
    if not corrections:
        return table, decisions
    corrected = compute_corrections(corrections, table, list_protected_cells(cells, table))
    return apply_decisions(table, corrected), decisions.vstack(corrected).sort("record", maintain_order=True)
