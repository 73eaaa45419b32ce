"""The entry points `edit` and `fit`."""

import time
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from editrules.api.model import Model, resolve_model
from editrules.api.result import Result
from editrules.errors import InputError
from editrules.inputs.prepare import prepare_batch
from editrules.inputs.prepared_batch import PreparedBatch
from editrules.options import Options, validate_options
from editrules.parallel import StageProgressCallback, TaskExecutor, create_executor
from editrules.persistence.artifact import require_min_training_records
from editrules.pipeline.edit_run import compile_kernels
from editrules.pipeline.runs import Run, create_run
from editrules.results.edited_batch import EditedBatch


def resolve_options(model: Model | None, overrides: Mapping[str, Any]) -> Options:
    """Validate `overrides`, taking the defaults from `model` if there is one."""
    return model.resolve_options(overrides) if model else validate_options(Options, overrides)


def require_fittable(prepared: PreparedBatch) -> None:
    """Raise `InputError` unless a model of `prepared` may be stored."""
    if prepared.options.method != "bayes":
        raise InputError("Option 'method': minimum change learns nothing about errors, so fit a model without it.")
    if prepared.known_totals:
        raise InputError("A fit changes no record, so it cannot meet known totals. Give 'totals' when editing.")
    require_min_training_records(int(prepared.model_data.training_mask.sum()))


def finish_run(
    run: Run, executor: TaskExecutor, source: object, timings: dict[str, float], sampling_start: float
) -> Result:
    """Run the remaining stages of `run`, and return its result.

    `source` is the table as the caller gave it, `timings` holds the seconds of the earlier stages, and `sampling_start`
    is the `time.perf_counter` value at which sampling began.
    """
    estimates, posterior = run.estimate_records(executor), run.fit_model(executor, (1, 1))
    timings = {
        stage: round(seconds, 3)
        for stage, seconds in (timings | {"sampling": time.perf_counter() - sampling_start}).items()
    }
    edited_batch = executor.run(
        lambda report_progress: EditedBatch(run.prepared, run.specification, estimates), "summarising", (1, 1)
    )
    return executor.run(
        lambda report_progress: Result(source, edited_batch, posterior, timings, Model.from_artifact(run.model)),
        "summarising",
        (1, 1),
    )


def edit(
    table: object,
    rules: object = None,
    *,
    model: Model | str | PathLike[str] | None = None,
    previous: object = None,
    cells: object = None,
    totals: object = None,
    progress: StageProgressCallback | None = None,
    checkpoint: str | PathLike[str] | None = None,
    **options: Any,
) -> Result:
    """Localise and correct the errors in a batch, and impute its missing values.

    Parameters
    ----------
    table : pandas or polars DataFrame, path, or list of dict
        The reported records.
    rules : str, Path, dict or RuleSet, optional
        Edit rules, as rule text, a file or typed JSON. By default those of `model`, or none.
    model : Model or path, optional
        A stored model to use instead of fitting one to `table`.
    previous : table, Result, result directory, or a list of these, optional
        The earlier periods, oldest first, joined by id. A result's imputed and uncertain cells count for less.
    cells : same types as `table`, optional
        A table of cell marks, or a Banff status file.
    totals : same types as `table`, optional
        Known totals to meet, with the columns `field` and `total`, and any grouping columns of `table`.
    progress : callable, optional
        Called as ``progress(stage, fraction)`` several times a second. It may raise to cancel the run.
    checkpoint : path, optional
        A directory in which a long run saves its finished stages, and from which it resumes.
    **options
        The fields of `Options`.

    Returns
    -------
    Result

    Raises
    ------
    InputError
        If the data, rules or options are invalid. This is raised before sampling starts, except for a known total
        that is out of reach.
    """
    start_time, stored_model = time.perf_counter(), resolve_model(model)
    run_options = resolve_options(stored_model, options)
    with create_executor(run_options.threads, progress) as executor:
        prepared = executor.run(
            lambda report_progress: prepare_batch(table, rules, previous, cells, run_options, stored_model, totals),
            "reading",
            (0, 0),
        )
        reading_end = time.perf_counter()
        if prepared.batch.groups is None:
            compile_kernels(executor)
        compiling_end = time.perf_counter()
        run = create_run(prepared, executor, Path(checkpoint) if checkpoint else None)
        return finish_run(
            run,
            executor,
            table,
            {"reading": reading_end - start_time, "compiling": compiling_end - reading_end},
            compiling_end,
        )


def fit(
    table: object,
    rules: object = None,
    *,
    previous: object = None,
    cells: object = None,
    totals: object = None,
    progress: StageProgressCallback | None = None,
    checkpoint: str | PathLike[str] | None = None,
    **options: Any,
) -> Model:
    """Fit a model to a batch without editing the batch.

    Parameters
    ----------
    table, rules, previous, cells, progress, checkpoint, **options
        As for `edit`.
    totals : None
        Refused, since a fit changes no record.

    Returns
    -------
    Model
        Identical to ``edit(...).model`` for the same arguments.

    Raises
    ------
    InputError
        As for `edit`; also if `method` is not "bayes", or there are fewer than 10 training records.
    """
    run_options = validate_options(Options, options)
    with create_executor(run_options.threads, progress) as executor:
        prepared = executor.run(
            lambda report_progress: prepare_batch(table, rules, previous, cells, run_options, totals=totals),
            "reading",
            (0, 0),
        )
        require_fittable(prepared)
        if prepared.batch.groups is None:
            compile_kernels(executor)
        run = create_run(prepared, executor, Path(checkpoint) if checkpoint else None)
        run.fit_model(executor, (0, 1))
        return executor.run(lambda report_progress: Model.from_artifact(run.model), "summarising", (1, 1))
