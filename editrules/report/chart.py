"""Small SVG charts that need no style sheet. Markers differ in shape as well as in colour."""

import textwrap
from dataclasses import dataclass

import numpy as np
from markupsafe import Markup, escape

from editrules.array_types import FloatArray
from editrules.report.axis import Axis
from editrules.report.formatting import format_percent, truncate_text
from editrules.report.markup import Content, render_element

WIDTH, HEIGHT = 280, 210
_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 266, 8, 174
_MAX_SIDE_LABEL_LENGTH, _MAX_LINE_LENGTH, _MAX_X_NAME_LENGTH, _MAX_Y_NAME_LENGTH = 13, 38, 40, 30
_MAX_MARKER_COUNT = 700  # for each series, which bounds the size of the report
_BLACK, _GREY, _BLUE, _ORANGE = "#1f2933", "#aab3bc", "#1b5e9b", "#b4500f"

KEPT = f'stroke="{_GREY}" stroke-width="3" stroke-linecap="round"'
EDITED = f'stroke="{_BLUE}" stroke-width="4.2" stroke-linecap="round"'
REPORTED = f'stroke="{_ORANGE}" stroke-width="1"'
LIMIT = f'stroke="{_BLACK}" stroke-width="1" stroke-dasharray="5 3"'
GUIDE = 'stroke="#7b8794" stroke-width=".6"'
BARS = 'fill="#c9d0d7"'
OUTLINE = f'stroke="{_BLUE}" stroke-width="1.6"'
CHAINS = [
    f'stroke="{colour}" stroke-width="1.3" stroke-dasharray="{dashes}"'
    for colour, dashes in ((_BLUE, "none"), (_ORANGE, "6 2"), (_BLACK, "1.5 2"), ("#2e7d5b", "7 2 1.5 2"))
]
_MARKER_PATHS = {REPORTED: "m-2-2l4 4m0-4l-4 4", KEPT: "h0", EDITED: "h0", BARS: "m-7-4h14v8h-14z"}


@dataclass(frozen=True)
class Plot:
    """A rendered chart."""

    title: str
    caption: str  # a numeric summary, which is also the alternative text
    svg: Markup

    def _repr_html_(self) -> Markup:
        return render_element(
            "figure", render_element("figcaption", render_element("b", self.title), " ", self.caption), self.svg
        )

    def __repr__(self) -> str:
        return f"Plot({self.title!r}, {self.caption!r})"


def render_legend(*entries: tuple[str, str]) -> Markup:
    """Return a legend from `entries`, each a pair of a style and its label."""
    items = (
        (
            Markup(f'<svg width="24" height="10" fill="none" aria-hidden="true">{_render_legend_symbol(style)}</svg>'),
            label,
        )
        for style, label in entries
    )
    return render_element("ul", (render_element("li", key) for key in items), class_="legend")


def _render_legend_symbol(style: str) -> str:
    return _render_path(f"M12 5{_MARKER_PATHS[style]}" if style in _MARKER_PATHS else "M0 5h24", style)


def _render_path(commands: str, style: str) -> str:
    return f'<path d="{commands}" {style}/>'


def _render_label(x: float, y: float, anchor: str, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"{attributes}>{escape(text)}</text>'


def _build_plot(title: str, caption: str, drawing: str, labels: str, height: int = HEIGHT) -> Plot:
    body: Content = Markup(
        f'<rect width="{WIDTH}" height="{height}" fill="#fff"/>{drawing}'
        f'<g fill="#46525e" font-family="system-ui,sans-serif" font-size="10.5">{labels}</g>'
    )
    attributes = {
        "xmlns": "http://www.w3.org/2000/svg",
        "viewBox": f"0 0 {WIDTH} {height}",
        "width": WIDTH,
        "fill": "none",
    }
    return Plot(title, caption, render_element("svg", body, **attributes, role="img", aria_label=f"{title}. {caption}"))


class Chart:
    """A chart under construction, on the axes `x` and `y`. A `style` is a string of SVG attributes."""

    def __init__(self, x: Axis, y: Axis) -> None:
        self.x, self.y = x, y
        self._paths: list[str] = []

    def _convert_to_pixels(self, x: FloatArray, y: FloatArray) -> tuple[FloatArray, FloatArray]:
        return _LEFT + (_RIGHT - _LEFT) * self.x.normalize_values(x), _BOTTOM - (
            _BOTTOM - _TOP
        ) * self.y.normalize_values(y)

    def _format_points(self, x: FloatArray, y: FloatArray) -> list[str]:
        x_pixels, y_pixels = self._convert_to_pixels(x, y)
        return [
            f"{x_pixel:.1f} {y_pixel:.1f}"
            for x_pixel, y_pixel in zip(x_pixels.tolist(), y_pixels.tolist(), strict=True)
        ]

    def draw_markers(self, x: FloatArray, y: FloatArray, style: str) -> None:
        """Draw the points (`x`, `y`). Thinning keeps one marker per bin of a pixel grid, so no outlier is dropped."""
        x_pixels, y_pixels = (np.rint(pixels).astype(np.int64) for pixels in self._convert_to_pixels(x, y))
        for bin_width in (2, 3, 4, 6, 8):
            shown_indices = np.unique(x_pixels // bin_width * HEIGHT + y_pixels // bin_width, return_index=True)[1]
            if len(shown_indices) <= _MAX_MARKER_COUNT:
                break
        shape = _MARKER_PATHS[style]
        points = zip(x_pixels[shown_indices].tolist(), y_pixels[shown_indices].tolist(), strict=True)
        self._paths.append(
            _render_path("".join([f"M{x_pixel} {y_pixel}{shape}" for x_pixel, y_pixel in points]), style)
        )

    def draw_polyline(self, x: FloatArray, y: FloatArray, style: str) -> None:
        """Join the points (`x`, `y`) that are within the axes. These must be consecutive."""
        is_visible = (np.abs(self.x.normalize_values(x) - 0.5) <= 0.5001) & (
            np.abs(self.y.normalize_values(y) - 0.5) <= 0.5001
        )
        if is_visible.sum() > 1:
            self._paths.append(_render_path("M" + " ".join(self._format_points(x[is_visible], y[is_visible])), style))

    def draw_linear_function(self, slope: float, intercept: float, style: str) -> None:
        """Draw y = slope * x + intercept, which is curved on a logarithmic axis."""
        x = np.sort(np.append(self.x.build_grid(24), (self.y.build_grid(24) - intercept) / slope if slope else []))
        self.draw_polyline(x, slope * x + intercept, style)

    def draw_segments(self, x: FloatArray, y: FloatArray, to_x: FloatArray, to_y: FloatArray) -> None:
        """Draw a segment from each point (`x`, `y`) to (`to_x`, `to_y`)."""
        endpoints = zip(self._format_points(x, y), self._format_points(to_x, to_y), strict=True)
        self._paths.append(_render_path("".join(f"M{start} {end}" for start, end in endpoints), GUIDE))

    def draw_histogram(self, heights: FloatArray, style: str) -> None:
        """Draw bars with these `heights`, in bins of equal width that span the x axis."""
        edges, tops = self._convert_to_pixels(self.x.build_grid(len(heights) + 1)[1:], heights)
        commands = "".join(f"V{top:.1f}H{edge:.1f}" for top, edge in zip(tops.tolist(), edges.tolist(), strict=True))
        self._paths.append(_render_path(f"M{_LEFT} {_BOTTOM}{commands}V{_BOTTOM}", style))

    def build_plot(self, title: str, caption: str, x_name: str, y_name: str) -> Plot:
        """Return the finished plot, with grid lines, tick labels and the axis labels `x_name` and `y_name`."""
        x_ticks = [(_LEFT + (_RIGHT - _LEFT) * position, text) for position, text in self.x.compute_ticks(5)]
        y_ticks = [(_BOTTOM - (_BOTTOM - _TOP) * position, text) for position, text in self.y.compute_ticks(6)]
        if any(len(text) > 6 for _, text in x_ticks):
            x_ticks = x_ticks[::2]
        grid = [f"M{x:.0f} {_TOP}V{_BOTTOM}" for x, _ in x_ticks] + [f"M{_LEFT} {y:.0f}H{_RIGHT}" for y, _ in y_ticks]
        labels = [
            *(_render_label(x, _BOTTOM + 14, "middle", text) for x, text in x_ticks),
            *(_render_label(_LEFT - 4, y + 3.5, "end", text) for y, text in y_ticks),
            _render_label((_LEFT + _RIGHT) / 2, HEIGHT - 5, "middle", truncate_text(x_name, _MAX_X_NAME_LENGTH)),
            _render_label(
                -(_TOP + _BOTTOM) / 2,
                10,
                "middle",
                truncate_text(y_name, _MAX_Y_NAME_LENGTH),
                ' transform="rotate(-90)"',
            ),
        ]
        frame = _render_path("".join(grid), 'stroke="#eceff2"') + _render_path(
            f"M{_LEFT} {_TOP}V{_BOTTOM}H{_RIGHT}", GUIDE
        )
        for axis_name, name, max_length in ("Across", x_name, _MAX_X_NAME_LENGTH), ("Up", y_name, _MAX_Y_NAME_LENGTH):
            if len(name) > max_length and name != title:
                caption += f" {axis_name}: {truncate_text(name)}."
        return _build_plot(title, caption, frame + "".join(self._paths), "".join(labels))


def plot_paired_bars(title: str, caption: str, names: list[str], filled: FloatArray, outlined: FloatArray) -> Plot:
    """Return a chart with two horizontal bars for each of `names`, for the fractions `filled` and `outlined`."""
    has_long_names = max(map(len, names), default=0) > _MAX_SIDE_LABEL_LENGTH  # These wrap above their bars.
    left = 2 if has_long_names else 86
    scale = (WIDTH - left - 42) / max(filled.max(initial=0), outlined.max(initial=0), 1e-9)
    bars, labels, row_top = [], [], 0
    for row, name in enumerate(map(truncate_text, names)):
        if has_long_names:
            for line in textwrap.wrap(name, _MAX_LINE_LENGTH):
                row_top += 12
                labels.append(_render_label(left, row_top + 1, "start", line))
        else:
            labels.append(_render_label(left - 6, row_top + 18, "end", name))
        for fractions, style, top, height in (filled, BARS, row_top + 5, 8), (outlined, OUTLINE, row_top + 16, 7):
            if fractions.any():
                width, text = scale * fractions[row], format_percent(fractions[row])
                bars.append(_render_path(f"M{left} {top}h{width:.1f}v{height}H{left}z", style))
                labels.append(_render_label(left + width + 4, top + 7, "start", text, ' font-size="9"'))
        row_top += 24
    return _build_plot(title, caption, "".join(bars), "".join(labels), row_top + 8)
