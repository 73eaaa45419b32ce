"""Exceptions for invalid input."""


class InputError(ValueError):
    """Invalid data, rules or options. The message names the cause and its location, never a cell's value."""
