"""Representations of a missing value."""

from collections.abc import Collection

import polars as pl

NOT_APPLICABLE = "(not applicable)"  # means that in any column, whatever the option `not_applicable` lists
# A dash is not a missing-value token, because spreadsheets print one for zero.
_MISSING_TOKENS = ("", ".", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N", NOT_APPLICABLE)
_NUMERIC_MISSING_PATTERN = r"(?i)^(?:n[./]?a\.?|#n/a|#nv|nan|null|none|missing|unknown|\?|\.{2,3}|\.[a-z_])$"


def mask_missing_codes(
    cells: pl.Series, user_codes: Collection[str], known_categories: Collection[str] = ()
) -> pl.Series:
    """Strip `cells`, and set to null the `user_codes` and the standard tokens that are not in `known_categories`."""
    cells = cells.str.strip_chars()
    tokens = [token for token in _MISSING_TOKENS if token not in known_categories or token == NOT_APPLICABLE]
    return mask_cells(cells, cells.is_in([*tokens, *user_codes]))


def match_codes(cells: pl.Series, codes: Collection[str]) -> pl.Series:
    """Return a mask of the `cells` that are one of `codes`, as text or as a number: -8.0 matches the code -8."""
    cells = cells.str.strip_chars()
    numbers = pl.Series(list(codes), dtype=pl.String).cast(pl.Float64, strict=False).drop_nulls().to_list()
    matches = cells.is_in(list(codes))
    return (matches | cells.cast(pl.Float64, strict=False).is_in(numbers) if numbers else matches).fill_null(False)


def mask_missing_words(cells: pl.Series) -> pl.Series:
    """Set to null the words that mean missing in a numeric column, but could be categories in another."""
    return mask_cells(cells, cells.str.contains(_NUMERIC_MISSING_PATTERN))


def mask_missing_numbers(canonical: pl.Series, user_codes: Collection[str]) -> pl.Series:
    """Set to null the numbers equal to one of `user_codes`: -9.00 matches the code -9."""
    if not user_codes:
        return canonical
    codes = pl.Series(list(user_codes), dtype=pl.String).cast(pl.Float64, strict=False).drop_nulls()
    return mask_cells(canonical, canonical.cast(pl.Float64).is_in(codes.to_list()))


def mask_cells(cells: pl.Series, mask: pl.Series) -> pl.Series:
    """Return `cells` with null where `mask` is true."""
    if not mask.any():
        return cells
    return pl.select(pl.when(mask).then(None).otherwise(cells).alias(cells.name)).to_series()
