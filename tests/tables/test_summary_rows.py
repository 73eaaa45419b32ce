import numpy as np
import polars as pl
import pytest

from editrules.errors import InputError
from editrules.tables.read import read_table

VALUES = np.random.default_rng(1).lognormal(7, 1, (30, 3)).round().astype(int)
IDS = {
    "codes": [f"B{index}" for index in range(30)],
    "names": [f"{first}{second} Ltd" for first in "ABCDEF" for second in "aeiou"],
}


def format_row(label, values, sector=""):
    return ",".join([label, sector, *map(str, values)])


def format_records(id_type="codes"):
    return [format_row(label, values, "retail") for label, values in zip(IDS[id_type], VALUES, strict=True)]


def join_rows(rows):
    return "\n".join(["id,sector,x,y,z", *rows])


@pytest.mark.parametrize("id_type", IDS)
@pytest.mark.parametrize("label", ["Итого", "", "9999"])
@pytest.mark.parametrize("index", [0, 12, 30])
def test_total_is_removed_in_any_position(read_text, id_type, label, index):
    rows = format_records(id_type)
    rows.insert(index, format_row(label, VALUES.sum(0)))
    table = read_text(join_rows(rows))
    assert table.ids.to_list() == IDS[id_type]
    assert table.warnings == (f"Row {index + 2} was left out, for holding totals or other statistics of the records.",)
    assert table.format_location(29, "x") == f"row {31 + (index < 30)}, column 'x'"


@pytest.mark.parametrize("id_type", IDS)
def test_statistics_beside_total_are_removed(read_text, id_type):
    footer = [format_row("Moyenne", VALUES.mean(0).round()), format_row("Somme", VALUES.sum(0))]
    rows = [*format_records(id_type), *footer, format_row("Max", VALUES.max(0))]
    assert len(read_text(join_rows(rows))) == 30


def test_mean_without_total_is_removed(read_text):
    assert len(read_text(join_rows([*format_records(), format_row("Keskiarvo", VALUES.mean(0).round(1))]))) == 30


def test_total_of_formatted_numbers_is_removed(read_text):
    rows = zip([*IDS["names"], "Alle"], [*VALUES, VALUES.sum(0)], strict=True)
    text = "".join(f"{label};{x:,} €;{y:,} €;{z:,} €\n".replace(",", ".") for label, (x, y, z) in rows)
    assert len(read_text("id;x;y;z\n" + text)) == 30


@pytest.mark.parametrize("id_type", IDS)
@pytest.mark.parametrize("is_above", [False, True])
def test_subtotals_are_rejected(read_text, id_type, is_above):
    rows = format_records(id_type)
    for start in 20, 10, 0:
        rows.insert(start + 10 * (not is_above), format_row(f"G{start}", VALUES[start : start + 10].sum(0)))
    with pytest.raises(InputError, match=f"Row {2 if is_above else 12} is a subtotal"):
        read_text(join_rows(rows))


def test_weighted_total_is_rejected(read_text):
    with pytest.raises(InputError, match="Row 32 looks like a row of totals"):
        read_text(join_rows([*format_records(), format_row("Hochgerechnet", 7 * VALUES.sum(0))]))


def test_record_after_total_is_not_dropped(read_text):
    with pytest.raises(InputError, match="Row 33 lies outside"):
        read_text(join_rows([*format_records(), format_row("Alle", VALUES.sum(0)), "B30,retail,17,90000,3"]))


def test_total_in_data_frame_is_rejected():
    with pytest.raises(InputError, match="Row 31 holds totals"):
        read_table(pl.DataFrame(np.vstack([VALUES, VALUES.sum(0)])))


@pytest.mark.parametrize(
    "values", [VALUES[-3:].sum(0), (1.02 * VALUES.sum(0)).round(), VALUES[-1]], ids=["parent", "dominant", "duplicate"]
)
def test_large_record_is_kept(read_text, values):
    assert len(read_text(join_rows([*format_records(), format_row("B30", values, "retail")]))) == 31


def test_random_tables_keep_all_records():
    rng = np.random.default_rng(1)
    for _ in range(60):
        values = rng.lognormal(
            rng.uniform(0, 8), rng.uniform(0.3, 3), (rng.integers(3, 60), rng.integers(2, 6))
        ).round()
        assert len(read_table(pl.DataFrame(values, orient="row").sort("column_0"))) == len(values)
