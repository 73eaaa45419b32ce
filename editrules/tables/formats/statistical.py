"""SAS, Stata and SPSS. Each package's own missing values are missing, and value labels are kept beside the values."""

import mmap
import re
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
import pyreadstat

from editrules.errors import InputError
from editrules.tables import limits
from editrules.tables.formats.encoding import decode_text, detect_encoding, validate_encoding
from editrules.tables.frames import read_polars_frame
from editrules.tables.table import Cells

_SECONDS_PER_DAY = 86_400
_MAX_SECONDS = 200_000 * 366 * _SECONDS_PER_DAY  # polars holds dates within about 260,000 years
_BYTE_ENCODING = "iso-8859-1"  # maps each byte to one character, so the bytes can be recovered


class _Calendar(NamedTuple):
    """How a package stores times: the patterns of its display formats, and the unit of each in seconds."""

    epoch: datetime
    duration_format: str
    datetime_format: str
    date_format: str
    time_unit: float
    date_unit: float


_SAS = _Calendar(
    datetime(1960, 1, 1),
    duration_format=r"(?:TIME|TIMEAMPM|HHMM|HOUR|MMSS|TOD|(?:[BE]|IS)8601TM)[\d.]*$",
    datetime_format=r"(?:DATETIME|DATEAMPM|MDYAMPM|NLDATM|DT[A-Z]+|(?:[BE]|IS)8601D[NTXZ])[\d.]*$",
    date_format=r"(?:DATE|NLDATE|(?:DDMMYY|MMDDYY|YYMMDD|YYMM|MMYY|YYQ)[BCDNPS]?|MONYY|YYMON|JULIAN"
    r"|(?:WEEK|WORD)DAT[EX]|(?:[BE]|IS)8601DA)[\d.]*$",
    time_unit=1,
    date_unit=_SECONDS_PER_DAY,
)
_SPSS = _Calendar(datetime(1582, 10, 14), "[DM]?TIME", "DATETIME|YMDHMS", "[AEJS]?DATE|QYR|MOYR|WKYR", 1, 1)
_STATA = _Calendar(datetime(1960, 1, 1), r"%-?t[cC][HhMmSs:.]+$", "%-?t[cC]", "%-?t?d", 1e-3, _SECONDS_PER_DAY)
_FORMATS: dict[str, tuple[Any, _Calendar]] = {
    "SAS": (pyreadstat.read_sas7bdat, _SAS),
    "SAS transport": (pyreadstat.read_xport, _SAS),
    "Stata": (pyreadstat.read_dta, _STATA),
    "SPSS": (pyreadstat.read_sav, _SPSS),
    "SPSS portable": (lambda path, *args, encoding, **options: pyreadstat.read_por(path, *args, **options), _SPSS),
}


def read_statistical(path: Path, format_name: str, encoding: str | None) -> Cells:
    """Read a file of the format `format_name`. `encoding` overrides the one that it declares, or that is detected."""
    if format_name == "SAS transport":
        _require_single_member(path)
    encoding = validate_encoding(encoding) if encoding else None
    is_undeclared = _lacks_declared_encoding(path, format_name)
    is_detected = is_undeclared and not encoding
    reader_encoding = _BYTE_ENCODING if is_undeclared else encoding
    _, metadata = _call_reader(path, format_name, reader_encoding, metadata_only=True)
    limits.check_shape(metadata.number_rows or 0, metadata.number_columns)
    frame, metadata = _call_reader(path, format_name, reader_encoding)
    frame = frame.with_columns(_restore_type(column, metadata, _FORMATS[format_name][1]) for column in frame)
    value_labels = {
        name: {str(value).removesuffix(".0"): label for value, label in labels.items()}
        for name, labels in metadata.variable_value_labels.items()
    }
    if is_undeclared:
        frame, value_labels, encoding = _decode_strings(frame, value_labels, encoding)
    encoding = encoding or (metadata.file_encoding or "").lower() or None
    cells = read_polars_frame(frame)
    return replace(cells, value_labels=value_labels, encoding=encoding, is_encoding_detected=is_detected)


def _require_single_member(path: Path) -> None:
    """The library would read the headers and records of a second data set as records of the first."""
    marker = b"HEADER RECORD*******MEMB"
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if content.find(marker, content.find(marker) + 1) >= 0:
            raise InputError("The SAS transport file has more than one member. Export the one data set to edit.")


def _lacks_declared_encoding(path: Path, format_name: str) -> bool:
    """Return True for SAS transport files, and for those of Stata 13 and earlier."""
    with path.open("rb") as file:
        release = re.match(rb"<stata_dta><header><release>(\d+)", file.read(40))
    return format_name == "SAS transport" or (format_name == "Stata" and (not release or int(release[1]) < 118))


def _call_reader(
    path: Path, format_name: str, encoding: str | None, *, metadata_only: bool = False
) -> tuple[pl.DataFrame, Any]:
    read_file = _FORMATS[format_name][0]
    try:
        # The library's own conversion wraps durations at 24 hours, and fails on dates after the year 9999.
        frame, metadata = read_file(
            str(path), metadata_only, encoding=encoding, output_format="polars", disable_datetime_conversion=True
        )
    except Exception:  # a damaged file fails in any of the library's layers, each with its own errors
        raise InputError(f"The {format_name} file is damaged, or its text needs the option 'encoding'.") from None
    return frame, metadata


def _restore_type(column: pl.Series, metadata: Any, calendar: _Calendar) -> pl.Series:
    if not column.dtype.is_numeric():
        return column
    display_format = metadata.original_variable_types.get(column.name) or ""
    is_duration = re.match(calendar.duration_format, display_format)
    is_time = is_duration or re.match(calendar.datetime_format, display_format)
    if is_time or re.match(calendar.date_format, display_format):
        seconds = column.cast(pl.Float64).fill_nan(None) * (calendar.time_unit if is_time else calendar.date_unit)
        if not (seconds.abs() > _MAX_SECONDS).any():
            duration = ((seconds * 1000).round().cast(pl.Int64) * 1000).cast(pl.Duration("us"))
            if is_duration:
                return duration
            times = pl.select((pl.lit(calendar.epoch) + duration).alias(column.name)).to_series()
            return times if is_time else times.cast(pl.Date)
    # Stata's default type is float32. As float64, its 0.1 would be 0.100000001490116.
    return column.cast(pl.Float32) if metadata.readstat_variable_types[column.name] == "float" else column


def _decode_strings(
    frame: pl.DataFrame, value_labels: dict[str, dict[str, str]], encoding: str | None
) -> tuple[pl.DataFrame, dict[str, dict[str, str]], str]:
    """Decode again the strings that were read as `_BYTE_ENCODING`, and return the encoding used."""
    texts = [*frame.columns, *(label for labels in value_labels.values() for label in labels.values())]
    for column in frame.select(pl.col(pl.String)):
        texts += column.filter(column.str.contains(r"[^\x00-\x7f]")).unique(maintain_order=True).to_list()
    raw = {text: text.encode(_BYTE_ENCODING) for text in texts if not text.isascii()}
    encoding = encoding or detect_encoding(b"\n".join(raw.values()))
    decoded = {text: decode_text(content, encoding) for text, content in raw.items()}
    frame = frame.with_columns(pl.col(pl.String).replace(decoded)).rename(decoded, strict=False)
    value_labels = {
        decoded.get(name, name): {value: decoded.get(label, label) for value, label in labels.items()}
        for name, labels in value_labels.items()
    }
    return frame, value_labels, encoding
