"""JSON records: a list of objects, an object that wraps one such list, or one object per line."""

import json
import re
from decimal import Decimal

from editrules.errors import InputError
from editrules.tables import limits
from editrules.tables.frames import read_records
from editrules.tables.table import Cells

_WHITESPACE = re.compile(r"\s*")


def is_json_text(text: str) -> bool:
    return re.match(r'\s*+(?:\[\s*+[\[{\]]|\{\s*+["}])', text) is not None


def read_json(text: str) -> Cells:
    limits.check_byte_count(len(text), "The JSON file", limits.MAX_MARKUP_BYTES)
    documents = _parse_documents(text)
    if len(documents) == 1 and isinstance(documents[0], list):
        return read_records(documents[0])
    if len(documents) == 1 and isinstance(documents[0], dict):
        nested = [value for value in documents[0].values() if isinstance(value, list | dict)]
        lists = [value for value in nested if isinstance(value, list) and value and isinstance(value[0], dict)]
        if len(lists) == 1:
            return read_records(lists[0])
        if nested:
            raise InputError("The JSON must hold one list of records, each an object of column names and values.")
    return read_records(documents)


def _parse_documents(text: str) -> list[object]:
    decoder = json.JSONDecoder(parse_float=Decimal, parse_int=Decimal, object_pairs_hook=_build_record)
    documents, offset = [], 0
    try:
        while (whitespace := _WHITESPACE.match(text, offset)) and whitespace.end() < len(text):
            document, offset = decoder.raw_decode(text, whitespace.end())
            documents.append(document)
    except json.JSONDecodeError as error:
        raise InputError(f"The JSON is invalid at line {error.lineno}, column {error.colno}.") from None
    except RecursionError:
        raise InputError("The JSON is nested too deeply. It must be a list of flat records.") from None
    except ArithmeticError:
        raise InputError("The JSON holds a number whose exponent is out of range.") from None
    return documents


def _build_record(pairs: list[tuple[str, object]]) -> dict[str, object]:
    record: dict[str, object] = {}
    for name, value in pairs:
        if name in record:
            raise InputError(f"A JSON record gives '{name}' twice.")
        record[name] = value
    return record
