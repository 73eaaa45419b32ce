"""Conversion of a rule set to and from JSON. Rule text is insufficient, because it can refer to definitions."""

import re
from dataclasses import replace
from fractions import Fraction
from functools import cache
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from editrules.rules import limits
from editrules.rules.language.tree import Node
from editrules.rules.ruleset import (
    Aggregate,
    Between,
    Bound,
    Equals,
    Formula,
    GroupClauses,
    HasType,
    IsInteger,
    IsPresent,
    OneOf,
    Rule,
    RuleSet,
)

# Model format 1 fixes the tag of each class, and the keys of its attributes with their order.
_TAGS: dict[type, str] = {
    Fraction: "Fraction",
    Bound: "Bound",
    Between: "Between",
    Equals: "Equals",
    OneOf: "OneOf",
    IsInteger: "Whole",
    HasType: "OfType",
    IsPresent: "Present",
    Formula: "Formula",
    Node: "Node",
    Aggregate: "Aggregate",
    GroupClauses: "GroupClauses",
    Rule: "Rule",
    RuleSet: "RuleSet",
}
_SUM_KEYS = {"zero_if_missing": "zero_if_missing"}
_TYPE_KEYS = {"kind": "kind", "date_format": "date_format", "levels": "levels"}
_OPTIONAL_KEYS = _SUM_KEYS | _TYPE_KEYS  # omitted when empty
_ATTRIBUTES_BY_KEY: dict[type, dict[str, str]] = {
    Bound: {"value": "value", "strict": "strict"},
    Between: {"terms": "terms", "lower": "lower", "upper": "upper", "total": "total", **_SUM_KEYS},
    Equals: {
        "terms": "terms",
        "value": "value",
        "total": "total",
        "tolerance": "tolerance",
        "negated": "negated",
        **_SUM_KEYS,
    },
    OneOf: {"field": "field", "codes": "codes", "negated": "negated"},
    IsInteger: {"field": "field"},
    HasType: {"field": "field", "numeric": "numeric", **_TYPE_KEYS},
    IsPresent: {"field": "field", "negated": "negated"},
    Formula: {"comparison": "comparison", "negated": "negated"},
    Node: {"kind": "kind", "parts": "parts", "word": "word", "number": "number", "line": "line", "column": "column"},
    Aggregate: {"name": "name", "kind": "kind", "field": "field", "selected": "selected", "excluded": "excluded"},
    GroupClauses: {"clauses": "clauses", "aggregates": "aggregates"},
    Rule: {
        "name": "name",
        "text": "text",
        "clauses": "clauses",
        "fields": "fields",
        "label": "label",
        "file": "file",
        "line": "line",
        "soft": "soft",
        "premise": "premise",
        "group": "group",
    },
    RuleSet: {"rules": "rules", "notes": "notes", "by_position": "by_position", "strata": "strata"},
}

_get_type_hints = cache(get_type_hints)


def _encode_value(value: Any) -> Any:
    value_type = type(value)
    if value_type is Fraction:
        return {_TAGS[Fraction]: str(value)}
    if attributes := _ATTRIBUTES_BY_KEY.get(value_type):
        members = {key: _encode_value(getattr(value, name)) for key, name in attributes.items()}
        return {
            _TAGS[value_type]: {
                key: item for key, item in members.items() if item or key not in (*_OPTIONAL_KEYS, "strata", "group")
            }
        }
    return [_encode_value(element) for element in value] if isinstance(value, tuple) else value


def _decode_value(data: Any, hint: Any) -> Any:
    """Decode `data`, constructing only the types that `hint` allows."""
    for allowed_type in get_args(hint) if get_origin(hint) in (Union, UnionType) else [hint]:
        if get_origin(allowed_type) is tuple:
            if isinstance(data, list):
                element_hints = get_args(allowed_type)
                element_hints = element_hints[:1] * len(data) if element_hints[-1] is ... else element_hints
                return tuple(_decode_value(*pair) for pair in zip(data, element_hints, strict=True))
        elif isinstance(data, dict):
            if list(data) == [tag := _TAGS.get(allowed_type)]:
                return _decode_object(allowed_type, data[tag])
        elif type(data) is allowed_type:
            return data
    raise ValueError(f"a stored rule has a {type(data).__name__} where {hint} is expected")


def _decode_object(object_type: Any, data: Any) -> Any:
    if object_type is not Fraction:
        hints, names = _get_type_hints(object_type), _ATTRIBUTES_BY_KEY[object_type]
        return object_type(**{names[key]: _decode_value(value, hints[names[key]]) for key, value in data.items()})
    if not re.fullmatch(r"-?[0-9]{1,999}(/[1-9][0-9]{0,999})?", data):
        raise ValueError("a number in a stored rule is not a fraction")
    return Fraction(data)


def serialize_rules(ruleset: RuleSet) -> Any:
    """Return `ruleset` as JSON data, without file names, which depend on how the rules were supplied."""
    return _encode_value(replace(ruleset, rules=tuple(replace(rule, file=None) for rule in ruleset.rules)))


def deserialize_rules(data: Any) -> RuleSet:
    """Return the rule set that `serialize_rules` encoded as `data`, which is untrusted."""
    ruleset: RuleSet = _decode_value(data, RuleSet)
    condition_count = sum(1 for rule in ruleset.rules for _ in rule.iterate_conditions())
    if len(ruleset.rules) > limits.MAX_RULES or condition_count > limits.MAX_CONDITIONS:
        raise ValueError("the stored rules exceed MAX_RULES or MAX_CONDITIONS")
    return ruleset
