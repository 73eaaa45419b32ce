"""A fitted model that can be saved, and used on later batches and single records."""

from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from editrules.errors import InputError
from editrules.inputs.prepare import prepare_batch
from editrules.options import validate_options
from editrules.persistence.archive import read_archive, wrap_archive_errors
from editrules.persistence.artifact import ModelArtifact, require_min_training_records
from editrules.scoring.schemas import ScoreOptions, Scores
from editrules.scoring.scorer import LockedFields, Scorer


class Model(ModelArtifact):
    """A fitted model, from `editrules.fit`, `editrules.load_model` or an edit. Immutable and thread-safe."""

    @classmethod
    def from_artifact(cls, artifact: ModelArtifact) -> Model:
        return artifact if isinstance(artifact, Model) else cls(artifact.header, artifact.arrays)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model file to `path`. Raise `InputError` if the model has fewer than 10 training records."""
        require_min_training_records(self.header.record_count)
        Path(path).write_bytes(self.to_bytes())

    def score(self, records: object, locked: LockedFields = (), *, previous: object = None, **options: Any) -> Scores:
        """Return the failed rules, error probabilities, likely values and error patterns of 1 to 100 records.

        Parameters
        ----------
        records : dict, list of dict, DataFrame or path
            The reported values. An absent field is a missing value.
        locked : list of str, or list of list of str
            The fields that are known to be correct: one list for all records, or one for each.
        previous : list, or as for `editrules.edit`, optional
            Periods to join by id. Or an entry for each record: a dict of last period's values, a list of such dicts
            with the oldest first, or None.
        **options
            The fields of `ScoreOptions`.

        Returns
        -------
        Scores
        """
        return self._scorer.score_records(records, locked, previous, validate_options(ScoreOptions, options))

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer(self)


def load_model(path: str | PathLike[str]) -> Model:
    """Load a model file. The file is untrusted: all of its content is validated, and none is executed.

    Parameters
    ----------
    path : str or path-like
        A file written by `Model.save`, or the `model.editrules` of a result directory.

    Raises
    ------
    InputError
        If the file is unreadable, corrupt, or of another format version.
    """
    try:
        with Path(path).open("rb") as file:
            model = Model(*read_archive(file))
    except OSError as error:
        raise InputError(f"The model file cannot be read: {error.strerror}.") from None
    with wrap_archive_errors("its rules, fields and parameters do not agree"):
        options = model.resolve_options({})
        options = options.model_copy(update={"corrections": None})  # they may not suit a placeholder record
        prepared = prepare_batch(model.build_placeholder_table(options), None, None, None, options, model)
        if model.header.groups is None:
            prepared.align_stored_draws(prepared.build_specification(prepared.model_data), model.header.draw_count)
        else:
            from editrules.scoring.group_scores import align_group_model

            align_group_model(prepared)
        prepared.batch.check_soft_rules()  # nothing above evaluates them
    return model


def resolve_model(source: object) -> Model | None:
    if source is None or isinstance(source, Model):
        return source
    if isinstance(source, str | PathLike):
        return load_model(source)
    raise InputError(f"The model must be a Model or the path of its file, not {type(source).__name__}.")
