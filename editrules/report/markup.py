"""HTML elements. Every string that is not `Markup` is escaped, so user-supplied text cannot become markup."""

from collections.abc import Iterable, Sequence

from markupsafe import Markup, escape

type Content = str | Iterable[Content]
_BAR_WIDTH = 72  # pixels


def join_content(content: Content) -> Markup:
    """Return the nested `content`, escaped and concatenated."""
    return escape(content) if isinstance(content, str) else Markup("".join(map(join_content, content)))


def render_element(name: str, /, *content: Content, **attributes: object) -> Markup:
    """Return the element `name` around `content`. In `attributes`, `class_` gives class and `aria_label` aria-label."""
    attribute_text = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(value)}"' for key, value in attributes.items()
    )
    return Markup(f"<{name}{attribute_text}>{join_content(content)}</{name}>")


def render_note(*content: Content) -> Markup:
    """Return `content` as an explanatory paragraph."""
    return render_element("p", *content, class_="note")


def render_table(
    caption: str, headers: Sequence[str], rows: Iterable[Sequence[Content]], text_column_count: int = 1
) -> Markup:
    """Return a table whose first `text_column_count` columns are text, the rest numeric. Column 0 heads each row."""
    class_attributes = [""] * text_column_count + [' class="n"'] * (len(headers) - text_column_count)
    head = "".join(
        f'<th scope="col"{class_attribute}>{escape(header)}</th>'
        for class_attribute, header in zip(class_attributes, headers, strict=True)
    )
    body = "".join(
        f'<tr><th scope="row">{join_content(name)}</th>'
        + "".join(
            f"<td{class_attribute}>{join_content(cell)}</td>"
            for class_attribute, cell in zip(class_attributes[1:], cells, strict=True)
        )
        + "</tr>\n"
        for name, *cells in rows
    )
    element = render_element(
        "table", render_element("caption", caption), Markup(f"<thead><tr>{head}</tr></thead><tbody>\n{body}</tbody>")
    )
    return render_element("div", element, class_="wide", role="region", aria_label=caption, tabindex=0)


def render_bar(text: str, fraction: float) -> Markup:
    """Return `text`, followed by a bar that has `fraction` of the full width."""
    width = max(_BAR_WIDTH * fraction, 1) if fraction > 0 else 0
    rectangle = f'<rect width="{width:.0f}" height="9"/>'
    bar = f'<svg class="bar" width="{_BAR_WIDTH}" height="9" aria-hidden="true">{rectangle}</svg>'
    return escape(text) + Markup(bar)


def render_definitions(pairs: Iterable[tuple[str, Content]], css_class: str) -> Markup:
    """Return a definition list of the class `css_class`, from `pairs` of a term and its definition."""
    return render_element(
        "dl",
        (render_element("div", render_element("dt", name), render_element("dd", value)) for name, value in pairs),
        class_=css_class,
    )
