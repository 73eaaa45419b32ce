"""Identifies a file's format by its first bytes, because file names can be wrong and uploads may have none."""

import re

PREFIX_BYTES = 512
PARQUET, ZIP = b"PAR1\x15", b"PK\x03\x04"
STATISTICAL = {
    "SAS": rb"\0{12}\xc2\xea\x81\x60",
    "SAS transport": rb"HEADER RECORD\*{7}LIB",
    "Stata": rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01",
    "SPSS": rb"\$FL[23]",
    "SPSS portable": rb"(?s).{0,200}SPSS PORT FILE|.{400,}SPSSPORT",
}
_SUFFIX_SIGNATURES = {
    ".parquet": PARQUET,
    ".xlsx": ZIP,
    ".sas7bdat": STATISTICAL["SAS"],
    ".xpt": STATISTICAL["SAS transport"],
    ".dta": STATISTICAL["Stata"],
    ".sav": STATISTICAL["SPSS"],
    ".por": STATISTICAL["SPSS portable"],
    ".json": rb"(?:\xef\xbb\xbf)?\s*(?:\[\s*)?\{",
}


def match_signature(signatures: dict[str, bytes], prefix: bytes) -> str | None:
    """Return the key of the first of `signatures`, which are regular expressions, that matches `prefix`."""
    return next((name for name, signature in signatures.items() if re.match(signature, prefix)), None)


def infer_suffix(prefix: bytes) -> str:
    """Return the usual file suffix of a table that starts with `prefix`."""
    return match_signature(_SUFFIX_SIGNATURES, prefix) or ".csv"
