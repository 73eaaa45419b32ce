"""Formatting of numbers and of user-supplied text."""

import hashlib
import html
import math

MISSING_TEXT = "\u2013"
_MAX_NAME_LENGTH = 200  # Ids, column names and codes of up to this length are shown in full.
_MAX_BYTES_PER_CHARACTER = 1.5  # of HTML. Costlier text is cut sooner, which bounds the size of the report.
_MAGNITUDE_SUFFIXES = ((1e12, "tn"), (1e9, "bn"), (1e6, "M"), (1e3, "k"))


def truncate_text(text: object, max_length: int = _MAX_NAME_LENGTH) -> str:
    """Return `text` on one line of at most `max_length` characters, without control characters.

    The middle is elided, since long names often differ only at the end. From the default limit up, a hash takes its
    place, so that different texts never look the same. A caller with a lower limit must also show the full text.
    """
    result, needs_hash = str(text), max_length >= _MAX_NAME_LENGTH
    if needs_hash and result:
        sample = result[:max_length]
        bytes_per_character = len(html.escape(sample).encode(errors="replace")) / len(sample)
        max_length = min(max_length, int(max_length * _MAX_BYTES_PER_CHARACTER / bytes_per_character))
    if len(result) > max_length:
        digest = hashlib.sha256(result.encode(errors="replace")).hexdigest()[:8]
        marker = f"…{digest}…" if needs_hash else "…"
        result = result[: max_length - max_length // 4 - len(marker)] + marker + result[-(max_length // 4) :]
    if result.isprintable():
        return result
    return "".join(
        character if character.isprintable() else " " if character.isspace() else "\ufffd" for character in result
    )


def format_percent(fraction: float, signed: bool = False) -> str:
    """Return `fraction` as a percentage. With `signed`, a positive one has a plus sign."""
    if not math.isfinite(fraction):
        return MISSING_TEXT
    percentage = 100 * abs(fraction)
    if percentage < 0.05:
        return "<0.1%" if percentage > 1e-10 else "0%"
    text = (
        f"{percentage:.1f}" if percentage < 100 else f"{percentage:,.0f}" if percentage < 1e7 else f"{percentage:.1e}"
    )
    return ("\u2212" if fraction < 0 else "+" * signed) + text + "%"


def format_number(value: float, decimals: int = 0) -> str:
    """Return `value` rounded to `decimals`, with thousands separators."""
    if not math.isfinite(value):
        return MISSING_TEXT
    text = f"{round(value, decimals) + 0.0:,.{decimals}f}" if abs(value) < 1e15 else f"{value:.4g}"
    return text.replace("-", "\u2212")


def format_compact(value: float, digits: int = 3) -> str:
    """Return `value` with `digits` significant digits and a magnitude suffix, such as 12.5k."""
    unit, suffix = next(((unit, suffix) for unit, suffix in _MAGNITUDE_SUFFIXES if unit <= abs(value) < 1e15), (1, ""))
    scaled = float(f"{value / unit:.{digits}g}") + 0.0
    text = f"{scaled:.{digits if abs(scaled) >= 1e12 else 12}g}".replace("e+", "e")
    return text.replace("-", "\u2212") + suffix


def divide_or_nan(numerator: float, denominator: float) -> float:
    """Return the quotient, or NaN if `denominator` is 0."""
    return float(numerator) / float(denominator) if denominator else math.nan
