"""Hard product rules in the checker, the solver and `check`."""

from itertools import product

import numpy as np
import pytest

import editrules
from editrules.errors import InputError
from editrules.rules.lp import Repairer, SearchLimitError
from editrules.rules.minimum_change import locate
from tests.rules.helpers import build_batch, check_csv

ROWS = "v,p,q\n7,2.35,3\n8,2.35,3\n9,2.35,3\n7,,3\n"


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("v == p * q", "PFFU"),
        ("q * p == v within 1", "PPFU"),
        ("abs(v - p * q) <= 2", "PPPU"),
        ("v == 120 * p * q / 100", "FPFU"),
    ],
)
def test_product_holds_within_its_tolerance(rule, expected):
    assert check_csv(rule, ROWS) == [expected]


def test_large_product_is_exact():
    a, b = 94_906_267, 94_906_265  # their product is odd and just above 2**53
    assert check_csv("v == p * q", f"v,p,q\n{a * b + 1},{a},{b}\n") == ["F"]


@pytest.mark.parametrize("rules", ["v == p * q\nw == v * r", "v == p * q\nv == q * r"])
def test_chained_products_refused(rules):
    with pytest.raises(InputError, match="cannot be chained"):
        build_batch(rules, "v,p,q,w,r\n1,1,1,1,1\n")


def test_repair_agrees_with_enumeration():
    system = build_batch("v == p * q\n2 <= p <= 5\n2 <= q <= 5", "v,p,q\n6,2,3\n").system
    repairer, feasible = Repairer(system), np.array([(p * q, p, q) for p, q in product(range(2, 6), repeat=2)])
    for reported in np.array(list(product([7, 12, np.nan], [3, np.nan], [4, 5, np.nan]))):
        has_completion = ((feasible == reported) | np.isnan(reported)).all(1).any()
        try:
            repaired = repairer.repair_record(reported, np.full(3, np.inf))
        except SearchLimitError:
            assert np.isnan(reported[1:]).all()  # undecided only if both factors are free
            continue
        assert (repaired is not None) == has_completion
        assert repaired is None or (repaired == feasible).all(1).any()


def test_minimum_change_alters_one_field_of_a_product():
    batch = build_batch("v == p * q\nq >= 1", "v,p,q\n60,2,3\n6,2,3\n7,,2\n")

    result = locate(batch.system, batch.units)

    assert result.solved.all() and result.flagged.sum(1).tolist() == [1, 0, 1]
    assert (result.completed[:, 0] == result.completed[:, 1] * result.completed[:, 2]).all()


def test_check_finds_example_proves_conflict_or_is_undecided():
    feasible = editrules.check("v == p * q\n2 <= p <= 5\n2 <= q <= 5\nv >= 20")
    infeasible = editrules.check("r: v == p * q\np: 2 <= p <= 5\nq: 2 <= q <= 5\nv: v >= 26")
    undecided = editrules.check("v == p * q\nv == 7\n2 <= p <= 5\n2 <= q <= 5", whole=["v", "p", "q"])

    assert float(feasible.example["v"]) == pytest.approx(
        float(feasible.example["p"]) * float(feasible.example["q"]), abs=0.5
    )
    assert [field.type for field in feasible.fields] == ["product", "amount", "amount"]
    assert infeasible.feasible is False and {"r", "v"} <= set(infeasible.conflict)
    assert undecided.feasible is None and "products" in undecided.notes[-1]
