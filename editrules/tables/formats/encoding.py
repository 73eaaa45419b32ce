"""Bytes to text."""

import codecs
import re
from io import BytesIO
from itertools import filterfalse, islice

import chardet

from editrules.errors import InputError

# Unicode and the Windows code pages. Big5 and cp1257 are omitted, because short Western text is often taken for them.
_DETECTED_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-32"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "gb18030", "cp932", "cp949"),
)
_NON_ASCII_CELL = re.compile(rb"(?<![^\t\n\r,;|])[^\t\n\r,;|\x80-\xff]*+[\x80-\xff][^\t\n\r,;|]*")
_SAMPLE_LINE_COUNT = 2_000
_PADDING = re.compile(r'\0(?<!\0\0)\0*+(?=[",;|\t\r\n]|$)')  # fixed-width exports pad cells with NULs


def detect_encoding(data: bytes) -> str:
    """Return the codec of `data`. The detector gets the non-ASCII cells, which a table's digits would outweigh."""
    lines = () if data.isascii() else filterfalse(bytes.isascii, BytesIO(data))
    cells = (cell for line in islice(lines, _SAMPLE_LINE_COUNT) for cell in _NON_ASCII_CELL.findall(line))
    sample = b" ".join(dict.fromkeys(cells))
    return validate_encoding(chardet.detect(sample, include_encodings=_DETECTED_ENCODINGS)["encoding"] or "utf-8")


def decode_text(data: bytes, encoding: str | None = None) -> str:
    """Decode `data` with `encoding`, or by default with the detected one, and remove any byte-order mark."""
    encoding = validate_encoding(encoding) if encoding else detect_encoding(data)
    error = InputError(f"The file is not text in {encoding}. Save it as UTF-8, or set the option 'encoding'.")
    try:
        text = data.decode(encoding)
    except UnicodeError, LookupError:
        raise error from None
    if "\0" in text and "\0" in (text := _PADDING.sub("", text)):
        raise error
    return text.lstrip("\ufeff")


def validate_encoding(encoding: str) -> str:
    """Return the canonical codec name of `encoding`."""
    try:
        return codecs.lookup(encoding).name.removesuffix("-sig")
    except LookupError, ValueError:
        raise InputError(f"The option 'encoding' names '{encoding}', which is not a known encoding.") from None
