"""The entry point for all input data: a file, a data frame or a list of records."""

from dataclasses import replace
from os import PathLike
from pathlib import Path

import polars as pl

from editrules.errors import InputError
from editrules.tables import frames, limits
from editrules.tables.formats import signatures
from editrules.tables.formats.delimited import read_delimited
from editrules.tables.formats.encoding import decode_text, detect_encoding, validate_encoding
from editrules.tables.formats.json_records import is_json_text, read_json
from editrules.tables.formats.parquet import read_parquet
from editrules.tables.options import TableOptions
from editrules.tables.summary_rows import remove_summary_rows
from editrules.tables.table import Cells, Table

_UNSUPPORTED_SIGNATURES = {
    "an old or password-protected Excel workbook. Save it as plain xlsx or CSV": rb"\xd0\xcf\x11\xe0",
    "compressed. Unpack it": rb"\x1f\x8b|BZh.1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf",
    "a SAS CPORT file. Export the data set as sas7bdat, XPORT or CSV": rb"\*\*COMPRESSED\*\*",
    "an R data file. Export the table as CSV or Parquet": rb"RD[AX][23]\n|X\n\0\0\0[\x02\x03]",
    "an SQLite database. Export the table as CSV": rb"SQLite format 3\0",
    "an Arrow or Feather file. Save the table as Parquet": rb"ARROW1\0|FEA1\0",
    "a PDF. Export the table as CSV or xlsx": rb"%PDF-",
    "a web page or XML. Save the table as CSV or xlsx": rb"(?i)(?:\xef\xbb\xbf)?\s*<(?:\?xml|!doctype|html|table)",
}


def read_table(source: object, options: TableOptions | None = None) -> Table:
    """Read a table of records.

    Parameters
    ----------
    source : path, polars or pandas frame, list of dicts, Cells or Table
        A Table is returned unchanged.
    options : TableOptions, optional
    """
    if isinstance(source, Table):
        return source
    options = options or TableOptions()
    cells = source if isinstance(source, Cells) else read_cells(source, options)
    if cells.frame.is_empty():
        raise InputError("The data hold no records.")
    table = Table(remove_summary_rows(cells, options, can_remove=isinstance(source, str | PathLike | Cells)), options)
    if cells.has_guessed_code_page:
        table.add_warning(
            f"The file does not declare its encoding, and was read as {cells.encoding}. "
            "If its text is garbled in the result, set the option 'encoding'."
        )
    return table


def read_cells(source: object, options: TableOptions) -> Cells:
    """Read `source` as `read_table` does, but allow repeated ids, rows of totals and zero rows."""
    if isinstance(source, str | PathLike):
        try:
            return _read_file(Path(source), options)
        except OSError as error:
            # The message omits the path, because a caller may have passed the data themselves as a string.
            raise InputError(f"The data file cannot be read: {error.strerror}.") from None
    if isinstance(source, pl.DataFrame):
        return frames.read_polars_frame(source)
    if frames.is_pandas_frame(source):
        return frames.read_pandas_frame(source)
    if isinstance(source, list | tuple):
        return frames.read_records(source)
    raise InputError(f"The data must be a path, a data frame or a list of records, not {type(source).__name__}.")


def _read_file(path: Path, options: TableOptions) -> Cells:
    limits.check_byte_count(path.stat().st_size, "The data file", limits.MAX_BYTES)
    with path.open("rb") as stream:
        prefix = stream.read(signatures.PREFIX_BYTES)
        if prefix.startswith(signatures.PARQUET):
            return read_parquet(path)
        if prefix.startswith(signatures.ZIP):
            from editrules.tables.formats.workbook import read_workbook

            return read_workbook(path, options)
        if format_name := signatures.match_signature(signatures.STATISTICAL, prefix):
            from editrules.tables.formats.statistical import read_statistical

            return read_statistical(path, format_name, options.encoding)
        if description := signatures.match_signature(_UNSUPPORTED_SIGNATURES, prefix):
            raise InputError(f"The data file is {description}.")
        content = prefix + stream.read()
    encoding = validate_encoding(options.encoding) if options.encoding else detect_encoding(content)
    text = decode_text(content, encoding)
    del content
    is_json = is_json_text(text) or (path.suffix.lower() == ".json" and "{" in text)
    cells = read_json(text) if is_json else read_delimited(text, options)
    return replace(cells, encoding=encoding, is_encoding_detected=not options.encoding)
