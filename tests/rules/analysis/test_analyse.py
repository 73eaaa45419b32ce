import random

import pytest

import editrules
from editrules.errors import InputError
from editrules.rules.analysis import analyse
from tests.rules.helpers import CODES, DOMAIN, NUMBERS, check_csv, draw_rule, enumerate_records, parse_csv

RECORDS = list(enumerate_records())


def compute_bounds(rules):
    return {f.name: (f.lower, f.lower_strict, f.upper, f.upper_strict) for f in editrules.check(rules).fields}


def assert_example_passes(rules, report):
    csv = "\n".join(",".join(row) for row in (report.example, report.example.values()))
    assert set(check_csv(rules, csv)) == {"P"}


@pytest.mark.parametrize("seed", range(60))
def test_findings_equal_brute_force(seed):
    rng = random.Random(seed)
    rules = {f"r{n}": draw_rule(rng, depth=1) for n in range(4)}
    texts = [*DOMAIN, *(f"{name}: {rule.text}" for name, rule in rules.items())]
    report = editrules.check(texts)

    def select_passing(names):
        return [record for record in RECORDS if all(rules[name].holds(record) for name in names if name in rules)]

    feasible_records = select_passing(rules)
    assert report.complete
    assert report.feasible == bool(feasible_records)
    if not feasible_records:
        assert not select_passing(report.conflict)
        named = [text for text, rule in zip(texts, report.rules, strict=True) if rule.name in report.conflict]
        assert all(editrules.check([*named[:n], *named[n + 1 :], "TRUE"]).feasible for n in range(len(named)))
        return
    assert_example_passes(texts, report)
    fields = {field.name: field for field in report.fields}
    values = {name: {record[name] for record in feasible_records} for name in fields}
    for name in NUMBERS:
        assert (fields[name].lower, fields[name].upper) == (min(values[name]), max(values[name]))
    assert set(fields["k"].codes) == values["k"]
    assert {found.code for found in report.impossible_codes} <= set(CODES) - values["k"]
    assert {found.field for found in report.fixed} == {name for name in fields if len(values[name]) == 1}
    never_firing = {
        name for name, rule in rules.items() if rule.premise and not any(map(rule.premise, feasible_records))
    }
    assert {found.rule for found in report.never_fire} == never_firing
    kept = rules.keys() - {found.rule for found in report.redundant}
    assert select_passing(kept) == feasible_records
    assert all(select_passing(kept - {name}) != feasible_records for name in kept)
    for found in report.redundant:
        assert found.rule not in rules or all(map(rules[found.rule].holds, select_passing(found.implied_by)))


def test_bounds_strictness_and_large_values():
    assert compute_bounds("x > 0; y >= 1000 * x; y < 5; 3 * z <= 1; if (k > 0) k <= 7e15 else k >= -2.5") == {
        "x": (0, True, 0.005, True),
        "y": (0, True, 5, True),
        "z": (None, False, 0.3333334, False),
        "k": (-2.5, False, 7e15, False),
    }


def test_bound_attained_on_one_branch():
    assert compute_bounds("x < 5 | (x == 5 & y == 1); y >= 0")["x"] == (None, False, 5, False)


def test_conflict_from_strictness_or_integrality():
    assert editrules.check("a: x > y; b: y >= x; c: x > 0").conflict == ["a", "b"]
    assert editrules.check("a: 0 < n < 1; b: is_whole(n); c: n > -4").conflict == ["a", "b"]
    assert editrules.check("a: 3 * x == 1; b: x > 0").conflict == ["a"]


def test_only_second_duplicate_is_redundant():
    report = editrules.check("a: x <= 2 * y; b: 2 * y - x >= 0; c: x == x; soft d: x <= 2 * y + 1")
    assert [(found.rule, found.implied_by) for found in report.redundant] == [("b", ["a"]), ("c", []), ("d", ["a"])]


def test_hidden_equalities_and_forced_values():
    report = editrules.check("p: a + b <= t; q: t <= u; r: u <= a + b; s: v + w == 0; v >= 0; w >= 0; a <= b")
    assert [found.equality for found in report.hidden_equalities] == ["a + b == t", "t == u", "u == a + b"]
    assert report.hidden_equalities[0].because == ["p", "q", "r"]
    assert [(found.field, found.value) for found in report.fixed] == [("v", 0), ("w", 0)]


def test_code_excluded_by_two_rules():
    rules = 'size in ["s", "l"]; few: if (size == "s") staff < 5; many: if (size == "s") staff > 9'
    assert [(c.code, c.because) for c in editrules.check(rules).impossible_codes] == [("s", ["few", "many"])]


def test_mistyped_code_reported():
    report = editrules.check('list: size in ["s", "l"]; typo: if (size == "S") staff < 5')
    assert [(found.code, found.because) for found in report.impossible_codes] == [("S", ["list"])]
    assert [found.rule for found in report.never_fire] == ["typo"]


def test_totals_need_not_form_a_tree():
    report = editrules.check("t == a + b; u == c + d; t == u; t == c + d; g == t + e")
    assert len(report.totals) == 4
    assert {"t", "u", "g"} <= {total.field for total in report.totals}
    assert len(report.components) == 4


def test_ratio_chain_analysis_completes():
    rng, names = random.Random(6), [f"x{n}" for n in range(40)]
    size = {name: rng.randint(10, 10_000) for name in names}
    pairs = [rng.sample(names, 2) for _ in range(70)]
    rules = [f"{a} <= {size[a] / size[b] * rng.uniform(1.2, 5) + 0.01:.2f} * {b}" for a, b in pairs]
    rules += [f"{name} >= 0" for name in names] + [f"x{n} <= 1e12" for n in range(5)] + ["x7 > 0"]
    report = editrules.check(rules)
    assert report.complete
    assert_example_passes(rules, report)


def test_data_findings():
    data = parse_csv("id,a,b,t,k\nu,9,,5,0\nv,1,2,3,0\nw,1,,3,0\nx,1,2,4,0\ny,1,,2,9")
    report = editrules.check("sum: t == a + b; floor: b >= 0; soft: a < 5", data)
    assert [(rule.passed, rule.failed, rule.undecided) for rule in report.rules] == [(1, 1, 3), (2, 0, 3), (4, 1, 0)]
    assert (report.data.passed, report.data.failed, report.data.undecided) == (1, 1, 3)
    assert [(record.id, record.because) for record in report.data.incompletable_records] == [("u", ["sum", "floor"])]
    suspects = editrules.check("odd: if (a == 1) k > 0; fine: t > 0", data).data.suspect_rules
    assert [(suspect.rule, suspect.failed, suspect.applied) for suspect in suspects] == [("odd", 3, 4)]


def test_rule_errors_are_reported():
    report = editrules.check("x >= 0\ny = 3")
    assert (report.feasible, report.usable, report.errors[0].line, report.errors[0].column) == (None, False, 2, 3)
    assert editrules.check("cost > 0", parse_csv("costs\n1")).errors[0].fix == "Did you mean 'costs'?"


def test_report_contains_no_cell_value():
    report = editrules.check('k in ["a"]; x < 5', parse_csv("k,x\nsecret,987654"))
    assert all(cell not in report.model_dump_json() + str(report) for cell in ("secret", "987654"))


def test_keyword_options():
    assert editrules.check("t == a + b; t > a + b", tolerance=1).feasible
    with pytest.raises(InputError, match="tolerance"):
        editrules.check("x > 0", tolerance=-1)


def test_timeout_is_reported(monkeypatch):
    monkeypatch.setattr(analyse, "MAX_ANALYSIS_SECONDS", -1)
    report = editrules.check("x > y")
    assert (report.feasible, report.complete) == (None, False)
    assert "limit" in report.notes[0]
