"""Simulated surveys, error injection, and metrics of error localisation and imputation."""
