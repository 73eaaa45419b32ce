"""The model file: an uncompressed zip of `model.json` and NumPy arrays. Its content is validated, never executed."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from typing import IO, Any
from zipfile import ZIP_STORED, ZipFile, ZipInfo

import numpy as np
from numpy.lib import format as npy

from editrules.errors import InputError
from editrules.persistence.migration import migrate_format_1
from editrules.persistence.schema import FORMAT_VERSION, Arrays, ArraySpec, ModelHeader, build_array_specs
from editrules.persistence.stored_patterns import are_patterns_valid

MAX_BYTES = 2**30
_MAX_HEADER_BYTES = 64 * 2**20
_MAX_TOTAL_DRAWS = 400  # over all chains; 32 chains on a small batch have 384
_HEADER_FILE_NAME = "model.json"


class CorruptModelError(InputError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"The model file is damaged, or was not made by editrules: {cause}.")


@contextmanager
def wrap_archive_errors(cause: str) -> Iterator[None]:
    """Convert any exception but `MemoryError` to `CorruptModelError`, as a corrupt file can raise any type."""
    try:
        yield
    except CorruptModelError, MemoryError:
        raise
    except Exception:
        raise CorruptModelError(cause) from None


def _create_member(name: str) -> ZipInfo:
    member = ZipInfo(name)  # The default timestamp is constant.
    member.create_system = 3
    return member


def write_archive(header: ModelHeader, arrays: Arrays) -> bytes:
    """Return the bytes of the model file. Equal models give equal bytes."""
    content = BytesIO()
    with ZipFile(content, "w") as archive:
        archive.writestr(_create_member(_HEADER_FILE_NAME), header.model_dump_json())
        for name in build_array_specs(header):
            with archive.open(_create_member(f"{name}.npy"), "w") as member:
                npy.write_array(member, arrays[name], (1, 0), allow_pickle=False)
    return content.getvalue()


def _read_array(member: IO[bytes], name: str, array_spec: ArraySpec) -> Any:
    shape, minimum, maximum, dtype, *_ = array_spec
    if npy.read_magic(member) != (1, 0) or npy.read_array_header_1_0(member) != (shape, False, np.dtype(dtype)):
        raise CorruptModelError(f"the array '{name}' has the wrong shape or type")
    array = np.frombuffer(member.read(math.prod(shape) * np.dtype(dtype).itemsize), dtype).reshape(shape)
    if not ((array >= minimum) & (array <= maximum)).all():
        raise CorruptModelError(f"the array '{name}' has a number out of range")
    return array


def _validate_header(header: ModelHeader) -> None:
    numeric_columns = {column for column, categories in enumerate(header.column_categories) if categories is None}
    if len(numeric_columns.intersection(header.dimension_columns)) < len(header.dimension_columns):
        raise CorruptModelError("its dimensions are not among its numeric columns")
    if (
        len(header.component_counts) != header.options.get("chains")
        or len(header.component_counts) * header.draw_count > _MAX_TOTAL_DRAWS
    ):
        raise CorruptModelError("its chains and draws do not agree")
    if not are_patterns_valid(header):
        raise CorruptModelError("its error patterns are not those of its fields")
    if (groups := header.groups) and not len(groups.node_counts) == len(groups.table_sizes) == header.options["chains"]:
        raise CorruptModelError("its chains and trees do not agree")


def read_archive(file: IO[bytes]) -> tuple[ModelHeader, Arrays]:
    """Return the validated header and arrays of `file`. Raise `InputError` if it is too large or invalid."""
    if file.seek(0, 2) > MAX_BYTES:
        raise InputError(f"The model file is over the limit of {MAX_BYTES // 2**20:,} MiB.")
    with wrap_archive_errors(f"it is no zip file with a '{_HEADER_FILE_NAME}'"):
        archive = ZipFile(file)
        members = archive.infolist()
        if (
            any(entry.compress_type != ZIP_STORED for entry in members)
            or sum(entry.file_size for entry in members) > MAX_BYTES
        ):
            raise CorruptModelError("it is compressed")
        with archive.open(_HEADER_FILE_NAME) as member:
            document = json.loads(member.read(_MAX_HEADER_BYTES))
        version = int(document["format_version"])
    if not 1 <= version <= FORMAT_VERSION:
        raise InputError(
            f"The model file has format {version}, and this version of editrules reads formats 1 to {FORMAT_VERSION}. "
            "Use the version that made it, or fit the model again."
        )
    with wrap_archive_errors(f"'{_HEADER_FILE_NAME}' has the wrong content"):
        header = ModelHeader.model_validate(document, by_alias=True, by_name=False)
    _validate_header(header)
    arrays = {}
    for name, array_spec in build_array_specs(header).items():
        with wrap_archive_errors(f"the array '{name}' cannot be read"), archive.open(f"{name}.npy") as member:
            arrays[name] = _read_array(member, name, array_spec)
    return migrate_format_1(header, arrays) if version == 1 else (header, arrays)
