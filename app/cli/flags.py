"""Command-line flags generated from an options model, so that a new option needs no code here."""

import argparse
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from editrules.errors import InputError
from editrules.options import SIDE_TABLES, Options


def add_options(parser: argparse.ArgumentParser, model: type[BaseModel]) -> None:
    """Add a flag for each field of `model`. Lists are split at commas, and mappings are JSON."""
    group = parser.add_argument_group("options of the method")
    for name, schema in model.model_json_schema()["properties"].items():
        default = schema.get("default")
        default_text = "" if default in (None, [], {}) else f" Default: {default}."
        text = (schema.get("description", "") + default_text).replace("%", "%%")
        group.add_argument(
            _format_flag(name), dest=name, default=argparse.SUPPRESS, help=text, **_get_argument_settings(schema)
        )


def parse_options(args: argparse.Namespace, model: type[BaseModel]) -> dict[str, Any]:
    """Return the options supplied on the command line, validated against `model`."""
    supplied = {name: getattr(args, name) for name in model.model_fields if hasattr(args, name)}
    try:
        return model.model_validate(supplied).model_dump(mode="json", exclude_unset=True)
    except ValidationError as error:
        messages = [
            " ".join([*map(_format_flag, detail["loc"][:1]), *map(str, detail["loc"][1:])]) + f": {detail['msg']}"
            for detail in error.errors()
        ]
        raise InputError("; ".join(message.removeprefix(": ") for message in messages)) from None


def add_batch_arguments(
    parser: argparse.ArgumentParser, output_metavar: str = "DIR", output_help: str = "The directory for the result."
) -> None:
    """Add the arguments that `run`, `fit` and `submit` share: the tables, the output path and the options."""
    parser.add_argument("data", type=parse_existing_file, metavar="DATA", help="The batch.")
    parser.add_argument("--out", type=Path, required=True, metavar=output_metavar, help=output_help)
    add_previous_argument(parser)
    for name, text in SIDE_TABLES.items():
        if name != "previous":
            parser.add_argument(_format_flag(name), dest=name, type=parse_existing_file, metavar="FILE", help=text)
    add_options(parser, Options)


def add_previous_argument(parser: argparse.ArgumentParser) -> None:
    """Add `--previous`, which is repeated for each period."""
    description = f"{SIDE_TABLES['previous']} Repeat the flag for each. With `submit`, also a job's id."
    parser.add_argument("--previous", action="append", type=_parse_period, metavar="PATH", help=description)


def _parse_period(text: str) -> Path | str:
    if Path(text).is_dir():
        return Path(text)
    return text if re.fullmatch("[0-9a-f]{32}", text) and not Path(text).exists() else parse_existing_file(text)


def get_side_tables(args: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in SIDE_TABLES if getattr(args, name)}


def parse_existing_file(text: str) -> Path:
    path = Path(text)
    if not path.exists() or path.is_dir():
        raise argparse.ArgumentTypeError(f"there is no file {text}")
    return path


def create_integer_parser(minimum: int, maximum: int) -> Callable[[str], int]:
    def parse_integer(text: str) -> int:
        if not (text.isdecimal() and minimum <= int(text) <= maximum):
            raise argparse.ArgumentTypeError(f"expected an integer from {minimum} to {maximum}")
        return int(text)

    return parse_integer


def _format_flag(name: str | int) -> str:
    return "--" + str(name).replace("_", "-")


def _get_argument_settings(schema: dict[str, Any]) -> dict[str, Any]:
    """Return the `add_argument` keywords for a JSON schema. Scalars stay strings, for pydantic to convert."""
    if "contentMediaType" in schema:
        return {"type": parse_existing_file, "metavar": "FILE"}
    schema = schema.get("anyOf", [schema])[0]
    if "enum" in schema:
        return {"choices": [str(choice) for choice in schema["enum"]]}
    match schema.get("type"):
        case "boolean":
            return {"action": argparse.BooleanOptionalAction}
        case "array":
            return {"action": "extend", "type": parse_list, "metavar": "A,B"}
        case "object" | None:
            return {"type": _parse_json, "metavar": "JSON"}
        case "integer" | "number":
            return {"metavar": "N"}
        case _:
            return {"metavar": "TEXT"}


def parse_list(text: str) -> list[Any]:
    """Split `text` at commas, or parse it as a JSON list, whose items may contain commas."""
    return list(_parse_json(text)) if text.startswith("[") else [item.strip() for item in text.split(",")]


def _parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise argparse.ArgumentTypeError(f"not JSON: {error}") from None
