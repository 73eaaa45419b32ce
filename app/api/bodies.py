"""Request body parsing. Parts arrive as multipart, which streams to disk, or as the members of a JSON object."""

import re
import shutil
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from enum import Enum
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
from anyio import to_thread
from fastapi import HTTPException, Request
from pydantic import BaseModel, ValidationError
from starlette.datastructures import UploadFile

from app.api import problems
from app.api.dependencies import Service
from app.schemas import NAME_PATTERN
from editrules.errors import InputError
from editrules.options import Options
from editrules.rules.limits import MAX_BYTES
from editrules.tables.period_sources import MAX_PERIODS

REFERENCE_PATTERN = rf"^({NAME_PATTERN})(?:@([1-9][0-9]{{0,8}}))?$"
_JSON_TYPES = {b'"': "string", b"[": "array", b"{": "object", b"n": "null"}
_MAX_TITLE_LENGTH = 100
_FILE_SCHEMA = {"type": "string", "format": "binary"}


class PartKind(Enum):
    """The type of a body part. Each value is the pair (JSON schema, multipart schema)."""

    TABLE = ({"type": ["array", "string"], "items": {"type": "object"}}, _FILE_SCHEMA)
    PERIOD = ({"type": ["string", "array"], "items": {"type": "object"}}, _FILE_SCHEMA)  # may be repeated
    RULES = ({"type": ["string", "array", "object"]}, _FILE_SCHEMA)
    OPTIONS = ({"type": ["object"]},) * 2
    REFERENCE = ({"type": ["string"], "pattern": REFERENCE_PATTERN},) * 2
    ID = ({"type": ["string"]},) * 2
    TITLE = ({"type": ["string"], "maxLength": _MAX_TITLE_LENGTH},) * 2
    FILE = ({"type": list[str]()}, _FILE_SCHEMA)


RULES_PART = (PartKind.RULES, "The rules, as text or a file. In JSON, also a list of lines or typed rules.")
OPTIONS_PART = (PartKind.OPTIONS, "In multipart, a JSON object as text.")
EXAMPLE_RULES = "total == a + b\na >= 0\nb >= 0"
BODY_ERRORS = problems.build_error_responses(400, 413, 415, 507)


@dataclass
class ParsedRequestBody:
    """A request body saved in a scratch directory that a sandbox can use."""

    directory: Path
    options: dict[str, Any]
    part_names: set[str]
    rule_set_reference: str | None = None
    title: str | None = None
    file_name: str | None = None  # of the part "data"
    ids: dict[str, str] = field(default_factory=dict)
    period_parts: list[tuple[str, Path]] = field(default_factory=list)  # in order, and not yet among the inputs

    @property
    def inputs_directory(self) -> Path:
        return self.directory / "inputs"

    @property
    def rules_path(self) -> Path | None:
        return next(self.inputs_directory.glob("rules.*"), None)


@dataclass(frozen=True)
class RequestBodySpec:
    """The body that a route accepts. `parts` maps each part name to its kind and description."""

    parts: Mapping[str, tuple[PartKind, str]]
    required: tuple[str, ...]
    example: dict[str, Any]
    options_model: type[BaseModel] = Options

    def build_openapi_extra(self) -> dict[str, Any]:
        """Return the route's OpenAPI `requestBody` for both encodings."""

        def build_schema(encoding_index: int) -> dict[str, Any]:
            members = {}
            for name, (kind, description) in self.parts.items():
                if encoding_index == 0 and kind is PartKind.FILE:
                    continue
                nullable = encoding_index == 0 and name not in self.required
                member = kind.value[encoding_index]
                if kind is PartKind.OPTIONS:
                    member = member | {"$ref": f"#/components/schemas/{self.options_model.__name__}"}
                member = {"anyOf": [member, {"type": "null"}]} if nullable else member
                members[name] = member | {"description": description}
            return {"type": "object", "properties": members, "required": self.required, "additionalProperties": False}

        content = {
            "application/json": {"schema": build_schema(0), "example": self.example},
            "multipart/form-data": {"schema": build_schema(1)},
        }
        return {"requestBody": {"required": True, "content": content}}

    @asynccontextmanager
    async def parse_request(self, request: Request, service: Service) -> AsyncIterator[ParsedRequestBody]:
        """Yield the validated body. Its directory is deleted on exit."""
        with service.context.scratch.create_directory() as directory:
            media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
            if media_type == "multipart/form-data":
                request.state.body_limit = service.settings.max_upload
                max_part_count = sum(MAX_PERIODS if kind is PartKind.PERIOD else 1 for kind, _ in self.parts.values())
                async with request.form(
                    max_files=max_part_count, max_fields=max_part_count, max_part_size=MAX_BYTES
                ) as form:
                    parts = [(name, *_unpack_form_part(value)) for name, value in form.multi_items()]
                    body = await to_thread.run_sync(self._save_parts, parts, directory)
                    body.file_name = _get_file_name(form.get("data"))
            elif media_type == "application/json":
                parts = await to_thread.run_sync(self._split_json_body, await request.body())
                body = await to_thread.run_sync(self._save_parts, parts, directory)
            else:
                raise HTTPException(415, "The Content-Type must be multipart/form-data or application/json.")
            yield body

    def _split_json_body(self, body: bytes) -> list[tuple[str, BinaryIO, str]]:
        """Return (name, content, suffix) for each member, undecoded so that no number is rounded to a float."""
        parts: list[tuple[str, BinaryIO, str]] = []
        try:
            for name, raw in msgspec.json.decode(body, type=dict[str, msgspec.Raw]).items():
                member = bytes(raw)
                if (json_type := _JSON_TYPES.get(member[:1])) == "null" and name in self.parts:
                    continue
                if name in self.parts and json_type not in (allowed := self.parts[name][0].value[0]["type"]):
                    requirement = f"a JSON {' or '.join(allowed)}" if allowed else "sent as multipart/form-data"
                    raise InputError(f"'{name}' must be {requirement}.")
                if json_type == "string":
                    parts.append((name, BytesIO(msgspec.json.decode(member, type=str).encode()), ".txt"))
                else:
                    parts.append((name, BytesIO(member), ".json"))
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            location = re.search(r"\(byte \d+\)$", str(error))
            raise HTTPException(400, f"The body is not a JSON object{f' {location[0]}' if location else ''}.") from None
        return parts

    def _save_parts(self, parts: list[tuple[str, BinaryIO, str]], directory: Path) -> ParsedRequestBody:
        self._validate_part_names([name for name, _, _ in parts])
        body = ParsedRequestBody(directory, {}, {name for name, _, _ in parts})
        body.inputs_directory.mkdir()
        for name, content, suffix in parts:
            match self.parts[name][0]:
                case PartKind.TABLE | PartKind.FILE | PartKind.PERIOD:  # The format is detected from the content.
                    path = body.inputs_directory / name
                    if self.parts[name][0] is PartKind.PERIOD:
                        body.period_parts.append((name, path := directory / f"period-{len(body.period_parts)}"))
                    with path.open("wb") as file:
                        shutil.copyfileobj(content, file, 2**20)
                case PartKind.RULES:
                    (body.inputs_directory / f"rules{suffix}").write_bytes(_read_bounded_part(name, content))
                case PartKind.OPTIONS:
                    body.options = _parse_options(self.options_model, _read_bounded_part(name, content))
                case PartKind.REFERENCE:
                    body.rule_set_reference = _read_bounded_part(name, content).decode(errors="replace")
                case PartKind.TITLE:
                    body.title = _normalize_title(_read_bounded_part(name, content).decode(errors="replace"))
                case PartKind.ID:
                    body.ids[name] = _read_bounded_part(name, content).decode(errors="replace")
        return body

    def _validate_part_names(self, names: list[str]) -> None:
        if not set(names) <= set(self.parts):
            raise InputError(f"The body has an unknown part. Allowed parts: {', '.join(self.parts)}.")
        single_names = [name for name in names if self.parts[name][0] is not PartKind.PERIOD]
        if len(set(single_names)) < len(single_names):
            raise InputError("The body has a duplicate part name.")
        if missing_names := [name for name in self.required if name not in names]:
            raise InputError(f"The body lacks the part '{missing_names[0]}'.")


def _unpack_form_part(value: UploadFile | str) -> tuple[BinaryIO, str]:
    """Return the content and the file suffix, a format hint."""
    if isinstance(value, str):
        return BytesIO(value.encode()), ".txt"
    suffix = re.search(r"\.[A-Za-z0-9]{1,8}\Z", value.filename or "")
    return value.file, suffix[0] if suffix else ".txt"


def _get_file_name(value: UploadFile | str | None) -> str | None:
    """Return the name without its directories. It is only a label, and never part of a path."""
    name = re.split(r"[/\\]", value.filename or "")[-1] if isinstance(value, UploadFile) else ""
    return _normalize_title(name[-_MAX_TITLE_LENGTH:])


def _read_bounded_part(name: str, content: BinaryIO) -> bytes:
    text = content.read(MAX_BYTES + 1)
    if len(text) > MAX_BYTES:
        raise HTTPException(413, f"The part '{name}' is over the limit of {MAX_BYTES:,} bytes.")
    return text


def _normalize_title(text: str) -> str | None:
    title = " ".join(text.split())
    if len(title) > _MAX_TITLE_LENGTH:
        raise InputError(f"title: the length must be at most {_MAX_TITLE_LENGTH} characters.")
    return "".join(character if character.isprintable() else "\ufffd" for character in title) or None


def _parse_options(model: type[BaseModel], text: bytes) -> dict[str, Any]:
    try:
        options = model.model_validate_json(text.strip() or b"{}", strict=True)
        return options.model_dump(mode="json", exclude_unset=True)
    except ValidationError as error:
        raise problems.convert_validation_error("options", error) from None
