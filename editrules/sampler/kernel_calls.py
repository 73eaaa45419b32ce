"""The Python entry point to the compiled record sampler."""

import numpy as np

from editrules.array_types import IntArray
from editrules.kernels import sweep
from editrules.kernels.error_statistics import create_error_counts
from editrules.kernels.structures.layout import Layout
from editrules.kernels.structures.state import RecordStates
from editrules.kernels.structures.workspace import KernelContext, Workspace
from editrules.kernels.sweep import SweepOutputs
from editrules.model.parameters import ParameterDraw

_MAX_UNSORTED_DIMENSIONS = 12


def create_empty_outputs(layout: Layout) -> SweepOutputs:
    """Return outputs that request nothing. A caller replaces the arrays that the kernel should fill."""
    empty = np.zeros((0, 0))
    return SweepOutputs(
        error_counts=create_error_counts(layout),
        log_magnitudes=empty,
        visit_count=empty,
        error_probability_sum=empty,
        absolute_error_sum=empty,
        draws=np.zeros((0, 0, 0)),
        first_draw=0,
        alternatives=np.zeros((0, 0), np.int64),
        mechanisms=np.zeros((0, 0), np.int64),
        log_mode_mass=np.zeros(0),
    )


def sweep_records(
    layout: Layout,
    draw: ParameterDraw,
    workspace: Workspace,
    states: RecordStates,
    rows: IntArray,
    seed: int,
    outputs: SweepOutputs,
) -> None:
    """Run each selected record's `sweep_count` sweeps under one parameter draw.

    Parameters
    ----------
    layout : Layout
    draw : ParameterDraw
    workspace : Workspace
        Overwritten.
    states : RecordStates
        Updated in place.
    rows : ndarray of int
        The rows of `states` to sample.
    seed : int
        Combined with each record's stream index, so the order of `rows` does not affect a record's draws.
    outputs : SweepOutputs
        Its non-empty arrays are filled.
    """
    if not len(rows):
        return
    # Sorting by component keeps each component's matrices in the CPU cache.
    if len(layout.dimension_fields) > _MAX_UNSORTED_DIMENSIONS and len(rows) > 2:
        rows = rows[np.argsort(states.status["component"][rows], kind="stable")]
    sweep.sample_records(KernelContext(layout, *draw, workspace), states, rows, seed, outputs)
