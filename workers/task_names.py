"""The names by which a parent process requests work from a sandbox."""

from enum import StrEnum

LABELS_FILE = "labels.json"  # in a job's working directory: the lines that identify the job in its report


class TaskName(StrEnum):
    """A sandbox task. The values of EDIT, FIT and REGRESS are also stored, as the `kind` of a job."""

    EDIT = "edit"
    FIT = "fit"
    REGRESS = "regress"

    PLAN_SUBTASKS = "plan_parts"
    RUN_SUBTASKS = "do_parts"
    MERGE_SUBTASKS = "join_parts"
    CLEAR_CACHED_RUN = "forget_parts"

    ESTIMATE = "estimate"
    POOL = "pool"

    VALIDATE_EDIT = "vet"
    VALIDATE_FIT = "vet_fit"
    VALIDATE_REGRESSION = "vet_regression"

    CHECK = "check"
    SAMPLE_UPLOAD = "sample_upload"
    CHECK_UPLOAD = "check_upload"

    OPEN_MODEL = "open_model"
    SCORE = "score"

    BUILD_INDEX = "make_sheet"
    SEARCH_INDEX = "search_sheet"
    REVIEW_PROGRESS = "sum_up_sheet"
    REPAIR_RECORD = "repair_record"
    FIND_GROUP_CONFLICT = "find_group_conflict"
    WRITE_RERUN_CELLS = "mark_decided"
    WRITE_DECISIONS = "write_decisions"


class SandboxProfile(StrEnum):
    """The workload of a sandbox, which selects its warm-up and its scheduling priority."""

    CHECKS = "checks"
    JOBS = "jobs"
    SCORES = "scores"
