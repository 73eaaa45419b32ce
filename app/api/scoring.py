"""Scoring in a sandbox. The model file is transferred only if the sandbox has not cached it."""

from pathlib import Path

from anyio import to_thread

from app.api.dependencies import Service
from workers.schemas import StoredFile
from workers.store.storage import copy_file
from workers.task_names import TaskName


async def score_with_model(service: Service, prefix: str, file: StoredFile, request: str) -> bytes:
    """Return `Scores` as JSON for the JSON `ScoreRequest` in `request`, using the model `file` under `prefix`."""
    arguments, scratch = {"sha256": file.sha256, "request": request}, service.context.scratch
    scores_json: str | None = await service.scoring_pool(TaskName.SCORE, scratch.path, arguments)
    if scores_json is None:
        with scratch.create_directory() as directory:
            await to_thread.run_sync(_fetch_model_file, service, prefix, file, directory / "inputs")
            scores_json = await service.scoring_pool(TaskName.SCORE, directory, arguments)
    assert scores_json is not None
    return scores_json.encode()


def _fetch_model_file(service: Service, prefix: str, file: StoredFile, inputs: Path) -> None:
    inputs.mkdir()
    copy_file(service.context.storage, prefix, file.name, inputs / file.name)
