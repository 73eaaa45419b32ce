"""Rules as typed JSON. Each type is converted to rule text, so both forms have the same meaning."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from decimal import Decimal
from fractions import Fraction
from functools import cache
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    StrictStr,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from editrules.rules.errors import Problem, RuleError, build_rule_error
from editrules.rules.language.reader import Heading, Reader
from editrules.rules.language.tokens import format_sum, quote_name, quote_text
from editrules.rules.limits import MAX_DIGITS, MAX_NESTING

Name = Annotated[str, Field(min_length=1, pattern=r"^[^\n\r]*$")]
Number = Annotated[Decimal, Field(allow_inf_nan=False, max_digits=MAX_DIGITS)]
Weights = Annotated[list[Name] | dict[Name, Number], Field(min_length=1)]


class _Rule(BaseModel, ABC):
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True, defer_build=True)

    name: str | None = None
    label: str = ""
    soft: bool = False

    @abstractmethod
    def format_rule(self) -> str: ...

    def format_nested(self) -> str:
        if self.soft:
            raise build_rule_error("Only a whole rule can be soft.")
        return f"({self.format_rule()})"


class Expression(_Rule):
    type: Literal["expr"]
    expr: str

    def format_rule(self) -> str:
        return self.expr


class _BoundedRule(_Rule):
    lower: Number | None = Field(None, validation_alias=AliasChoices("lower", "min"))
    upper: Number | None = Field(None, validation_alias=AliasChoices("upper", "max"))
    strict: bool = False

    @model_validator(mode="after")
    def _require_bound(self) -> Self:
        if self.lower is None and self.upper is None:
            raise ValueError("give 'lower', 'upper' or both")
        return self

    def format_bounds(self, subject: str) -> str:
        operator = "<" if self.strict else "<="
        if self.upper is None:
            return f"{subject} {operator.replace('<', '>')} {self.lower:f}"
        return f"{'' if self.lower is None else f'{self.lower:f} {operator} '}{subject} {operator} {self.upper:f}"


class Range(_BoundedRule):
    type: Literal["range"]
    field: Name

    def format_rule(self) -> str:
        return self.format_bounds(quote_name(self.field))


class Ratio(_BoundedRule):
    type: Literal["ratio"]
    numerator: Name
    denominator: Name

    def format_rule(self) -> str:
        return self.format_bounds(f"{quote_name(self.numerator)} / {quote_name(self.denominator)}")


class Balance(_Rule):
    type: Literal["balance"]
    total: Name
    parts: Weights = Field(validation_alias=AliasChoices("parts", "components"))
    tolerance: Number | None = Field(None, ge=0)

    def format_rule(self) -> str:
        tolerance_clause = "" if self.tolerance is None else f" within {self.tolerance:f}"
        return f"{quote_name(self.total)} == {_format_sum(self.parts)}{tolerance_clause}"


class Linear(_Rule):
    type: Literal["linear"]
    coefficients: Weights
    op: Literal["<=", "<", ">=", ">", "==", "!="]
    constant: Number = Decimal(0)

    def format_rule(self) -> str:
        return f"{_format_sum(self.coefficients)} {self.op} {self.constant:f}"


class Codes(_Rule):
    type: Literal["codes"]
    field: Name
    codes: list[StrictBool | StrictStr | Number] = Field(min_length=1)

    def format_rule(self) -> str:
        codes = (quote_text(code) if isinstance(code, str) else str(code).upper() for code in self.codes)
        return f"{quote_name(self.field)} in [{', '.join(codes)}]"


class WholeNumber(_Rule):
    type: Literal["whole"]
    field: Name

    def format_rule(self) -> str:
        return f"is_whole({quote_name(self.field)})"


class Conditional(_Rule):
    type: Literal["if"]
    condition: TypedRule = Field(alias="if")
    then: TypedRule
    otherwise: TypedRule | None = Field(None, alias="else")

    def format_rule(self) -> str:
        otherwise = f" else {self.otherwise.format_nested()}" if self.otherwise else ""
        return f"if {self.condition.format_nested()} {self.then.format_nested()}{otherwise}"


class Combination(_Rule):
    type: Literal["all", "any", "none"]
    of: list[TypedRule] = Field(min_length=1)

    def format_rule(self) -> str:
        joined = (" and " if self.type == "all" else " or ").join(part.format_nested() for part in self.of)
        return f"not ({joined})" if self.type == "none" else joined


def _infer_type(rule: object) -> object:
    if isinstance(rule, str):
        return {"type": "expr", "expr": rule}
    if isinstance(rule, Mapping) and "type" not in rule and (kinds := rule.keys() & {"expr", "if"}):
        return {"type": min(kinds), **rule}
    return rule


TypedRule = Annotated[
    Expression | Range | Ratio | Balance | Linear | Codes | WholeNumber | Conditional | Combination,
    Field(discriminator="type"),
    BeforeValidator(_infer_type),
]


@cache
def _get_adapter() -> TypeAdapter[TypedRule]:
    """Build the validator on first use, since most rules are text."""
    return TypeAdapter(TypedRule)


def parse_json(text: str) -> object:
    try:
        return json.loads(text, parse_float=Decimal, parse_int=Decimal, object_pairs_hook=_require_unique_keys)
    except json.JSONDecodeError as error:
        raise build_rule_error(f"This is not valid JSON: {error.msg}.", line=error.lineno, column=error.colno) from None
    except RecursionError:
        raise build_rule_error(f"The JSON is nested more than {MAX_NESTING} deep.") from None
    except ArithmeticError:
        raise build_rule_error(f"A number may have at most {MAX_DIGITS} digits.") from None


def read_typed_rule(reader: Reader, entry: object, position: int) -> None:
    """Add `entry` to `reader`. Its `position` in the list is reported as its line."""
    with reader.collect_errors(None, position):
        _require_shallow(entry)
        try:
            rule = _get_adapter().validate_python(entry)
        except ValidationError as error:
            name = entry.get("name") if isinstance(entry, Mapping) else None
            problems = (
                _build_problem(detail, name if isinstance(name, str) else None) for detail in error.errors()[:3]
            )
            raise RuleError(list(problems)) from None
        reader.count_bytes(len(text := rule.format_rule()))
        reader.read_text(text, Heading(rule.name, rule.label, rule.soft), position)


def _build_problem(detail: Mapping[str, Any], name: str | None) -> Problem:
    path = ".".join(map(str, detail["loc"]))
    return Problem(message=f"{path}: {detail['msg']}." if path else f"{detail['msg']}.", rule=name)


def _require_shallow(entry: object) -> None:
    level = [entry]
    for _ in range(MAX_NESTING):
        groups = (
            item.values() if isinstance(item, Mapping) else item for item in level if isinstance(item, dict | list)
        )
        if not (level := [part for group in groups for part in group]):
            return
    raise build_rule_error(f"The rule is nested more than {MAX_NESTING} deep.")


def _require_unique_keys(pairs: Iterable[tuple[str, object]]) -> dict[str, object]:
    entries: dict[str, object] = {}
    for key, value in pairs:
        if key in entries:
            raise build_rule_error(f"The key '{key[:40]}' is given twice in one JSON object.")
        entries[key] = value
    return entries


def _format_sum(weights: list[str] | dict[str, Decimal]) -> str:
    pairs = ((name, Decimal(1)) for name in weights) if isinstance(weights, list) else weights.items()
    return format_sum((name, Fraction(weight)) for name, weight in pairs)
