"""Parquet."""

from pathlib import Path

import polars as pl

from editrules.errors import InputError
from editrules.tables import limits
from editrules.tables.frames import read_polars_frame
from editrules.tables.table import Cells


def read_parquet(path: Path) -> Cells:
    try:
        scan = pl.scan_parquet(path.resolve(), glob=False, hive_partitioning=False)
        limits.check_shape(scan.select(pl.len()).collect().item(), len(scan.collect_schema()))
        frame = scan.collect()
    except pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError:
        raise InputError("The Parquet file is damaged or truncated.") from None
    # Dictionary encoding stores repeated text once, so a small file can expand greatly.
    text_columns = (column.cast(pl.String) for column in frame if column.dtype in (pl.String, pl.Categorical, pl.Enum))
    byte_count = sum(int(column.str.len_bytes().cast(pl.Int64).sum()) for column in text_columns)
    limits.check_byte_count(byte_count, "The text in the Parquet file", limits.MAX_BYTES)
    return read_polars_frame(frame)
