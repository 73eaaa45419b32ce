import socket
import sys
from contextlib import closing

import boto3
import pytest
from botocore.awsrequest import AWSResponse

from editrules import InputError
from tests.batches import RULES, build_batch, compute_expected_result
from tests.servers import Process, ServiceUnderTest, find_free_port
from workers.settings import Settings
from workers.store.s3 import S3Storage


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    port, log_path = find_free_port(), tmp_path_factory.mktemp("s3") / "log"
    server = Process([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port], log_path, port)
    endpoint = f"http://127.0.0.1:{port}"
    credentials = {"aws_access_key_id": "test", "aws_secret_access_key": "test", "region_name": "us-east-1"}
    try:
        with closing(boto3.client("s3", endpoint_url=endpoint, **credentials)) as client:
            client.create_bucket(Bucket="surveys")
            yield (
                client,
                {"s3_bucket": "surveys", "s3_endpoint": endpoint, "s3_access_key": "test", "s3_secret_key": "test"},
            )
    finally:
        server.kill()


def test_job_files_are_stored_in_bucket_until_deleted(bucket, tmp_path):
    client, settings = bucket
    with ServiceUnderTest(tmp_path, **settings) as service:
        job = service.run_job(build_batch(), RULES)
        assert service.download_result(job) == compute_expected_result(build_batch())
        assert client.list_objects_v2(Bucket="surveys")["KeyCount"] == len(job.inputs) + len(job.results)
        assert not (service.data_dir / "jobs").exists()
        client.create_multipart_upload(Bucket="surveys", Key=f"jobs/{job.id}/results-9/interrupted")
        service.client.delete(job.id)
    assert client.list_objects_v2(Bucket="surveys")["KeyCount"] == 0
    assert not client.list_multipart_uploads(Bucket="surveys").get("Uploads")


def test_store_errors_are_os_errors(bucket, tmp_path):
    with pytest.raises(OSError, match="object store"):
        S3Storage(Settings(**bucket[1] | {"s3_bucket": "absent"})).check_access()
    with pytest.raises(FileNotFoundError):
        S3Storage(Settings(**bucket[1])).download_directory("absent", tmp_path)


def test_incomplete_s3_settings_are_rejected():
    with pytest.raises(InputError, match="needs all of"):
        S3Storage(Settings(s3_bucket="surveys"))


def stub_response_status(storage, operation, status):
    """Make the storage's client receive `status` for every request of `operation`."""
    response = AWSResponse("", status, {}, None), {"Error": {}, "ResponseMetadata": {"HTTPStatusCode": status}}
    storage._client.meta.events.register(f"before-call.s3.{operation}", lambda **_: response)


@pytest.mark.parametrize("operation", ["ListMultipartUploads", "AbortMultipartUpload"])
def test_objects_are_deleted_without_multipart_permissions(bucket, caplog, operation):
    client, settings = bucket
    storage = S3Storage(Settings(**settings))
    stub_response_status(storage, operation, 403)
    for prefix in ("first", "second"):
        client.put_object(Bucket="surveys", Key=f"jobs/{prefix}/data", Body=b"id")
        client.create_multipart_upload(Bucket="surveys", Key=f"jobs/{prefix}/interrupted")
        storage.delete_directory(prefix)
        assert client.list_objects_v2(Bucket="surveys", Prefix=f"jobs/{prefix}")["KeyCount"] == 0
        S3Storage(Settings(**settings)).delete_directory(prefix)
    assert caplog.text.count("s3:ListBucketMultipartUploads") == 1


@pytest.mark.parametrize(("status", "expected_type"), [(403, PermissionError), (400, OSError), (503, ConnectionError)])
def test_upload_error_type_follows_status(bucket, tmp_path, status, expected_type):
    storage = S3Storage(Settings(**bucket[1]))
    stub_response_status(storage, "PutObject", status)
    (tmp_path / "data").write_text("id")
    with pytest.raises(OSError, match="object store") as raised:
        storage.upload_directory(tmp_path, "refused")
    assert raised.type is expected_type


def test_only_the_configured_proxy_is_used(bucket, monkeypatch):
    with socket.socket() as closed_proxy:  # Bound but not listening, so it refuses connections.
        closed_proxy.bind(("127.0.0.1", 0))
        proxy_url = f"http://127.0.0.1:{closed_proxy.getsockname()[1]}"
        for name in ("http_proxy", "HTTP_PROXY"):
            monkeypatch.setenv(name, proxy_url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        S3Storage(Settings(**bucket[1])).check_access()
        with pytest.raises(ConnectionError):
            S3Storage(Settings(**bucket[1], s3_proxy_url=proxy_url)).check_access()
