"""The service's settings. Each is read from the environment variable EDITRULES_<NAME>."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

import psutil
from platformdirs import user_data_path
from pydantic import ByteSize, Field, PositiveFloat, PositiveInt, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from editrules.errors import InputError

Size = Annotated[ByteSize, Field(gt=0)]


def _get_default_job_memory() -> ByteSize:
    """Return 80% of the memory of the machine, or of the container if that is smaller."""
    total_bytes = psutil.virtual_memory().total
    with suppress(OSError, ValueError):
        total_bytes = min(total_bytes, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return ByteSize(total_bytes * 0.8)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="EDITRULES_", env_ignore_empty=True, frozen=True)

    data_dir: Path = Field(default_factory=lambda: user_data_path("editrules"))
    database_url: SecretStr | None = None
    broker_url: SecretStr | None = None
    api_key: SecretStr | None = None
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    s3_bucket: str | None = None
    s3_endpoint: str | None = None
    s3_region: str = "us-east-1"
    s3_access_key: SecretStr | None = None
    s3_secret_key: SecretStr | None = None
    s3_proxy_url: SecretStr | None = None

    lease_seconds: float = Field(30, ge=1)
    max_attempts: PositiveInt = 3
    job_seconds: PositiveFloat = 24 * 3600
    job_memory: Size = Field(default_factory=_get_default_job_memory)
    split_from: Size = ByteSize(2 * 2**20)
    check_seconds: PositiveFloat = 60
    retention_days: PositiveFloat | None = None

    max_upload: Size = ByteSize(2 * 2**30)
    max_json: Size = ByteSize(32 * 2**20)
    reads_per_minute: PositiveInt = 60_000
    writes_per_minute: PositiveInt = 1_200


def read_settings() -> Settings:
    """Return the settings from the environment, or raise InputError naming each invalid variable."""
    try:
        return Settings()
    except ValidationError as error:
        messages = (f"EDITRULES_{str(detail['loc'][0]).upper()}: {detail['msg']}" for detail in error.errors())
        raise InputError("; ".join(messages)) from None
