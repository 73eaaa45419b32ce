"""Convert the kernels' mechanisms to rows of the table of mechanisms, which has the batch's patterns too."""

import numpy as np

from editrules.array_types import IntArray
from editrules.error_mechanisms import MECHANISM_COUNT, RECORD_ERROR_COUNT
from editrules.kernels.structures.layout import NONE
from editrules.kernels.structures.state import RecordStates
from editrules.model.specification import ModelSpecification


def index_pattern_mechanisms(specification: ModelSpecification, states: RecordStates, mechanisms: IntArray) -> IntArray:
    """Return `mechanisms` (record, field), in which `profile.all_patterns[p]` is MECHANISM_COUNT + p.

    The kernels number a categorical field's patterns after its categories, and give no mechanism to a cell that the
    record's alternative report changes. Any other wrong category becomes 0.
    """
    fields = slice(mechanisms.shape[1])
    category_counts = specification.layout.fields["category_count"][fields]
    by_category = np.where(
        mechanisms < category_counts, np.minimum(mechanisms, 0), mechanisms - category_counts + MECHANISM_COUNT
    )
    mechanisms = np.where(category_counts > 0, by_category, mechanisms)
    rows = np.flatnonzero(states.status["alternative"] != NONE)
    alternatives = states.status["alternative"][rows]
    pattern_indices = states.alternatives.info["record_error"][alternatives, None] - RECORD_ERROR_COUNT
    reported = states.reported[rows, fields]
    is_undone = (states.alternatives.reported[alternatives, fields] != reported) & ~np.isnan(reported)
    first_index = MECHANISM_COUNT + len(specification.profile.patterns)
    mechanisms[rows] = np.where(is_undone & (pattern_indices >= 0), first_index + pattern_indices, mechanisms[rows])
    return mechanisms
