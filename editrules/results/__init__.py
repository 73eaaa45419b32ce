"""The edited batch, and the tables and summary that are built from it."""
