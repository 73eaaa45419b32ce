"""Banff edits as rows of a table, and the Banff Processor's metadata: its edits, edit groups and job steps."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple
from xml.etree import ElementTree

from editrules.rules.errors import build_rule_error, suggest_name
from editrules.rules.formats import banff
from editrules.rules.formats.strata import restrict_to_stratum
from editrules.rules.language.reader import Reader
from editrules.rules.language.tokens import quote_name

EDIT_COLUMNS = ("leftside", "operator", "rightside")
PROCESSOR_FILES = ("edits.xml", "editgroups.xml", "jobs.xml")
_RESERVED_COLUMNS = (*EDIT_COLUMNS, "editid", "editgroupid", "modifier")
_ALL_GROUPS = "*"
# In a prorating edit, "2a:I" is the field a with the weight 2 and the modifier I. The weight is no coefficient.
_PRORATING_ANNOTATION = re.compile(r"(?i)(?<![\w.])(?:\d++\.?\d*+|\.\d++)(?!e[-+]?\d)\s*+(?=[a-z_])|:\s*+[aino]\b")

Row = Mapping[str, str]


class EditRow(NamedTuple):
    line: int
    cells: Row  # by header


def _get_cell(row: Row, column: str) -> str:
    return next((cell for name, cell in row.items() if name.lower() == column), "")


def _format_edit(reader: Reader, edit: EditRow) -> str:
    edit_id, modifier, left, operator, right = (
        _get_cell(edit.cells, column) for column in ("editid", "modifier", *EDIT_COLUMNS)
    )
    if modifier.lower() not in ("", *banff.MODIFIERS):
        raise build_rule_error("The column 'modifier' must be PASS, FAIL or empty.", line=edit.line or None)
    if operator == "=" and _PRORATING_ANNOTATION.search(left):
        left = _PRORATING_ANNOTATION.sub("", left)
        reader.notes.append(
            "A prorating edit was read as a balance. Its weights and modifiers were not used: the model decides which "
            "parts change. To keep a field as reported, list it in the option 'trusted'."
        )
    heading = f"{quote_name(reader.make_unique_name(edit_id))}: " if edit_id else ""
    return f"{heading}{modifier}{': ' * bool(modifier)}{left} {operator} {right};"


def _read_edits(reader: Reader, edits: Iterable[EditRow], field_spellings: dict[str, str]) -> None:
    for edit in edits:
        with reader.collect_errors(None, edit.line), restrict_to_stratum(reader, edit.cells, _RESERVED_COLUMNS):
            banff.read_edits(reader, _format_edit(reader, edit), field_spellings, edit.line)


def _select_named_groups(reader: Reader, known_groups: Iterable[str]) -> set[str]:
    """Return the groups in the option `edit_groups`, in lower case."""
    known = {group.lower(): group for group in known_groups}
    for name in reader.options.edit_groups:
        if name != _ALL_GROUPS and name.lower() not in known:
            message = f"The option 'edit_groups' names '{name}', but there is no such edit group."
            raise build_rule_error(message, suggest_name(name, known.values()))
    reader.has_edit_groups = True
    return set(known) if _ALL_GROUPS in reader.options.edit_groups else set(map(str.lower, reader.options.edit_groups))


def read_edit_table(reader: Reader, edits: Sequence[EditRow]) -> None:
    """Add a table of edits. If it has the column `editgroupid`, the option `edit_groups` selects among its rows."""
    if reader.options.edit_groups:
        selected = _select_named_groups(reader, (_get_cell(edit.cells, "editgroupid") for edit in edits))
        edits = [edit for edit in edits if _get_cell(edit.cells, "editgroupid").lower() in selected]
    field_spellings: dict[str, str] = {}
    _read_edits(reader, edits, field_spellings)
    banff.add_sign_rules(reader, field_spellings.values())


def looks_like_xml(text: str) -> bool:
    return bool(re.match(r"\s*<[?A-Za-z]", text))


def _parse_metadata(text: str) -> dict[str, list[Row]]:
    """Return the rows of each metadata table in `text`, which holds one XML document or several in sequence."""
    # Within an element no document type can be declared, so there are no entities to expand.
    try:
        root = ElementTree.fromstring(f"<files>{re.sub(r'\ufeff|<[?]xml[^<>]*>', '', text)}</files>")
    except ElementTree.ParseError as error:
        raise build_rule_error(f"The Banff Processor's metadata are not well-formed XML: {error}.") from None
    tables: dict[str, list[Row]] = defaultdict(list)
    for row in root.iterfind("*/*"):
        tables[row.tag.lower()].append({cell.tag.lower(): " ".join((cell.text or "").split()) for cell in row})
    return tables


def _list_editing_steps(jobs: Sequence[Row]) -> list[Row]:
    return [step for step in jobs if step.get("editgroupid") and step.get("process", "").lower() != "verifyedits"]


def _select_job_groups(jobs: Sequence[Row]) -> set[str]:
    """Return the groups that the steps of the only job use. A job that another one calls is part of it."""
    steps = _list_editing_steps(jobs)
    if not steps:
        raise build_rule_error(
            "No job step says which edit groups apply.",
            f"Keep {', '.join(PROCESSOR_FILES)} in one directory or join them into one file, or set the option "
            f"'edit_groups' ('{_ALL_GROUPS}' for every edit).",
        )
    called = {step.get("specid", "").lower() for step in jobs if step.get("process", "").lower() == "job"}
    if len(job_ids := {step.get("jobid", "").lower() for step in jobs} - called) > 1:
        message = f"The metadata define {len(job_ids)} jobs, whose edit groups may be meant for different records."
        raise build_rule_error(message, "Name the groups to apply in the option 'edit_groups'.")
    return {step["editgroupid"].lower() for step in steps}


def read_processor_metadata(reader: Reader, text: str) -> None:
    """Add the edits of the groups that the job's steps use, or of those in the option `edit_groups`.

    A group's fields must not be negative, unless every step that uses the group accepts negative values.
    """
    tables = _parse_metadata(text)
    edits = {row.get("editid", "").lower(): row for row in tables["edits"]}
    if not edits or len(edits) < len(tables["edits"]):
        cause = "two edits with one editid" if edits else "no edits"
        raise build_rule_error(f"The XML has {cause}.", f"Give the Banff Processor's {PROCESSOR_FILES[0]}.")
    members: dict[str, list[str]] = defaultdict(list)
    for row in tables["editgroups"]:
        members[row.get("editgroupid", "").lower()].append(row.get("editid", "").lower())
    selected = _select_named_groups(reader, members) if reader.options.edit_groups else set[str]()
    if _ALL_GROUPS in reader.options.edit_groups:
        members[_ALL_GROUPS] = [key for key in edits if not any(key in group for group in members.values())]
        selected.add(_ALL_GROUPS)
    selected = selected or _select_job_groups(tables["jobs"])
    for group in sorted(selected):
        if group not in members or not edits.keys() >= set(members[group]):
            raise build_rule_error(f"The edit group '{group}' is not defined, or lists an edit that is not.")

    accepts_negative: dict[str, bool] = {}
    for step in _list_editing_steps(tables["jobs"]):
        group, accepts = step["editgroupid"].lower(), step.get("acceptnegative", "").lower() in ("y", "true")
        accepts_negative[group] = accepts and accepts_negative.get(group, True)
    used = {key for group in selected for key in members[group]}
    restricted = {key for group in selected if not accepts_negative.get(group) for key in members[group]}
    field_spellings: dict[str, str] = {}
    for keys in restricted, used - restricted:
        rows = ({name: row.get(name, "") for name in _RESERVED_COLUMNS} for key, row in edits.items() if key in keys)
        _read_edits(reader, (EditRow(0, row) for row in rows), field_spellings)
        if keys is restricted:
            non_negative_fields = list(field_spellings.values())
    banff.add_sign_rules(reader, non_negative_fields, "each field of a group whose step does not accept negatives")
    if unused_groups := sorted(members.keys() - selected):
        reader.notes.append(
            f"{len(used)} of {len(edits)} edits apply. These edit groups were left out: {', '.join(unused_groups)}. "
            "The option 'edit_groups' selects groups."
        )
