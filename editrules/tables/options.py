"""Options for reading a table."""

from typing import Literal

from pydantic import BaseModel, Field


class TableOptions(BaseModel):
    id: str | None = Field(None, description="The column that names each record; by default 'id', else row numbers.")
    missing: list[str] = Field([], description="Your own codes for a missing value: CODE, or COLUMN=CODE.")
    not_applicable: list[str] = Field(
        [], description="Your code for a question that does not apply: CODE, or COLUMN=CODE. By default it is a blank."
    )
    decimal: Literal["point", "comma"] | None = Field(None, description="The decimal mark, if the data are ambiguous.")
    separator: str | None = Field(
        None,
        pattern=r"^(tab|[\t ,;:|~^!#])$",
        description="The cell separator of a text file: one character, or 'tab'.",
    )
    encoding: str | None = Field(None, description="The encoding of the file. By default it is detected.")
    header_row: int | None = Field(None, ge=1, description="The row of column names, if it is not detected.")
    sheet: str | None = Field(None, description="The sheet to read, if several in the workbook hold a table.")
