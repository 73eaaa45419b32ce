"""The sources of earlier periods. The API process uses this module, so it imports no numerical library."""

from typing import NamedTuple

MAX_PERIODS = 60


class ResultTables(NamedTuple):
    """The sources of the two tables that make an earlier result a period."""

    edited: object
    error_probabilities: object = None
