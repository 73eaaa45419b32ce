"""Storage in an S3-compatible bucket."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http import HTTPStatus
from pathlib import Path

import boto3
import botocore.session
from boto3.exceptions import Boto3Error
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from botocore.response import StreamingBody

from editrules.errors import InputError
from workers.settings import Settings
from workers.store.storage import CHUNK_BYTES

_CONFIG = Config(
    # The mode "auto" would query a cloud's metadata host for the region.
    defaults_mode="standard",  # type: ignore[arg-type]
    connect_timeout=5,
    retries={"total_max_attempts": 3},
    s3={"addressing_style": "path"},
    request_checksum_calculation="when_required",
)
_TRANSFER_CONFIG = TransferConfig(max_concurrency=2, preferred_transfer_client="classic")

logger = logging.getLogger(__name__)


class S3Storage:
    """A `Storage` whose object keys start with `jobs/`."""

    def __init__(self, settings: Settings) -> None:
        # With any of these missing, boto3 would look for them on other hosts.
        if not (settings.s3_bucket and settings.s3_endpoint and settings.s3_access_key and settings.s3_secret_key):
            raise InputError("S3 storage needs all of EDITRULES_S3_BUCKET, _ENDPOINT, _ACCESS_KEY and _SECRET_KEY.")
        self._bucket = settings.s3_bucket
        self._has_warned_of_uploads = False
        # An explicit mapping, even an empty one, makes botocore ignore HTTP_PROXY and HTTPS_PROXY.
        proxy_url = settings.s3_proxy_url
        proxies = {"http": proxy_url.get_secret_value(), "https": proxy_url.get_secret_value()} if proxy_url else {}
        session = botocore.session.Session()
        session.set_config_variable("csm_enabled", False)  # AWS_CSM_ENABLED would report each request to a third host.
        self._client = boto3.Session(botocore_session=session).client(
            "s3",
            endpoint_url=settings.s3_endpoint,
            region_name=settings.s3_region,
            aws_access_key_id=settings.s3_access_key.get_secret_value(),
            aws_secret_access_key=settings.s3_secret_key.get_secret_value(),
            config=_CONFIG.merge(Config(proxies=proxies)),
        )

    def upload_directory(self, source: Path, prefix: str) -> None:
        with _convert_to_os_error():
            for path in filter(Path.is_file, source.rglob("*")):
                key = _get_key_prefix(prefix) + path.relative_to(source).as_posix()
                self._client.upload_file(str(path), self._bucket, key, Config=_TRANSFER_CONFIG)

    def download_directory(self, prefix: str, target: Path) -> None:
        with _convert_to_os_error():
            if not (keys := self._list_keys(prefix)):
                raise FileNotFoundError(prefix)
            for key in keys:
                path = target / key.removeprefix(_get_key_prefix(prefix))
                path.parent.mkdir(parents=True, exist_ok=True)
                self._client.download_file(self._bucket, key, str(path), Config=_TRANSFER_CONFIG)

    def read_file(self, prefix: str, name: str) -> Iterator[bytes]:
        with _convert_to_os_error():
            return _iterate_chunks(
                self._client.get_object(Bucket=self._bucket, Key=_get_key_prefix(prefix) + name)["Body"]
            )

    def delete_directory(self, prefix: str) -> None:
        with _convert_to_os_error():
            for key in self._list_keys(prefix):
                self._client.delete_object(Bucket=self._bucket, Key=key)
        try:
            self._abort_multipart_uploads(prefix)
        except PermissionError:
            if not self._has_warned_of_uploads:
                self._has_warned_of_uploads = True
                logger.warning(
                    "incomplete uploads cannot be deleted: allow s3:ListBucketMultipartUploads and"
                    " s3:AbortMultipartUpload, or add a lifecycle rule that aborts them"
                )

    def check_access(self) -> None:
        with _convert_to_os_error():
            self._client.head_bucket(Bucket=self._bucket)

    def _abort_multipart_uploads(self, prefix: str) -> None:
        """The parts of an incomplete multipart upload contain data too, and object listings omit them."""
        with _convert_to_os_error():
            listing = self._client.list_multipart_uploads(Bucket=self._bucket, Prefix=_get_key_prefix(prefix))
            for upload in listing.get("Uploads", []):
                self._client.abort_multipart_upload(Bucket=self._bucket, Key=upload["Key"], UploadId=upload["UploadId"])

    def _list_keys(self, prefix: str) -> list[str]:
        pages = self._client.get_paginator("list_objects_v2").paginate(
            Bucket=self._bucket, Prefix=_get_key_prefix(prefix)
        )
        return [entry["Key"] for page in pages for entry in page.get("Contents", [])]


def _get_key_prefix(prefix: str) -> str:
    return f"jobs/{prefix}/"


def _iterate_chunks(body: StreamingBody) -> Iterator[bytes]:
    with _convert_to_os_error(), closing(body):
        yield from body.iter_chunks(CHUNK_BYTES)


@contextmanager
def _convert_to_os_error() -> Iterator[None]:
    try:
        yield
    except (Boto3Error, BotoCoreError, ClientError) as error:
        client_error = error.__context__ if isinstance(error, Boto3Error) else error  # An upload wraps its error.
        if not isinstance(client_error, ClientError):
            raise ConnectionError("The object store is unreachable.") from error
        status = client_error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        if status in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_IMPLEMENTED):
            raise PermissionError(f"The object store refused the request with status {status}.") from error
        error_type = ConnectionError if status >= HTTPStatus.INTERNAL_SERVER_ERROR else OSError
        raise error_type(f"The object store failed with status {status}.") from error
