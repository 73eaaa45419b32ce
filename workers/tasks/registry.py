"""The function behind each task name, and the warm-up of each sandbox profile."""

from collections.abc import Callable

import editrules
from editrules.sampler.warm_up import warm_up
from workers.review.index_builder import build_result_index
from workers.task_names import SandboxProfile, TaskName
from workers.tasks import editing, inference, review, rule_analysis, scoring, validation
from workers.tasks.task_context import TaskContext


def _warm_up_checks() -> None:
    editrules.check("x + y == 2\nx >= 0\ny >= 0", [{"x": 1, "y": 2}])


def _warm_up_jobs() -> None:
    warm_up()
    _warm_up_checks()


TASKS: dict[TaskName, Callable[[TaskContext], object]] = {
    TaskName.EDIT: editing.run_edit,
    TaskName.FIT: editing.run_fit,
    TaskName.REGRESS: inference.run_regression,
    TaskName.PLAN_SUBTASKS: editing.plan_subtasks,
    TaskName.RUN_SUBTASKS: editing.run_subtasks,
    TaskName.MERGE_SUBTASKS: editing.merge_subtasks,
    TaskName.CLEAR_CACHED_RUN: editing.clear_cached_run,
    TaskName.ESTIMATE: inference.run_estimate,
    TaskName.POOL: inference.run_pool,
    TaskName.VALIDATE_EDIT: validation.validate_edit,
    TaskName.VALIDATE_FIT: validation.validate_fit,
    TaskName.VALIDATE_REGRESSION: validation.validate_regression,
    TaskName.CHECK: rule_analysis.check_rules,
    TaskName.SAMPLE_UPLOAD: rule_analysis.sample_upload,
    TaskName.CHECK_UPLOAD: rule_analysis.check_upload,
    TaskName.OPEN_MODEL: scoring.open_model,
    TaskName.SCORE: scoring.score_records,
    TaskName.BUILD_INDEX: build_result_index,
    TaskName.SEARCH_INDEX: review.search_result_index,
    TaskName.REVIEW_PROGRESS: review.compute_review_progress,
    TaskName.REPAIR_RECORD: review.repair_record,
    TaskName.FIND_GROUP_CONFLICT: review.find_group_conflict,
    TaskName.WRITE_RERUN_CELLS: review.write_rerun_cells,
    TaskName.WRITE_DECISIONS: review.write_decisions,
}
WARM_UPS: dict[SandboxProfile, Callable[[], object]] = {
    SandboxProfile.CHECKS: _warm_up_checks,
    SandboxProfile.JOBS: _warm_up_jobs,
    SandboxProfile.SCORES: warm_up,
}
