"""The result of a run: its tables as data frames, its summary and its report."""

import re
from collections.abc import Collection, Iterable
from functools import cache, cached_property, partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import polars as pl

from editrules.api.model import Model
from editrules.errors import InputError
from editrules.inputs import review_decisions
from editrules.model.parameters import PosteriorDraws
from editrules.options import MODEL_FILE
from editrules.report import page
from editrules.results import tables
from editrules.results.edited_batch import EditedBatch
from editrules.results.pattern_table import build_pattern_table
from editrules.results.reasons import ChangedCells
from editrules.results.review_scores import ReviewScores
from editrules.results.summary import build_summary
from editrules.results.text_summary import format_summary
from editrules.tables.banff_status import build_status_table
from editrules.tables.frames import convert_to_input_type
from editrules.tables.output_directory import replace_result_directory, write_summary
from editrules.tables.write import NumericTypes, check_sheet_row_limit, write_chunks

if TYPE_CHECKING:
    from editrules.groups.stored_model import GroupPosterior


class Result:
    """The result of `edit`. Tables are pandas frames if the input was one, and polars frames otherwise.

    Attributes
    ----------
    model : Model
        The model that was fitted or given.
    summary : dict
        The content of summary.json.
    labels : dict
        The lines that identify the run in the report's header. It starts with the data file's name, if there is one.
    """

    def __init__(
        self,
        source: object,
        edited_batch: EditedBatch,
        posterior: PosteriorDraws | GroupPosterior,
        timings: dict[str, float],
        model: Model,
    ) -> None:
        self.model = model
        self.labels = {"File": Path(source).name} if isinstance(source, str | PathLike) else {}
        self._source, self._edited_batch, self._review = source, edited_batch, ReviewScores(edited_batch)
        fields = edited_batch.prepared.batch.system.fields
        self._numeric_fields = [
            field.name
            for index, field in enumerate(fields)
            if edited_batch.prepared.batch.system.is_written_as_number(index)
        ]
        self._categorical_fields = [field.name for field in fields if field.codes is not None]
        self._numeric_value_columns = tables.VALUE_COLUMNS if len(self._numeric_fields) == len(fields) else ()
        self.summary = build_summary(edited_batch, self._review, posterior, timings)

    @cached_property
    def _changes(self) -> ChangedCells:
        return ChangedCells(self._edited_batch)

    @property
    def _is_file_source(self) -> bool:
        return isinstance(self._source, str | PathLike)

    @cached_property
    def _label_types(self) -> dict[str, pl.DataType]:
        """The types of the id and the categorical fields that the source holds as numbers."""
        batch = self._edited_batch.prepared.batch
        labels = {field.name: pl.Series(field.codes) for field in batch.system.fields if field.codes is not None}
        types = {}
        for name, values in (labels | {batch.table.id_name: batch.table.ids}).items():
            dtype = tables.get_source_type(self._edited_batch, name)
            if dtype is not None and not values.cast(dtype, strict=False).has_nulls():
                types[name] = dtype
        return types

    def _convert_to_input_type(
        self,
        frame: pl.DataFrame,
        numeric_columns: Iterable[str] = (),
        unchanged_columns: Collection[str] = (),
        has_field_columns: bool = True,
        restore_categories: bool = False,
    ) -> Any:
        """Convert `frame` to the input's frame type. Ids and categories that were numbers become numbers again."""
        table, source = self._edited_batch.prepared.batch.table, cast(Any, self._source)
        numeric_names = {*numeric_columns} | {table.id_name}.difference(table.frame.columns)
        for name in {table.id_name, *self._edited_batch.prepared.field_names * has_field_columns}.intersection(
            getattr(source, "columns", ())
        ):
            if re.match("u?int|float", str(source[name].dtype).lower()):
                numeric_names.add(name)
        if self._is_file_source:
            numeric_names |= {name for name in self._label_types if has_field_columns or name == table.id_name}
        return convert_to_input_type(
            self._source,
            frame,
            numeric_columns=numeric_names,
            unchanged_columns=unchanged_columns,
            categorical_columns=self._categorical_fields if restore_categories else (),
        )

    @cached_property
    def edited(self) -> Any:
        """Every row and column of the batch, then `edit_status`."""
        unedited = self._edited_batch.prepared.unedited_columns
        typed_columns = unedited.build_typed_columns(infer_numbers=False) if self._is_file_source else None
        frame = pl.concat(tables.iter_edited(self._edited_batch, typed_columns))
        return self._convert_to_input_type(
            frame,
            self._numeric_fields,
            set(frame.columns).difference(self._edited_batch.prepared.field_names, unedited.rewritten_names),
            restore_categories=True,
        )

    @cached_property
    def error_probabilities(self) -> Any:
        """The posterior probability that each reported value is in error."""
        frame = pl.concat(tables.iter_error_probabilities(self._edited_batch))
        return self._convert_to_input_type(frame, unchanged_columns=[tables.get_ids(self._edited_batch).name])

    @cached_property
    def imputations(self) -> Any:
        """The completed data sets, stacked, with the column `imputation`."""
        return self._convert_to_input_type(
            pl.concat(tables.iter_imputations(self._edited_batch)), self._numeric_fields, restore_categories=True
        )

    @cached_property
    def changes(self) -> Any:
        """One row for each changed or imputed cell, with its reason."""
        return self._convert_to_input_type(
            pl.concat(tables.iter_changes(self._edited_batch, self._changes)),
            self._numeric_value_columns,
            has_field_columns=False,
        )

    @cached_property
    def review(self) -> Any:
        """The records for manual review, in descending order of their selective-editing score."""
        return self._convert_to_input_type(pl.concat(self._review.iter_table()), has_field_columns=False)

    @cached_property
    def patterns(self) -> Any:
        """One row for each systematic error that was corrected, the most frequent first."""
        return convert_to_input_type(self._source, build_pattern_table(self.summary["patterns"]))

    @property
    def unresolved(self) -> int:
        """The number of edited records that do not pass every hard rule."""
        return int(self._edited_batch.unresolved.sum())

    def describe(self) -> str:
        """Return the summary as text."""
        return format_summary(self.summary)

    __repr__ = describe

    def _repr_html_(self) -> str:
        return page.render_notebook_summary(self.summary)

    @property
    def report(self) -> str:
        """The text of report.html."""
        return page.render_report(self._edited_batch, self._changes, self._review, self.summary, self.labels)

    def plots(self, *fields: str) -> page.Plots:
        """Return the plots of the report or, if `fields` are named, every plot that shows them."""
        prepared = self._edited_batch.prepared
        columns = [prepared.batch.table.require_column(name) for name in fields]
        if unedited_columns := [column for column in columns if column not in prepared.field_names]:
            raise InputError(f"Column '{unedited_columns[0]}' is not edited, so it has no plots.")
        return page.build_plots(
            self._edited_batch, self.summary, [prepared.field_names.index(column) for column in columns]
        )

    def write(self, output_directory: str | PathLike[str]) -> None:
        """Write the tables, summary, report and model to `output_directory`.

        An earlier result there is replaced only after this one is complete. Other files are kept.
        """
        edited_batch, options = self._edited_batch, self._edited_batch.prepared.options
        check_sheet_row_limit(f"imputations.{options.format}", len(edited_batch.records) * options.imputations)
        with replace_result_directory(Path(output_directory)) as staging_directory:
            for name, (chunks, numeric_types) in self._list_output_tables().items():
                write_chunks(chunks, staging_directory / f"{name}.{options.format}", numeric_types)
            (staging_directory / MODEL_FILE).write_bytes(self.model.to_bytes())
            (staging_directory / "report.html").write_bytes(self.report.encode())
            write_summary(self.summary, staging_directory)

    def _list_output_tables(self) -> dict[str, tuple[tables.TableChunks, NumericTypes]]:
        edited_batch = self._edited_batch
        changes = self._changes
        banff_step = self._edited_batch.prepared.options.banff_status
        numeric_indices = map(edited_batch.prepared.field_names.index, self._numeric_fields)
        field_types: NumericTypes = {
            edited_batch.prepared.field_names[index]: cache(partial(tables.infer_field_type, edited_batch, index))
            for index in numeric_indices
        }
        value_types = {
            name: partial(tables.infer_value_type, edited_batch, changes, name) for name in self._numeric_value_columns
        }
        typed_columns, id_types = None, {}
        if edited_batch.prepared.options.format != "csv":
            typed_columns = edited_batch.prepared.unedited_columns.build_typed_columns(infer_numbers=True)
            label_types = {name: partial(self._label_types.__getitem__, name) for name in self._label_types}
            id_types = {
                name: get_type for name, get_type in label_types.items() if name not in self._categorical_fields
            }
            field_types = {**field_types, **label_types}
        files: dict[str, tuple[tables.TableChunks, NumericTypes]] = {
            "edited": (tables.iter_edited(edited_batch, typed_columns), field_types),
            "error_probabilities": (tables.iter_error_probabilities(edited_batch), id_types),
            "imputations": (tables.iter_imputations(edited_batch), field_types),
            "changes": (tables.iter_changes(edited_batch, changes), {**value_types, **id_types}),
            "review": (self._review.iter_table(), id_types),
            "patterns": (iter([build_pattern_table(self.summary["patterns"])]), {}),
        }
        if banff_step:
            convert_to_status = partial(
                build_status_table,
                id_name=tables.get_ids(edited_batch).name,
                step=banff_step,
                by_clerk=pl.col("reason") == review_decisions.REASON,
            )
            chunks = map(convert_to_status, tables.iter_changes(edited_batch, changes))
            files["status"] = (
                chunks,
                id_types
                | ({"VALUE": value_types["reported" if banff_step == "locate" else "edited"]} if value_types else {}),
            )
        return files
