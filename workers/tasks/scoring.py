"""Sandbox tasks for stored models. An LRU cache of loaded models keeps scoring within milliseconds."""

import json
from decimal import Decimal, InvalidOperation
from typing import Any, NamedTuple

from cachetools import LRUCache

from editrules.api.model import Model, load_model
from editrules.persistence.artifact import require_min_training_records
from workers.tasks.task_context import INPUTS, TaskContext

_MAX_CACHED_MODELS = 16
_MAX_CACHED_BYTES = 32 * 2**20  # of model files; a loaded model takes up to about 30 times its file's size


class _CachedModel(NamedTuple):
    model: Model
    file_size: int


def _compute_cache_cost(entry: _CachedModel) -> int:
    """Clamp the file size, so that the cache holds at most `_MAX_CACHED_MODELS` and any one model fits."""
    return min(max(entry.file_size, _MAX_CACHED_BYTES // _MAX_CACHED_MODELS), _MAX_CACHED_BYTES)


_model_cache = LRUCache[str, _CachedModel](_MAX_CACHED_BYTES, _compute_cache_cost)  # keyed by SHA-256


def _get_model(sha256: str) -> Model | None:
    """Return the cached model, or else load the file in INPUTS. Return None if there is neither."""
    if sha256 not in _model_cache:
        if not (path := next(INPUTS.glob("*"), None)):
            return None
        _model_cache[sha256] = _CachedModel(load_model(path), path.stat().st_size)
    return _model_cache[sha256].model


def open_model(task: TaskContext) -> dict[str, Any]:
    """Validate a model that is to be stored, and return its summary."""
    model = _get_model(task.options["sha256"])
    assert model is not None
    require_min_training_records(model.header.record_count)
    return model.summary


def _parse_decimal(number: str) -> Decimal:
    try:
        return Decimal(number)
    except InvalidOperation:  # The exponent is out of range. Scoring then rejects the cell, with its location.
        return Decimal("Infinity")


def score_records(task: TaskContext) -> str | None:
    """Return the scores as JSON, or None if the model file is needed. The request is text, to preserve its digits."""
    if not (model := _get_model(task.options["sha256"])):
        return None
    request = json.loads(task.options["request"], parse_float=_parse_decimal)
    arguments = request["records"], request.get("locked", ())
    return model.score(*arguments, previous=request.get("previous"), **request.get("options", {})).model_dump_json()
