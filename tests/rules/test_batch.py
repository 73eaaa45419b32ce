import random
from fractions import Fraction

import numpy as np
import pytest

import editrules
from editrules.errors import InputError
from editrules.rules.batch import bind_rules
from editrules.rules.check import FAIL, PASS, UNDECIDED
from editrules.rules.load import load_rules
from editrules.rules.lp import require_feasible
from editrules.rules.system import Field, LinearConstraint, MembershipConstraint
from editrules.tables.read import read_table
from tests.rules.helpers import build_batch, check_csv, parse_csv


def get_field_decimals(rules, csv, **settings):
    return {field.name: field.decimals for field in build_batch(rules, csv, **settings).system.fields}


def build_single_constraint(rule, csv="a,b,t\n1,2,3", **settings):
    (clause,) = build_batch(rule, csv, **settings).system.clauses
    (row,) = clause.any_of
    return row


def test_system_fields_follow_column_order():
    batch = build_batch('z >= 0; a <= 2.5; k in ["n", "s"]; soft: w > 0', "id,a,w,k,z,note\n1,1.25,3,s,,x\n2,2,3,e,7,y")
    assert batch.system.fields == (Field("a", 2), Field("k", 0, ("e", "n", "s")), Field("z", 0))
    assert batch.system.clauses[2].any_of == (MembershipConstraint(1, frozenset({1, 2})),)
    np.testing.assert_array_equal(batch.units, [[125, 2, np.nan], [200, 0, 7]])


@pytest.mark.parametrize(
    ("rule", "row"),
    [
        ("t == a + b", LinearConstraint((2, 0, 1), (1, -1, -1), 0, 0, 2)),
        ("t == a + b within 2", LinearConstraint((2, 0, 1), (1, -1, -1), -2, 2, 2)),
        ("abs(a + b - t) <= 2", LinearConstraint((0, 1, 2), (1, 1, -1), -2, 2, 2)),
        ("t - 2 <= a + b < t + 2", LinearConstraint((2, 0, 1), (1, -1, -1), -1, 2, 2)),
        ("99 <= a + b + t <= 101", LinearConstraint((0, 1, 2), (-1, -1, -1), -101, -99, None)),
        ("t == 0.4 * a + 0.6 * b", LinearConstraint((2, 0, 1), (5, -2, -3), -2, 2, 2)),
        ("4 * a + 6 * b < 12", LinearConstraint((0, 1), (2, 3), None, 5, None)),
    ],
)
def test_balance_is_one_constraint(rule, row):
    assert build_single_constraint(rule) == row


def test_decimals_shared_by_balances_only():
    found = get_field_decimals("t == a + b; u == t + c; d <= 2 * a", "a,b,c,d,t,u\n1,2.25,1,1.5,3,4")
    assert found == {"a": 2, "b": 2, "c": 2, "d": 1, "t": 2, "u": 2}


def test_declared_decimals_are_kept():
    found = get_field_decimals("t == a + n; is_whole(n); c > 0", "a,n,t,c\n1.5,2,3.5,1", decimals={"c": 3})
    assert found == {"a": 1, "n": 0, "t": 1, "c": 3}


@pytest.mark.parametrize("cell", ["", "1"])
@pytest.mark.parametrize("rules", ["0 < x < 1", "x > 0; x < 1", "x == 0.125", "x > 0; 1000 * x < y; y <= 1"])
def test_grid_refined_until_feasible(rules, cell):
    require_feasible(build_batch(rules, f"x,y\n{cell},1").system)


def test_grid_unchanged_by_conflict():
    assert get_field_decimals("x > 1; x < 0", "x\n1") == {"x": 0}
    with pytest.raises(InputError, match="infeasible"):
        require_feasible(build_batch("0 < x < 1; is_whole(x)", "x\n1").system)


def test_non_integer_value_in_integer_field():
    batch = build_batch("n %% 1 == 0; n <= 2.7", "n\n2.5\n2\n2.9")
    assert batch.check_hard_rules().tolist() == [[FAIL, PASS], [PASS, PASS], [FAIL, FAIL]]
    assert batch.is_non_integer[:, 0].tolist() == np.isnan(batch.units[:, 0]).tolist() == [True, False, True]


@pytest.mark.parametrize("digits", [".15g", ".17g"])
def test_unrounded_floats_pass_their_sums(digits):
    rng = random.Random(1)
    parts = [(rng.lognormvariate(8, 2), rng.lognormvariate(3, 2)) for _ in range(300)]
    lines = [f"{a:{digits}},{b:{digits}},{a + b:{digits}}" for a, b in parts]
    batch = build_batch("t == a + b", "\n".join(["a,b,t", *lines, "1,2,3.001"]))
    assert batch.check_hard_rules()[:, 0].tolist() == [PASS] * 300 + [FAIL]
    assert batch.units.max() < 2**48


def test_float_noise_does_not_refine_grid():
    batch = build_batch("t == a + b", "a,b,t\n0.1,0.2,0.30000000000000004\n1000000.25,1,1000001.25")
    assert batch.system.fields[2].decimals == 2
    assert batch.system.clauses[0].any_of[0][2:4] == (0, 0)
    assert (batch.check_hard_rules() == PASS).all()


def test_repeating_decimal_passes_balance():
    assert check_csv("t == a + b", "a,b,t\n0.3333333333333333,1,1.3333333333333333\n9000000,1,9000001\n5,5,11") == [
        "PPF"
    ]


def test_sums_are_exact_at_any_size():
    rng = random.Random(2)
    cents = [[rng.randrange(10**size) for _ in "ab"] for size in range(2, 29) for _ in range(4)]
    gaps = [rng.choice([-1, 0, 1]) for _ in cents]
    records = ([a, b, abs(a + b + gap)] for (a, b), gap in zip(cents, gaps, strict=True))
    csv = "\n".join(["a,b,t", *(",".join(f"{n // 100}.{n % 100:02}" for n in record) for record in records)])
    batch = build_batch("t == a + b; 0.999 * t <= 0.999 * (a + b)", csv)
    expected = [[FAIL if gap else PASS, FAIL if gap > 0 else PASS] for gap in gaps]
    assert batch.check_hard_rules().tolist() == expected
    rows = np.arange(len(gaps))[::-3]
    assert batch.check_hard_rules(batch.units[rows], rows).tolist() == expected[::-3]


def test_large_cell_is_exact_while_unchanged():
    batch = build_batch("t == a + b", f"a,b,t\n{2**60 + 1},,{2**60 + 3}")
    completions = np.array([[2**60, 2, 2**60], [2**60, 0, 2**60], [2**61, 0, 2**61]], float)
    assert batch.check_hard_rules(completions, np.zeros(3, int))[:, 0].tolist() == [PASS, FAIL, PASS]


def test_results_independent_of_chunking():
    values = np.arange(40_000) % 7
    batch = build_batch("x <= 3; soft: x <= mean(x) + 1", "x\n" + "\n".join(map(str, values)))
    np.testing.assert_array_equal(batch.check_hard_rules()[:, 0] == PASS, values <= 3)
    np.testing.assert_array_equal(
        batch.check_soft_rules()[:, 0] == PASS, values <= float(Fraction(values.sum(), 40_000)) + 1
    )


def test_soft_rules_use_read_only_columns():
    batch = build_batch("a >= 0; soft big: a * w <= 10", "a,w\n-20,-1\n2,\n3,3")
    assert batch.soft_names == ("big",)
    assert batch.check_soft_rules()[:, 0].tolist() == [FAIL, UNDECIDED, PASS]
    assert batch.check_soft_rules(np.array([[0.0], [1], [4]]))[:, 0].tolist() == [PASS, UNDECIDED, FAIL]


def test_absent_column_error_suggests_name():
    with pytest.raises(InputError, match=r"rule 'rule_2'.*no column 'wage'.*Did you mean 'wages'"):
        build_batch("staff >= 0; wage >= 0", "staff,wages\n1,2")
    with pytest.raises(InputError, match="no column 'gone'"):
        build_batch("soft: staff + gone - gone >= 0", "staff\n1")


def test_names_may_differ_in_letter_case():
    assert check_csv("STAFF + staff <= 4; Staff == staff", "Staff\n2\n3") == ["PF", "PP"]


def test_text_in_numeric_column_error_hides_value():
    with pytest.raises(InputError, match="column 'x'") as raised:
        build_batch("x == 0", "x\n1\nsecret")
    assert "secret" not in str(raised.value)


def test_id_is_read_only():
    assert build_batch("!is.na(id); x > 0", "id,x\na,1").system.fields == (Field("x"),)
    with pytest.raises(InputError, match="constrains the id"):
        build_batch("id > 0", "id,x\n1,1")


def test_extra_column_types_are_inferred():
    batch = bind_rules(read_table(parse_csv("a,k,b\n1.5,x,1\n,y,2")), load_rules(None), extra_columns=["k", "a"])
    assert batch.system.fields == (Field("a", 1), Field("k", 0, ("x", "y")))
    assert batch.check_hard_rules().shape == (2, 0)


def test_balance_with_coefficients_beyond_int64_is_edited():
    rows = [f"{index},{3 * index},{4 * index}" for index in range(1, 40)]
    frame = parse_csv("\n".join(["a,b,t", *rows, "5,,20"]))
    result = editrules.edit(frame, "t == a + b within 1", decimals={"a": 0, "b": 0, "t": 30}, effort=0.1, threads=1)
    assert result.edited["b"].head(39).to_list() == list(range(3, 120, 3))
    assert abs(result.edited["b"][39] - 15) <= 1
