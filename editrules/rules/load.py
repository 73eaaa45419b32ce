"""Loading of rules from text, files, typed JSON and tables."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path, PurePath

import polars as pl

from editrules.errors import InputError
from editrules.rules.errors import build_rule_error
from editrules.rules.formats import banff, banff_tables, r_validate, tabular, typed_json
from editrules.rules.formats.table_layout import Line
from editrules.rules.language.reader import Reader
from editrules.rules.limits import MAX_BYTES, MAX_NESTING
from editrules.rules.options import RuleOptions
from editrules.rules.ruleset import RuleSet
from editrules.tables import frames
from editrules.tables.formats.encoding import decode_text

_FILE_NAME = r"(?i)[^<>=!\n]{1,999}\.(rules?|txt|r|ya?ml|json|csv|tsv|banff|xml)"
_SUFFIXES = {".json": "json", ".banff": "banff", ".csv": "table", ".tsv": "table", ".r": "text", ".yaml": "text"}


def load_rules(source: object, options: RuleOptions | None = None) -> RuleSet:
    """Read and validate rules.

    Parameters
    ----------
    source
        Rule text, a Path, typed JSON, a data frame of rules, or a list of these. A str is always rule text, never a
        file name. A RuleSet is returned unchanged, and None gives an empty one.
    options
        The format, the names of soft rules, and other options that affect reading.
    """
    if isinstance(source, RuleSet):
        return source
    loader = _Loader(options)
    if source is not None:
        loader.read_source(source)
    return loader.build_ruleset(allow_empty=source is None)


def load_upload(content: bytes | str, file_name: str | None = None, options: RuleOptions | None = None) -> RuleSet:
    """Read uploaded rules, without opening any file.

    Parameters
    ----------
    content
        The uploaded text or bytes.
    file_name
        Used in messages and as a hint at the format.
    options
        As for `load_rules`.
    """
    loader = _Loader(options)
    loader.read_content(content, file_name, None)
    return loader.build_ruleset()


class _Loader:
    def __init__(self, options: RuleOptions | None) -> None:
        self.reader = Reader(options or RuleOptions())
        self.format = self.reader.options.rules_format
        self.opened_paths: set[Path] = set()
        self.include_depth = 0

    def build_ruleset(self, allow_empty: bool = False) -> RuleSet:
        ruleset = self.reader.build_ruleset()
        if not (ruleset.rules or allow_empty):
            raise build_rule_error("There are no rules.")
        return ruleset

    def read_source(self, source: object) -> None:
        if isinstance(source, str) and re.fullmatch(_FILE_NAME, source):
            raise build_rule_error("This looks like a file's name, not like rules.", "In Python, pass a pathlib.Path.")
        if isinstance(source, str | bytes):
            self.read_content(source, None, None)
        elif isinstance(source, PathLike):
            self._read_file(Path(source))
        elif isinstance(source, pl.DataFrame) or frames.is_pandas_frame(source):
            self._read_frame(source, self.format if self.format in tabular.TABLE_KINDS else None)
        elif isinstance(source, Mapping):
            self._read_mapping(source)
        elif isinstance(source, list | tuple):
            self._read_list(source)
        else:
            raise InputError(f"Rules must be text, a path, a list, a dict or a table, not {type(source).__name__}.")

    def read_content(self, content: bytes | str, file_name: str | None, directory: Path | None) -> None:
        """Read one text. Includes are resolved against `directory`, which is None unless the text is a local file."""
        reader, outer_file = self.reader, self.reader.file
        reader.count_bytes(len(content))
        reader.file = file_name and PurePath(file_name).name[:120]
        with reader.collect_errors(None, None):
            text = _decode_text(content)
            match self._detect_format(text):
                case "json":
                    self._read_json(text)
                case "banff":
                    banff.read_banff(reader, text)
                case "xml":
                    banff_tables.read_processor_metadata(reader, text + self._read_processor_files(directory))
                case "text":
                    r_validate.read_blocks(reader, text, lambda name: self._include_file(name, directory))
                case kind:
                    tabular.read_tables(reader, text, None if kind == "table" else kind)
        reader.file = outer_file

    def _read_processor_files(self, directory: Path | None) -> str:
        """Return the text of the edit groups and jobs that lie beside a local file of Banff Processor edits."""
        edits_name, *other_names = banff_tables.PROCESSOR_FILES
        if directory is None or str(self.reader.file).lower() != edits_name:
            return ""
        contents = [_read_bytes(path) for path in sorted(directory.iterdir()) if path.name.lower() in other_names]
        self.reader.count_bytes(sum(map(len, contents)))
        return "".join(map(_decode_text, contents))

    def _detect_format(self, text: str) -> str:
        if banff_tables.looks_like_xml(text):
            return "xml"
        if self.format and not self.include_depth:
            return self.format
        if suffix_format := _SUFFIXES.get(PurePath(self.reader.file or "").suffix.lower()):
            return suffix_format
        if re.match(r"""\s*(\[|\{\s*["}])""", text):
            return "json"
        if tabular.looks_like_table(text):
            return "table"
        if banff.looks_like_banff(text):
            return "banff"
        if banff.could_be_banff(text):
            self.reader.notes.append("The rules were read as plain rules. For Banff edits, set 'rules_format'.")
        return "text"

    def _read_file(self, path: Path) -> None:
        with _report_file_errors(path):
            if (resolved_path := path.resolve()) in self.opened_paths:
                return
        self.opened_paths.add(resolved_path)
        self.read_content(_read_bytes(path), path.name, path.parent)

    def _include_file(self, name: str, directory: Path | None) -> None:
        if directory is None:
            raise build_rule_error("'include' works only in a local rule file.", "Put the included rules in this text.")
        if self.include_depth >= MAX_NESTING:
            raise build_rule_error(f"Files include each other more than {MAX_NESTING} deep.")
        self.include_depth += 1
        try:
            self._read_file(directory / name)
        finally:
            self.include_depth -= 1

    def _read_json(self, text: str) -> None:
        parsed = typed_json.parse_json(text)
        self.reader.count_bytes(-len(text))  # each rule is counted when it is converted to text
        if isinstance(parsed, Mapping):
            self._read_mapping(parsed)
        elif isinstance(parsed, list):
            self._read_list(parsed)
        else:
            raise build_rule_error("JSON rules are a list, or an object with the key 'rules'.")

    def _read_mapping(self, source: Mapping[object, object]) -> None:
        if source.keys() & {"type", "expr", "if"}:
            typed_json.read_typed_rule(self.reader, source, 1)
            return
        for key, value in source.items():
            if key == "rules" and isinstance(value, list | tuple):
                self._read_list(value)
            elif key in tabular.TABLE_KINDS and not isinstance(value, str):
                self._read_frame(value, str(key))
            elif isinstance(value, str):
                typed_json.read_typed_rule(self.reader, {"name": key, "expr": value}, 0)
            else:
                raise build_rule_error(
                    f"'{str(key)[:40]}' is not a part of typed rules.", "Put the list of rules under 'rules'."
                )

    def _read_list(self, entries: Sequence[object]) -> None:
        texts = [entry for entry in entries if isinstance(entry, str)]
        if len(texts) == len(entries) and sum(map(len, texts)) <= MAX_BYTES:
            joined = "\n".join(text.replace("\n", " ") + ";" * (self.format == "banff") for text in texts)
            if self.format == "banff" or (not self.format and banff.looks_like_banff(joined)):
                banff.read_banff(self.reader, joined)
                return
        for position, entry in enumerate(entries, 1):
            if isinstance(entry, str):
                self.reader.count_bytes(len(entry) + 1)
                self.reader.read_text(_decode_text(entry), line=position)
            elif isinstance(entry, PathLike | pl.DataFrame) or frames.is_pandas_frame(entry):
                self.read_source(entry)
            else:
                typed_json.read_typed_rule(self.reader, entry, position)

    def _read_frame(self, source: object, kind: str | None) -> None:
        if isinstance(source, pl.DataFrame):
            frame = frames.read_polars_frame(source).frame
        elif frames.is_pandas_frame(source):
            frame = frames.read_pandas_frame(source).frame
        elif isinstance(source, list):
            frame = frames.read_records(source).frame
        else:
            raise build_rule_error(f"The table '{kind}' must be a data frame or a list of records.")
        self.reader.count_bytes(frame.height * frame.width)
        rows = [frame.columns, *([cell or "" for cell in row] for row in frame.iter_rows())]
        if frame.width:
            with self.reader.collect_errors(None, None):
                tabular.read_lines(self.reader, [Line(*line) for line in enumerate(rows)], kind)


@contextmanager
def _report_file_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, RuntimeError) as error:
        reason = getattr(error, "strerror", None) or "the name is not valid"
        raise build_rule_error(f"The rule file '{path.name}' cannot be read: {reason}.") from None


def _read_bytes(path: Path) -> bytes:
    with _report_file_errors(path), path.open("rb") as stream:
        return stream.read(MAX_BYTES + 1)


def _decode_text(content: bytes | str) -> str:
    try:
        text = decode_text(content) if isinstance(content, bytes) else content.encode().decode()
    except InputError, UnicodeError:
        raise build_rule_error(
            "The rules are not text in a known encoding.", "Save them as UTF-8, and a workbook as CSV."
        ) from None
    return re.sub(r"\r\n?", "\n", text.lstrip("\ufeff"))
