import pytest

from editrules import InputError
from editrules.inference.formula import parse_formula


def list_terms(text):
    formula = parse_formula(text, str)
    return ["1"] * formula.intercept + [":".join(map(str, term)) for term in formula.terms]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y ~ a + b + a", ["1", "a", "b"]),
        ("y ~ a * b + c", ["1", "a", "b", "c", "a:b"]),
        ("y ~ a * b - b:a - 1", ["a", "b"]),
        ("log(y) ~ 0 + sqrt(`a b`) + I(a^2) + a^3 + C(g)", ["sqrt(a b)", "a^2", "a^3", "g"]),
        ("y ~ 1", ["1"]),
    ],
)
def test_terms(text, expected):
    assert list_terms(text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y a", "'~' at character 3"),
        ("y ~ a +", "name .* at character 8"),
        ("y ~ a b", "character 7"),
        ("y ~ a^0", "a power"),
        ("y ~ y", "both sides"),
        ("y ~ 0", "no terms"),
        ("y ~ print(1)", "calls 'print'"),
        ("y ~ " + "*".join(f"x{number}" for number in range(60)), "limit of 200 terms"),
    ],
)
def test_syntax_error_gives_location(text, message):
    with pytest.raises(InputError, match=message):
        parse_formula(text, str)
