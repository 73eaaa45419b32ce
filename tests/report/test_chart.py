import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from editrules.report import chart, rule_boundaries
from editrules.report.axis import fit_axis
from editrules.rules.batch import bind_rules
from editrules.rules.load import load_rules
from editrules.tables.read import read_table

cell_values = st.builds(lambda units, power: units * 10.0**power, st.integers(-(10**9), 10**9), st.integers(-9, 20))


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(cell_values, max_size=8))
def test_axis_contains_values_with_distinct_ticks(values):
    axis = fit_axis(np.array(values))
    positions = axis.normalize_values(np.array(values))
    ticks = axis.compute_ticks(5)
    assert ((positions > 0) & (positions < 1)).all()
    assert 1 <= len(ticks) <= 7 and len({label for _, label in ticks}) == len(ticks)
    assert all(-1e-6 <= position <= 1 + 1e-6 for position, _ in ticks)


def test_marker_thinning_keeps_outlier():
    x, y = np.random.default_rng(0).random((2, 200_000)) * 0.8
    x[-1] = y[-1] = 1
    figure = chart.Chart(fit_axis(x, linear=True), fit_axis(y, linear=True))
    figure.draw_markers(x, y, chart.EDITED)
    svg = figure.build_plot("", "", "", "").svg
    x_pixels = sorted(map(int, re.findall(r"M(\d+) \d+h0", svg)))
    assert len(svg) < 12_000 and x_pixels[-1] - x_pixels[-2] > 30


@pytest.mark.parametrize(
    ("rules", "y", "x", "expected_lines"),
    [
        ("2 <= b / a <= 5", "b", "a", {(2, 0), (5, 0)}),
        ("a <= 2 * b; b <= 3 * a + 1.5", "b", "a", {(0.5, 0), (3, 1.5)}),
        ("c == b - a", "c", "b \u2212 a", {(1, 0)}),
        ("a + 2 * b <= c", "c", "a + 2 \u00d7 b", {(1, 0)}),
        ("if (a > 0) b / a <= 4; if (c > 0) b <= a", "b", "a", {(4, 0)}),
        ("a + c <= 10", "c", "a", {(-1, 10)}),
    ],
)
def test_rule_boundaries_use_field_units(rules, y, x, expected_lines):
    system = bind_rules(read_table([{"a": 1, "b": 2.25, "c": 3}]), load_rules(rules + "; a >= 1")).system
    (comparison,) = rule_boundaries.collect_comparisons(system)
    assert [rule_boundaries.format_linear_form(system, form, 40) for form in (comparison.y, comparison.x)] == [y, x]
    assert {tuple(np.round(line, 9)) for line in comparison.lines} == expected_lines
    assert rule_boundaries.collect_field_bounds(system) == {0: [1]}
