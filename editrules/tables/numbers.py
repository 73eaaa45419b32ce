"""A numeric column that preserves every digit."""

from fractions import Fraction
from functools import cached_property
from typing import cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

# Below this magnitude, the two roundings in float(text) * 10**decimals add up to well under half a unit.
_MAX_SAFE_PRODUCT = 2.0**50
_MAX_EXACT_EXPONENT = 22  # of a power of ten in float64


class NumericColumn:
    """Numbers held as `canonical` text, such as -12.50, with null for a missing value."""

    def __init__(self, canonical: pl.Series) -> None:
        self._canonical = canonical

    @cached_property
    def decimals(self) -> int:
        """The largest number of decimals in any cell, ignoring trailing zeros."""
        fractional = self._canonical.filter(self._canonical.str.contains(".", literal=True))
        if fractional.is_empty():
            return 0
        lengths = fractional.str.strip_chars_end("0").str.len_bytes() - fractional.str.find(".", literal=True) - 1
        return cast(int, lengths.max())

    def to_text(self) -> pl.Series:
        return self._canonical

    def to_floats(self) -> NDArray[np.float64]:
        """Return the nearest floats, with NaN for missing values."""
        return self._canonical.cast(pl.Float64).to_numpy(writable=True)

    def to_units(self, decimals: int) -> NDArray[np.float64]:
        """Return integer multiples of 10**-decimals, exact below 2**53, with NaN for missing values.

        Halves are rounded away from zero.
        """
        if self.decimals <= decimals <= _MAX_EXACT_EXPONENT:
            scaled = self.to_floats() * 10.0**decimals
            if not (np.abs(scaled) >= _MAX_SAFE_PRODUCT).any():
                return np.rint(scaled) + 0.0  # adding zero clears the sign of -0
        integer_part, fraction = self._canonical.str.split_exact(".", 1).struct.unnest()
        fraction = fraction.fill_null("").str.pad_end(decimals + 1, "0")
        truncated = (integer_part + fraction.str.slice(0, decimals)).cast(pl.Float64).to_numpy()
        rounds_up = (fraction.str.slice(decimals, 1) >= "5").to_numpy()
        return np.asarray(truncated + np.copysign(rounds_up, truncated) + 0.0, dtype=np.float64)

    def get_exact_value(self, row: int) -> Fraction:
        """Return the value at index `row`, which must not be missing."""
        return Fraction(self._canonical[int(row)])
