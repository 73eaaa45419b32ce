"""Per-thread scratch arrays for the record being sampled.

A *slot* caches the record's density under one mixture component: the current one, or a proposed one.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from editrules.array_types import Float32Array, FloatArray, IntArray, StructuredArray
from editrules.error_mechanisms import MECHANISM_COUNT
from editrules.kernels.runtime.simd import FLOAT32_LANES, allocate_aligned, round_up_to_lanes
from editrules.kernels.structures.layout import (
    MAX_BLOCK_COMBINATIONS,
    MAX_BLOCK_FIELDS,
    MAX_LINE_FREE_FIELDS,
    Layout,
    make_struct_dtype,
)
from editrules.kernels.structures.move_counts import Move
from editrules.kernels.structures.parameters import (
    MAX_COMPONENT_COUNT,
    MAX_PROPOSAL_DIMENSIONS,
    MAX_SPIKE_COUNT,
    NOISE_CLASS_COUNT,
    ErrorParameters,
    Mixture,
)
from editrules.kernels.structures.state import HISTORY_CELL, MAX_REFERENCE_COUNT

SLOT_COUNT = 2
MAX_ATOM_COUNT = 48  # per line; further atoms are treated as part of the slab
SLAB_CANDIDATE_COUNT = 2  # per line update; more raise both the acceptance rate and the cost
_WIDE_RECORD_FIELD_COUNT = 30  # above this, optional moves are selected in inverse proportion to the field count

CELL = make_struct_dtype(
    value=float,  # current true value
    proposed=float,  # equals `value`, except while a move evaluates a point
    reported=float,  # or as in the alternative report of the current state
    intercept=float,  # value at position 0 of the parameterized line
    slope=float,  # along that line; 0 for a cell that is not on it
    dither=float,
    log_magnitude=float,  # log(abs(value) + dither)
    log_heaping_jacobian=float,  # log(heaping factor) - log_magnitude
    proposed_log_magnitude=float,
    likelihood=float,  # P(reported | value)
    log_weight=float,  # log w(value): see `kernels.target.cell_weights`
    min_magnitude=float,  # from the cell's CELL_PRIOR
    expected_magnitude=float,
    max_magnitude=float,
    computed_total=float,  # of a total: its value if computed from the reported parts
    noise_class=int,
    reported_bin=int,  # cached `find_bin(reported)`, or NONE
    mechanism=int,  # error mechanism, SWAP_MECHANISM or NONE; in a categorical field, the erroneous category
    category_class=int,  # the equivalence class drawn for a block's field in a simulated record
    saved_value=float,  # the state before the section move,
    saved_dither=float,
    saved_noise_class=int,
    next_dither=float,  # and its proposal
    next_noise_class=int,
    is_rerouted=bool,  # that proposal changes `is_skipped`
    is_skipped=bool,  # its section does not apply
    locked=bool,
    is_suspect=bool,
    is_marked=bool,  # its lines are in `Workspace.marked_lines`
    on_path=bool,  # a line in `Workspace.path` moves it as a free field
)
SLOT = make_struct_dtype(
    component=int,
    term_count=int,  # of rank-one terms
    log_density=float,  # log f(record, component)
    log_proposal=float,  # log proposal probability of the component, up to a constant common to both slots
    log_rest=float,  # log density of the cells off the line, minus `log_proposal`
    proposal_weight=float,  # line moves: weight in the slab proposal; block moves: the proposal's normalizing constant
    is_active=bool,
)
CANDIDATE = make_struct_dtype(line=int, slot=int, position=float)
RECORD_STATE = make_struct_dtype(
    slot=int,  # of the current component
    candidate_count=int,
    open_sum_count=int,
    error_count=int,  # of non-missing cells whose value differs from the reported one
    log_independent=float,  # log P(reported values, totals reported independently | true values)
    log_computed=float,  # log P(reported values, totals computed from the reported parts | true values)
    log_weight=float,  # the sum of the cells' `log_weight`
    penalty=float,  # log cost of each violation during the search for a feasible state; 0 afterwards
    line_selection_probability=float,
    pair_selection_probability=float,  # of a total-preserving line whose free fields are all as reported
    dimension_scale=float,  # min(1, _WIDE_RECORD_FIELD_COUNT / field count)
    scans_across_subtotals=bool,  # this scan selects the lines with `crosses_subtotals`
    error_group=int,
    has_record_pattern=bool,  # the alternative report undoes a recurring pattern
    is_coarse=bool,  # the record was reported in a larger unit, so its last digits are unknown
    has_alternative=bool,  # the current state has a record-level error
    has_history=bool,  # `Workspace.history` is loaded
    history_field=int,  # whose history the current line's slab proposal uses, or NONE
    passes=bool,
)


class Workspace(NamedTuple):
    """The mutable arrays of one thread."""

    rng_state: NDArray[np.uint64]
    record_state: StructuredArray  # (1,) of RECORD_STATE
    cells: StructuredArray  # CELL of each field
    history: StructuredArray  # HISTORY_CELL of each field
    move_counts: IntArray  # (len(Move), 2): attempts and acceptances since the workspace was created
    # Error likelihood.
    open_sums: IntArray  # indices of the sums that involve a missing value, and so depend on the true values
    mechanism_weights: FloatArray  # of one field, restricted to those that apply to this record
    single_mechanism_weights: FloatArray  # all zero between calls
    mechanism_masses: FloatArray  # unnormalized posterior of one cell's mechanism
    # Mixture density, by slot: see `kernels.target.mixture_density`.
    slots: StructuredArray  # SLOT
    mean: FloatArray  # including the category effects
    gradient: FloatArray
    diagonal: FloatArray
    correction: FloatArray
    term_vectors: FloatArray
    term_scales: FloatArray
    # By slot, plus one scratch entry: covariance of the line's free fields given the rest, with the mean last.
    conditional: FloatArray
    # Linear algebra temporaries, which hold nothing between calls.
    column: FloatArray
    row_factors: FloatArray
    panel_factors: FloatArray
    swept_dimensions: IntArray
    vectors: FloatArray
    noise_densities: FloatArray
    # Component proposal.
    component_proposal: FloatArray
    component_scores: Float32Array
    innovations: Float32Array
    observed_dimensions: IntArray
    # Line moves.
    marked_lines: NDArray[np.uint64]  # bitsets of the lines through at least one marked field, and at least two
    atoms: FloatArray
    candidates: StructuredArray  # CANDIDATE
    weights: FloatArray  # a candidate's weight is exp(weights) * masses until `normalize_weights`, then `weights`
    masses: FloatArray
    candidate_values: FloatArray
    candidate_dithers: FloatArray
    candidate_noise: IntArray
    proposed_dithers: FloatArray
    # Mode jump and missing values.
    path: IntArray  # rows of (line, field)
    reference_flags: FloatArray  # 1 for each reference state that may be drawn, otherwise 0
    missing_fields: IntArray
    # Categorical moves.
    category_masses: FloatArray
    class_masses: FloatArray
    class_violations: IntArray  # violation count of each equivalence class of one field, or NONE
    category_weights: FloatArray  # of one field's categories within a drawn class
    combination_weights: FloatArray
    previous_categories: FloatArray
    # Routing.
    skipped_sections: NDArray[np.bool_]
    spike_masses: FloatArray


class KernelContext(NamedTuple):
    """The first argument of most kernels, passed by reference. Only `workspace` is written."""

    layout: Layout
    mixture: Mixture
    errors: ErrorParameters
    workspace: Workspace


def create_workspace(layout: Layout) -> Workspace:
    """Return a workspace for any record of `layout`. It must not be shared between threads."""
    dimension_count = len(layout.dimension_fields)
    max_category_count = layout.fields["category_count"].max(initial=0)
    max_term_count = 2 * dimension_count + 4 * MAX_LINE_FREE_FIELDS
    padded_width = round_up_to_lanes(dimension_count)
    max_point_count = max(MAX_ATOM_COUNT + SLAB_CANDIDATE_COUNT, max_category_count)
    max_candidate_count = round_up_to_lanes(2 * SLOT_COUNT * max_point_count + 1)  # two lines, and one spare entry
    max_line_length = int((layout.lines["stop"] - layout.lines["start"])[:-1].max(initial=1))
    record_state = np.zeros(1, RECORD_STATE)
    record_state["dimension_scale"] = min(_WIDE_RECORD_FIELD_COUNT / len(layout.fields), 1)
    return Workspace(
        rng_state=np.zeros(1, np.uint64),
        record_state=record_state,
        cells=np.zeros(len(layout.fields), CELL),
        history=np.zeros(len(layout.fields), HISTORY_CELL),
        move_counts=np.zeros((len(Move), 2), np.int64),
        open_sums=np.zeros(len(layout.sums), np.int64),
        mechanism_weights=np.zeros(MECHANISM_COUNT),
        single_mechanism_weights=np.zeros(MECHANISM_COUNT),
        mechanism_masses=np.zeros(MECHANISM_COUNT),
        slots=np.zeros(SLOT_COUNT, SLOT),
        mean=allocate_aligned(SLOT_COUNT, padded_width),
        gradient=allocate_aligned(SLOT_COUNT, padded_width),
        diagonal=allocate_aligned(SLOT_COUNT, padded_width),
        correction=allocate_aligned(SLOT_COUNT, padded_width),
        term_vectors=allocate_aligned(SLOT_COUNT, max_term_count, padded_width),
        term_scales=np.zeros((SLOT_COUNT, max_term_count)),
        conditional=np.zeros((SLOT_COUNT + 1, MAX_LINE_FREE_FIELDS, MAX_LINE_FREE_FIELDS + 1)),
        column=allocate_aligned(padded_width),
        row_factors=np.zeros(max_term_count),
        panel_factors=np.zeros((dimension_count, 4)),
        swept_dimensions=np.zeros(dimension_count, np.int64),
        vectors=allocate_aligned(3, padded_width),
        noise_densities=np.zeros(NOISE_CLASS_COUNT),
        component_proposal=np.zeros(MAX_COMPONENT_COUNT),
        component_scores=np.zeros(MAX_COMPONENT_COUNT, np.float32),
        innovations=np.zeros((MAX_PROPOSAL_DIMENSIONS, FLOAT32_LANES), np.float32),
        observed_dimensions=np.zeros(MAX_PROPOSAL_DIMENSIONS + 1, np.int64),
        marked_lines=np.zeros((2, layout.line_bitsets.shape[1]), np.uint64),
        atoms=np.zeros(MAX_ATOM_COUNT),
        candidates=np.zeros(max_candidate_count, CANDIDATE),
        weights=np.zeros(max_candidate_count),
        masses=np.zeros(max_candidate_count),
        candidate_values=np.zeros((max_candidate_count, max_line_length)),
        candidate_dithers=np.zeros((max_candidate_count, MAX_LINE_FREE_FIELDS)),
        candidate_noise=np.zeros((max_candidate_count, MAX_LINE_FREE_FIELDS), np.int64),
        proposed_dithers=np.zeros(MAX_LINE_FREE_FIELDS),
        path=np.zeros((len(layout.fields), 2), np.int64),
        reference_flags=np.zeros(MAX_REFERENCE_COUNT),
        missing_fields=np.zeros(dimension_count, np.int64),
        category_masses=np.zeros((SLOT_COUNT, len(layout.category_classes))),
        class_masses=np.zeros((MAX_BLOCK_FIELDS, max_category_count)),
        class_violations=np.zeros(max_category_count, np.int64),
        category_weights=np.zeros(max_category_count),
        combination_weights=np.zeros((SLOT_COUNT, MAX_BLOCK_COMBINATIONS)),
        previous_categories=np.zeros(MAX_BLOCK_FIELDS),
        skipped_sections=np.zeros(len(layout.routing.sections), bool),
        spike_masses=np.zeros(MAX_SPIKE_COUNT),
    )
