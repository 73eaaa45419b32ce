"""The options `patterns` and `rejected_patterns`."""

from collections.abc import Iterator, Sequence

from editrules.error_mechanisms import PREVIOUS_PERIOD, ErrorPattern, Pattern, RecordPattern
from editrules.errors import InputError
from editrules.model.patterns.discovery import PatternSettings, is_same_pattern
from editrules.model.patterns.notation import find_field, format_pattern, parse_pattern
from editrules.options import Options
from editrules.rules.system import ConstraintSystem, Field


def _parse_formulas(formulas: Sequence[str], option: str, fields: Sequence[Field]) -> Iterator[Pattern]:
    for formula in dict.fromkeys(formulas):
        try:
            yield parse_pattern(formula, fields)
        except InputError as error:
            raise InputError(f"Option '{option}', in '{formula}': {error}") from None


def _reject_shifted_fields(pattern: Pattern, system: ConstraintSystem) -> None:
    """Raise `InputError` if `pattern` names an ordinal field or a date, whose values the model shifts."""
    for index in pattern.fields if isinstance(pattern, RecordPattern) else (pattern.field, pattern.source_field):
        if index >= 0 and (kind := system.get_type(index).kind) in ("ordinal", "date"):
            raise InputError(
                f"Option 'patterns': '{system.fields[index].name}' has the type {kind}, which has no patterns. "
                "Use the option 'missing' or 'corrections', or declare another type with is_amount or is_code."
            )


def read_pattern_settings(options: Options, system: ConstraintSystem) -> PatternSettings:
    """Return the declared and the rejected patterns. A field's name rejects every pattern in that field."""
    if options.patterns and (options.error_model == "uniform" or options.method != "bayes" or options.household):
        raise InputError("Option 'patterns' needs the method 'bayes' and the error model 'learnt', and no 'household'.")
    fields = system.fields
    known_names = {field.name.casefold() for field in fields}
    names = [name for name in options.rejected_patterns if name.casefold() in known_names]
    formulas = [formula for formula in options.rejected_patterns if formula not in names]
    declared = tuple(dict.fromkeys(_parse_formulas(options.patterns, "patterns", fields)))
    rejected = tuple(_parse_formulas(formulas, "rejected_patterns", fields))
    for pattern in declared:
        if isinstance(pattern, ErrorPattern) and pattern.source_field == PREVIOUS_PERIOD:
            raise InputError("Option 'patterns': a copy of the previous period can be rejected, but not declared.")
        _reject_shifted_fields(pattern, system)
        if any(is_same_pattern(pattern, other) for other in rejected):
            raise InputError(f"The pattern '{format_pattern(pattern, fields)}' is both declared and rejected.")
    return PatternSettings(declared, rejected, frozenset(find_field(name, fields) for name in names))
