"""Systematic errors: their discovery in a batch, their notation, and the reports that undo them."""
