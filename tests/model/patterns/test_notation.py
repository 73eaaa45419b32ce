import pytest

from editrules.errors import InputError
from editrules.model.basis import Basis, Definition
from editrules.model.patterns.notation import describe_pattern, format_pattern, parse_pattern
from editrules.rules.system import Field

FIELDS = Field("wages", 2), Field("rent"), Field("total costs"), Field("sector", 0, ("trade", "services"))
BASIS = Basis({}, {}, 0, {2: [Definition({0: 1, 1: 1}, 0.0, 1)]}, ())


@pytest.mark.parametrize(
    ("formula", "description"),
    [
        ("wages = true / 12", "wages is one twelfth of its true value"),
        ("wages ~ true * 1.2", "wages is about 1.2 times its true value"),
        ("wages = true * 1000", "wages is 1000 times too large"),
        ("wages = -true", "wages has the wrong sign"),
        ("wages = 99.99", "wages is the placeholder 99.99"),
        ("wages = -9", "wages is the placeholder -9"),
        ("wages = 0", "wages is left at zero"),
        ("wages = rent", "wages is a copy of rent"),
        ("`total costs` = rent", "total costs is a copy of rent, so it leaves out wages"),
        ("rent = true + wages", "rent also includes wages"),
        ("rent = true - wages / 4", "rent leaves out 0.25 times wages"),
        ("wages = true + 100", "wages is too large by 100"),
        ("wages = round(true) to 50", "wages is rounded to a multiple of 50"),
        ("wages = round(true * 3)", "wages is 3 times its true value"),
        ("rent = true * 2 - wages + 5", "rent is reported as true * 2 - wages + 5"),
        ('sector = "trade" for "services"', 'sector is "trade" where "services" is true'),
        ("wages & rent = 0", "wages and rent are left at zero"),
        ("wages & rent = true * 100", "wages and rent are 100 times their true values"),
        ("rent <-> `total costs`", "rent and total costs are swapped"),
        ("rent -> `total costs`", "rent is entered under total costs"),
        ("rent = previous()", "rent is copied from the previous period"),
    ],
)
def test_formula_round_trips_and_reads_as_words(formula, description):
    pattern = parse_pattern(formula, FIELDS)

    assert format_pattern(pattern, FIELDS) == formula
    assert describe_pattern(pattern, FIELDS, BASIS) == description


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("", "no pattern"),
        ("wages", "no pattern"),
        ("wages =", "no pattern"),
        ("salary = 0", "'salary' is not an edited field"),
        ("wages = true", "no error"),
        ("wages = true * rent", "sum of multiples"),
        ("wages = true / 0", "sum of multiples"),
        ("wages = wages / 12", "other than the left one"),
        ("wages = true * 1e20", "must lie between"),
        ("wages = round(true) to 0.001", "last decimal"),
        ("wages & rent = 5", "Several fields"),
        ("sector = 0", "holds codes"),
        ('sector = "trade" for "farming"', "no code 'farming'"),
        ("wages <-> rent", "different decimals"),
        ("wages <-> wages", "the same"),
    ],
)
def test_invalid_formula_is_refused(formula, message):
    with pytest.raises(InputError, match=message):
        parse_pattern(formula, FIELDS)
