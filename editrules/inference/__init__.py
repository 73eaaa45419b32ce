"""Totals, pooling and regression, with intervals that carry the uncertainty of editing and imputation."""
