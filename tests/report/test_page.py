import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest

import editrules

pytestmark = pytest.mark.filterwarnings("error")
RULES = "sum: total == a + b\nratio: a <= 9 * b\na >= 0\nb >= 0\nif (kind == 'small') a <= 150\n"


class ParsedPage(HTMLParser):
    """The elements of a report, its text, and its tables by caption and first cell."""

    def __init__(self, html):
        super().__init__()
        self.tags = set()
        self.attributes = set()
        self.text = ""
        self.tables = {}
        self._open_tags = []
        self.feed(html)
        assert not self._open_tags

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(attributes)
        self._open_tags += [tag] * (tag not in ("meta", "link"))
        if tag == "tr":
            self._row = []
        if tag in ("td", "th"):
            self._row.append("")

    def handle_endtag(self, tag):
        assert self._open_tags.pop() == tag
        if tag == "tr":
            self._table[self._row[0]] = self._row[1:]

    def handle_data(self, text):
        self.text += text * ("style" not in self._open_tags)
        if "caption" in self._open_tags:
            self._table = self.tables[text] = {}
        if {"td", "th"} & {*self._open_tags}:
            self._row[-1] += text


def parse_number(text):
    return float(re.sub("[,%\u00b1 ]", "", text).replace("\u2212", "-"))


def build_survey(record_count=120):
    rng = np.random.default_rng(3)
    a, b = rng.integers(60, 300, (2, record_count))
    total = (a + b) * np.where(np.arange(record_count) % 8 == 0, 10, 1)
    kind = np.where((a <= 150) | (np.arange(record_count) % 17 == 0), "small", "large")
    frame = pl.DataFrame({"a": a, "b": b, "total": total, "kind": kind, "w": rng.integers(0, 20, record_count)})
    missing_patterns = {"a": (10, 3), "total": (10, 3), "kind": (9, 4)}
    return frame.with_row_index("id").with_columns(
        pl.when(pl.col("id") % period != offset).then(name).alias(name)
        for name, (period, offset) in missing_patterns.items()
    )


def run_edit(data, rules=RULES, **options):
    return editrules.edit(data, rules, effort=0.1, **options)


@pytest.fixture(scope="module")
def result():
    return run_edit(build_survey(), weight="w")


def test_written_report_is_self_contained(result, tmp_path):
    result.write(tmp_path)
    page = ParsedPage((tmp_path / "report.html").read_text("utf-8"))
    assert not page.tags & {"script", "img", "iframe", "object"}
    assert all(value.startswith(("#", "data:")) for name, value in page.attributes if name in ("href", "src"))
    assert not re.search(r"url\(|@import", result.report)
    sections = [value for name, value in page.attributes if name == "id"]
    assert len(sections) == 14 and all(("href", f"#{name}") in page.attributes for name in sections)


def test_totals_match_estimate(result):
    tables = ParsedPage(result.report).tables
    for name in ("a", "total"):
        displayed = [parse_number(cell) for cell in tables["Totals of amounts"][name]]
        census, sample = (
            editrules.estimate(result, total=name, census=item).table.row(0, named=True) for item in (True, False)
        )
        margins = [item["upper"] - item["estimate"] for item in (census, sample)]
        assert displayed[:2] + displayed[3:6] == pytest.approx(
            [sample["raw"], sample["edited"], sample["estimate"], *margins], abs=0.5
        )
        assert margins[0] > 5
    small = tables["Records with each code"]["kind = small"]
    imputed = result.imputations.join(build_survey().select(pl.col("id").cast(pl.Int64), "w"), "id")
    assert parse_number(small[0]) == build_survey().filter(kind="small")["w"].sum()
    assert parse_number(small[3]) == pytest.approx(imputed.filter(kind="small")["w"].sum() / 5, abs=0.5)


def test_remaining_error_matches_review_scores():
    result = run_edit(build_survey().drop("kind"), RULES.partition("if")[0], weight="w")
    totals = ParsedPage(result.report).tables["Totals of amounts"]
    assert totals["Field"][-1] == "Error left"
    displayed = np.mean([parse_number(totals[name][-1].lstrip("<")) / 100 for name in ("a", "b", "total")])
    assert displayed > 0.005 and displayed == pytest.approx(result.review["score"].sum(), abs=1e-3)


def test_rates_match_result_tables(result):
    tables, data = ParsedPage(result.report).tables, build_survey()
    reported = data["total"].to_numpy()
    edited = result.edited["total"].to_numpy()
    weights = data["w"].to_numpy()
    is_missing = np.isnan(reported)
    probabilities = result.error_probabilities["total"].to_numpy()
    expected = [
        np.average(values[rows], weights=weighting[rows])
        for values, rows in ((probabilities, ~is_missing), (reported != edited, ~is_missing), (is_missing, slice(None)))
        for weighting in (np.ones(len(data)), weights)
    ] + [np.average(reported != edited, weights=weights * edited)]
    assert [parse_number(cell) / 100 for cell in tables["Rates for each field"]["total"]] == pytest.approx(
        expected, abs=6e-4
    )
    failing_count = len(data.filter(pl.col("total") != pl.col("a") + pl.col("b")))
    assert tables["Rules that some record failed"]["sum"][3] == str(failing_count)
    assert f"sum: {failing_count} records outside." in [plot.caption for plot in result.plots("total")]
    kinds = tables["The reason for each changed cell, as in changes.csv"]
    assert kinds["10 times too large"][0] == str(result.changes["reason"].str.starts_with("10 times too large").sum())
    assert list(tables["The head of the review list"])[1:] == result.review["id"].cast(str).head(10).to_list()


def test_user_text_is_escaped():
    markup = '"><script>x</script>{0}&amp;$'
    a, w, code = f"a{markup}", f"w{markup}", f"<b>\u202e\x07{markup}"
    data = build_survey().with_columns(id=markup + pl.col("id").cast(str), kind=pl.col("kind").replace("large", code))
    rules = f"total == `{a}` + b\n`{a}` >= 0\nb >= 0\nb <= 290\nkind != 'other'\n"
    result = run_edit(data.rename({"a": a, "w": w}), rules, weight=w, trusted="b")
    assert result.unresolved
    for html in result.report, result._repr_html_(), result.plots()._repr_html_():
        page = ParsedPage(html)
        assert "script" not in page.tags and markup in page.text
        assert "\u202e" not in html and "\x07" not in html
    for plot in result.plots():
        assert ElementTree.fromstring(plot.svg).get("aria-label") == f"{plot.title}. {plot.caption}"


def test_warnings_section_comes_first():
    data = build_survey().with_columns(
        pl.when(pl.col("id") == 5).then(pl.col(name) * 900).otherwise(name) for name in ("a", "b", "total")
    )
    result = run_edit(data.with_columns(kind=pl.lit("large")), RULES + "soft: b >= 70", trusted=["a", "b", "total"])
    page = ParsedPage(result.report)
    section_text = page.text.split("Needs attention")[2].split("The batch")[0]
    assert f"{result.unresolved} records unresolved" in section_text and "locked and trusted" in section_text
    assert "Records that could move a total" in section_text
    assert page.tables["The first of them in the review list"]["5"][1] == "kept"
    assert "for review by soft rules" in section_text


def test_convergence_warning_appears_once(monkeypatch):
    monkeypatch.setattr("editrules.results.summary.MAX_RHAT", 0.5)
    text = ParsedPage(run_edit(build_survey(40))._repr_html_()).text
    assert "Poor convergence" in text and text.count("have not converged") == 1


@pytest.mark.parametrize(
    ("data", "rules", "options", "expected_text", "forbidden_word"),
    [
        (build_survey(), None, {"impute": ["a", "kind"]}, "no reported value was checked", "Error rate"),
        (build_survey(), RULES, {"method": "minimum-change"}, "Fellegi and Holt", "Error rate"),
        (build_survey(), RULES, {"imputations": 1}, "needs at least two imputations", "95% interval"),
        (build_survey(), "kind in ['small', 'tiny']", {}, "large \u2192 ", "Totals of amounts"),
        (build_survey(9), None, {"model": "of the fixture"}, "learnt nothing from this one", "priors"),
        (build_survey(1), RULES, {"weight": "w"}, "lean on the priors", "nan"),
        (build_survey(3)[1:], RULES, {}, "no record failed", "Kinds of error"),
        (build_survey(40).with_columns(c=None), "c >= 0\na >= 0", {}, "not estimable", "nan"),
        (build_survey(40).with_columns(w=0), RULES, {"weight": "w"}, "With sampling", "nan"),
    ],
)
def test_report_text_matches_run_type(result, data, rules, options, expected_text, forbidden_word):
    options = options | {"model": result.model} if "model" in options else options
    report = run_edit(data, rules, **options).report
    text = ParsedPage(report).text
    assert expected_text in text and not re.search(rf"\b{forbidden_word}\b", text)
    assert not re.search(r"\b(nan|inf)\b", report)


@pytest.mark.filterwarnings("ignore::RuntimeWarning:editrules.model")
def test_extreme_value_gives_finite_report():
    data = build_survey(40).with_columns(pl.col("b").cast(str))
    data[5, "b"] = "9" * 150
    report = run_edit(data, weight="w").report
    assert ParsedPage(report).tables["Totals of amounts"]["b"][0].endswith(("e+150", "e+151"))
    assert not re.search(r"\b(nan|inf)\b", report)


def test_notebook_plots_match_report(result):
    assert all(plot.svg in result.report for plot in result.plots())
    assert {plot.title for plot in result.plots("KIND")} <= {"kind", "kind, errors", "kind, values"}
    assert [plot.title for plot in result.plots("b")][:2] == ["total == a + b", "a <= 9 * b"]
    with pytest.raises(editrules.InputError, match="'w' is not edited"):
        result.plots("w")


def test_report_size_is_bounded_for_widest_batch():
    rng = np.random.default_rng(0)
    names = [f"{number}{'&' * 300}" for number in range(500)]
    codes = pl.Series([f"{level}{'<' * 300}" for level in range(3)] + [None])
    data = pl.DataFrame({name: codes.gather(rng.integers(0, 4, 24)) for name in names})
    result = run_edit(data, None, categorical=names, chains=2)
    assert len(result.report.encode()) < 2_000_000
    assert (
        "Shown are the 48 of" in result.report and len(ParsedPage(result.report).tables["Rates for each field"]) == 501
    )
    omitted_field = next(name for name in names if data[name].null_count() == 2)
    assert result.plots(omitted_field)[0].svg not in result.report


def test_counts_match_changes_table():
    cells = pl.DataFrame({"id": ["1", "3"], "field": ["b", "a"], "mark": "decided", "value": ["99", "120"]})
    result = run_edit(build_survey(), cells=cells)
    reasons = result.changes.drop_nulls("reported")["reason"].str.replace("; .*", "")
    kinds = reasons.str.replace("^deduced.*", "deduced from a rule").str.replace(
        "^swapped.*", "swapped with another field"
    )
    table = ParsedPage(result.report).tables["The reason for each changed cell, as in changes.csv"]
    assert {kind.lower(): int(row[0]) for kind, row in table.items() if kind != "Kind"} == dict(
        kinds.value_counts().rows()
    )
    assert table["Decided in review"][0] == "1"
    for key, expected in ("changed", len(reasons)), ("filled", len(result.changes) - len(reasons)):
        assert result.summary["cells"][key] == sum(field[key] for field in result.summary["fields"]) == expected


def test_long_names_stay_distinct(tmp_path):
    codes = [f"{'manufacture of ' * 4}{product}{' and related' * 3}" for product in ("glass", "glue")]
    data = build_survey().with_columns(
        pl.col("kind").replace(["small", "large"], codes),
        id=pl.format("{}{}{}", pl.lit("x" * 200), "id", pl.lit("y" * 90)),
    )
    data.write_csv(tmp_path / "survey 2026.csv")
    result = run_edit(tmp_path / "survey 2026.csv", f"total == a + b\na >= 0\nb >= 0\nkind in {codes}")
    page = ParsedPage(result.report)
    assert len(page.tables["The head of the review list"]) == 11
    assert {f"kind = {code}" for code in codes} <= page.tables["Records with each code"].keys()
    assert all(product in result.plots("kind")[0].svg for product in ("glass", "glue"))
    assert "Editing report: survey 2026.csv" in page.text
