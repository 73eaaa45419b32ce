"""The functions that a rule may call, and the expansion of those that are shorthand."""

from dataclasses import replace
from fractions import Fraction

from editrules.rules.errors import suggest_name
from editrules.rules.language.declarations import convert_date_literal
from editrules.rules.language.r_semantics import resolve_boolean_alias
from editrules.rules.language.tree import Node

_ONE_ARGUMENT = "abs as.character is.na is_whole is.numeric is.character is.factor is.logical is_code date"
_ONE_ARGUMENT += " sqrt log log10 exp floor ceiling trunc sign mean median sd sum min max"
_PARAMETERS = dict.fromkeys(_ONE_ARGUMENT.split(), ("x",)) | {
    "round": ("x", "digits"),
    "is_date": ("x", "format"),
    "is_ordinal": ("x", "levels"),
    "xor": ("x", "y"),
    "previous": ("x", "periods"),
    "rowSums": ("x", "na.rm"),
    "rowMeans": ("x", "na.rm"),
    "in_range": ("x", "min", "max", "strict"),
}
_OPTIONAL = {"periods", "digits", "strict", "na.rm", "format", "levels"}
_ALIASES = {"as.Date": "date", "is.ordered": "is_ordinal", "is_amount": "is.numeric"}
_COLUMN_LISTS = ("cbind", "data.frame")
_VARIADIC = (
    *_COLUMN_LISTS,
    "pmin",
    "pmax",
    "var_group",
    "is_complete",
    "is_unique",
    "all",
    "all_complete",
    "all_unique",
)
_CROSS_RECORD_FUNCTIONS = (
    "contains_exactly",
    "contains_at_least",
    "contains_at_most",
    "hierarchy",
    "part_whole_relation",
    "is_linear_sequence",
    "in_linear_sequence",
    "nrow",
)
AGGREGATES = ("mean", "median", "sd", "sum", "min", "max")


def normalize_call(node: Node) -> Node:
    """Return the call `node` with positional arguments, or the expression that it abbreviates."""
    node = replace(node, word=_ALIASES.get(node.word, node.word))
    parts = _bind_arguments(node)
    match node.word:
        case "date":
            return convert_date_literal(replace(node, parts=parts))
        case "in_range":
            value, lower, upper, *strict = parts
            operator = "<" if strict and _read_flag(strict[0], "strict") else "<="
            limits = (
                replace(node.derive_node(operator, *pair), number=Fraction(0))
                for pair in ((lower, value), (value, upper))
            )
            return node.derive_node("and", *limits)
        case "xor":
            return node.derive_node(
                "and", node.derive_node("or", *parts), node.derive_node("not", node.derive_node("and", *parts))
            )
        case "is_whole":
            return node.derive_node("==", parts[0], replace(node, word="round", parts=parts))
        case "is_complete":
            return node.derive_node(
                "not", node.derive_node("or", *(replace(node, word="is.na", parts=(part,)) for part in parts))
            )
        case "all_complete" | "all_unique":
            return replace(node, word="all", parts=(replace(node, word=node.word.replace("all", "is"), parts=parts),))
        case "rowSums" | "rowMeans":
            return _expand_row_aggregate(node, parts[0], len(parts) > 1 and _read_flag(parts[1], "na.rm"))
    return replace(node, parts=parts)


def _expand_row_aggregate(node: Node, columns: Node, omit_missing: bool) -> Node:
    if not columns.is_call_to(*_COLUMN_LISTS):
        raise node.build_error(f"'{node.word}' needs a list of fields.", f"Write {node.word}(cbind(a, b)).")
    terms = _bind_arguments(columns)
    if node.word == "rowSums":
        return node.derive_node(
            "sum", *(term.derive_node("zero_if_missing", term) if omit_missing else term for term in terms)
        )
    if omit_missing:
        message = "rowMeans(..., na.rm = TRUE) divides by the number of reported values, which imputation changes."
        raise node.build_error(message, "Remove 'na.rm'.")
    return node.derive_node("/", node.derive_node("sum", *terms), Node("number", number=Fraction(len(terms))))


def _read_flag(node: Node, parameter: str) -> bool:
    if (flag := resolve_boolean_alias(node)).kind != "truth":
        raise node.build_error(f"'{parameter}' must be TRUE or FALSE.")
    return bool(flag.number)


def _bind_arguments(node: Node) -> tuple[Node, ...]:
    if node.word in _CROSS_RECORD_FUNCTIONS:
        message = f"The function '{node.word}' compares records with each other, and a rule applies to one record."
        raise node.build_error(message, "Remove the rule.")
    if node.word not in _PARAMETERS and node.word not in _VARIADIC:
        fix = (
            suggest_name(node.word, [*_PARAMETERS, *_VARIADIC]) or "Rewrite or remove the rule; to multiply, write '*'."
        )
        raise node.build_error(f"The function '{node.word}' is not part of the rule language.", fix)
    keywords = [part.word for part in node.parts if part.kind == "argument"]
    if len(set(keywords)) < len(keywords):
        raise node.build_error(f"'{node.word}' is given one argument twice.")
    unnamed = [part for part in node.parts if part.kind != "argument"]
    named = {part.word: part.parts[0] for part in node.parts if part.kind == "argument"}
    if node.is_call_to("all", *AGGREGATES) and "na.rm" in named:
        _read_flag(named.pop("na.rm"), "na.rm")  # either way, missing values are omitted
    if node.is_call_to(*AGGREGATES) and len(unnamed) > 1:
        raise node.build_error(
            f"'{node.word}' aggregates over all records.", "Within a record, write a + b, pmin or pmax."
        )
    parameters = _PARAMETERS.get(node.word, ())
    parts = [] if parameters else [unnamed.pop(0) for _ in range(len(unnamed))]
    for parameter in parameters:
        if parameter in named or unnamed:
            parts.append(named.pop(parameter) if parameter in named else unnamed.pop(0))
        elif parameter not in _OPTIONAL:
            raise node.build_error(f"'{node.word}' lacks its argument '{parameter}'.")
    if named or unnamed or not parts:
        usage = ", ".join(parameters or ("a", "b", "..."))
        raise node.build_error(f"'{node.word}' cannot take these arguments.", f"Write {node.word}({usage}).")
    return tuple(parts)
