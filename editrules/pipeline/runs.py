"""The choice between the run for independent records and that for groups, whose modules are imported only if needed."""

from pathlib import Path
from typing import TYPE_CHECKING

from editrules.inputs.prepared_batch import PreparedBatch
from editrules.parallel import TaskExecutor
from editrules.pipeline.edit_run import EditRun

if TYPE_CHECKING:
    from editrules.pipeline.group_run import GroupRun

type Run = EditRun | GroupRun


def create_run(
    prepared: PreparedBatch, executor: TaskExecutor, checkpoint_directory: Path | None = None, save_all: bool = False
) -> Run:
    """Return the run for `prepared`. The parameters are those of `EditRun`."""
    if prepared.batch.groups is None:
        return EditRun(prepared, executor, checkpoint_directory, save_all)
    from editrules.pipeline.group_run import GroupRun

    return GroupRun(prepared, executor, checkpoint_directory, save_all)
