"""Invariants of every result, over random rule sets and batches."""

from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest

import editrules
from editrules.rules.batch import bind_rules
from editrules.rules.check import FAIL, PASS
from editrules.rules.lp import Repairer
from editrules.sampler.passing_records import MIN_CORRECTION_PROBABILITY
from editrules.tables.read import read_table
from tests.api.short_edit import run_short_edit


def generate_random_case(seed):
    """Return a table with errors and missing values, and rules that its true records pass."""
    rng = np.random.default_rng(seed)
    record_count, part_count = rng.integers(5, 60), rng.integers(2, 7)
    size = rng.normal(rng.uniform(1, 12), 1, (record_count, 1)) + rng.normal(0, 0.5, (record_count, part_count))
    signs = rng.choice([-1, 0, 1], (record_count, part_count), p=[0.3, 0.2, 0.5]) ** rng.choice([0, 1, 2], part_count)
    columns = {f"x{index}": column for index, column in enumerate((signs * np.exp(size)).round().T)}
    scale = rng.choice([1, 100])
    rules = [f"{name} >= 0" for name, column in columns.items() if column.min() >= 0]
    for total in range(rng.integers(0, 4)):
        terms = {name: rng.choice([1, 1, 1, -1, 2]) for name in rng.choice(list(columns), rng.integers(2, 4))}
        if rng.random() < 0.2:
            terms = dict.fromkeys(terms, 0.4)
        columns[f"t{total}"] = np.floor(sum(factor * columns[name] for name, factor in terms.items()) + 0.5)
        form = " + ".join(f"{factor} * {name}" for name, factor in terms.items())
        rules.append(f"abs({form} - t{total}) <= 2" if rng.random() < 0.25 else f"t{total} == {form}")
    for _ in range(3):
        left, right = rng.choice(list(columns), 2, replace=False)
        rules.append(f"{left} - {right} < {Fraction(int((columns[left] - columns[right]).max()) + 1, scale)}")
        limit, positive = columns[right][columns[left] > 0], columns[left] > 0
        if positive.any():
            rules.append(f"if ({left} > 0) {right} >= {Fraction(int(limit.min()), scale)}")
    values = np.column_stack(list(columns.values()))
    is_error = rng.random(values.shape) < 0.08
    values = np.where(is_error, (values * rng.choice([-1, 0, 0.1, 3, 1000], values.shape)).round() + 1, values)
    values[rng.random(values.shape) < 0.1] = np.nan
    table = pl.DataFrame(dict(zip(columns, values.T / scale, strict=True))).fill_nan(None)
    kind = np.where(np.array(list(columns.values()))[0] > 0, "in", rng.choice(["in", "out", "Out"], record_count))
    rules += ['kind in ["in", "out"]', 'if (x0 > 0) kind == "in"']
    return table.with_columns(kind=kind, note=pl.lit("=keep  007")), "\n".join(rules)


def check_frame(frame, rules, fields):
    decimals = {entry["name"]: entry["decimals"] for entry in fields if "decimals" in entry}
    options = editrules.Options(decimals=decimals, id="row")
    return bind_rules(
        read_table(frame.with_row_index("row"), options), editrules.load_rules(rules), options
    ).check_hard_rules()


@pytest.mark.parametrize("passing", ["keep", "auto"])
@pytest.mark.parametrize("seed", range(30))
def test_invariants_on_random_batches(seed, passing):
    table, rules = generate_random_case(seed)

    result = run_short_edit(table, rules, seed=seed, passing=passing)

    fields = result.summary["fields"]
    names = [entry["name"] for entry in fields]
    assert result.unresolved == 0
    for frame in result.edited, result.imputations:
        assert frame.select(names).null_count().sum_horizontal().item() == 0
        assert (check_frame(frame, rules, fields) == PASS).all()
    assert result.edited["note"].equals(table["note"])
    batch = bind_rules(read_table(table), editrules.load_rules(rules))
    repairer = Repairer(batch.system)
    completable = pl.Series([repairer.repair_record(row, np.full(len(row), np.inf)) is not None for row in batch.units])
    for name in names:
        if passing == "keep":
            for frame in result.edited, *result.imputations.partition_by("imputation"):
                assert (frame[name] == table[name]).filter(completable).all()
        is_corrected = (result.edited[name] != table[name]) & completable
        assert (result.error_probabilities[name].filter(is_corrected) >= MIN_CORRECTION_PROBABILITY).all()
    probabilities = result.error_probabilities.select(names)
    assert np.array_equal(np.isnan(probabilities.to_numpy()), np.isnan(batch.units))
    assert np.nanmin(probabilities.to_numpy()) >= 0
    assert np.nanmax(probabilities.to_numpy()) <= 1
    differing = sum(result.edited[name].ne_missing(table[name]).sum() for name in names)
    assert len(result.changes) == differing
    assert ((batch.check_hard_rules() == FAIL).any(1) <= (result.edited["edit_status"] == "edited").to_numpy()).all()


def test_output_depends_on_seed_not_thread_count(tmp_path):
    _, table, rules = editrules.example_survey(500, 3)

    def write_files(name, **options):
        result = run_short_edit(table, rules, **options)
        del result.summary["timings"]
        result.write(tmp_path / name)
        return {path.name: path.read_bytes() for path in (tmp_path / name).iterdir()}

    single_threaded = write_files("one", threads=1)
    assert single_threaded == write_files("five", threads=5)
    assert single_threaded["imputations.csv"] != write_files("other", seed=2)["imputations.csv"]


def test_determined_values_deduced_exactly():
    rules = "inner: s == a + b\nouter: t == s + c\na >= 0\nb >= 0"
    table = [
        {"a": "0.1", "b": None, "s": None, "c": "700000000000.31", "t": "700000000001.01"},
        {"a": None, "b": None, "s": "0", "c": "5", "t": None},
        {"a": "3", "b": "4", "s": "7", "c": "1", "t": "8"},
    ]

    result = run_short_edit(table, rules)

    for frame in result.edited, *result.imputations.partition_by("imputation"):
        assert frame.select("a", "b", "s", "t").rows()[:2] == [(0.1, 0.6, 0.7, 700000000001.01), (0, 0, 0, 5)]
    assert result.changes["reason"][:2].to_list() == ["deduced from rule inner", "deduced from rule outer"]


def test_two_way_table_imputations_vary():
    rules = "r1 == a + b\nr2 == c + d\nk1 == a + c\nk2 == b + d\n" + "\n".join(f"{name} >= 0" for name in "abcd")
    cells = np.random.default_rng(0).integers(20, 80, (40, 4))
    table = pd.DataFrame(cells, columns=list("abcd"), dtype=float).eval(
        "r1 = a + b\nr2 = c + d\nk1 = a + c\nk2 = b + d"
    )
    table.loc[0, list("abcd")] = np.nan

    draws = run_short_edit(table, rules, imputations=20, effort=1).imputations.query("id == 1")

    assert draws.groupby(draws["imputation"] % 4)["a"].nunique().min() > 1
    assert (draws.eval("a + b") == table.loc[0, "r1"]).all()
    assert (draws.eval("a + c") == table.loc[0, "k1"]).all()
