import re
import subprocess

import httpx
import psutil
import pytest

from app.client import Client, ServiceError
from tests.servers import ServiceUnderTest, wait_until


def test_first_start_with_tls_and_a_rate_limit(tmp_path, require_program):
    certificate, private_key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    openssl_arguments = [
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-subj",
        "/CN=test",
        "-addext",
        "subjectAltName=IP:127.0.0.1",
    ]
    subprocess.run(
        [require_program("openssl"), *openssl_arguments, "-out", certificate, "-keyout", private_key],
        check=True,
        capture_output=True,
    )
    flags = ["--tls-certificate", certificate, "--tls-key", private_key]
    with ServiceUnderTest(tmp_path, serve=flags, api_key="", reads_per_minute=2) as service:
        key = wait_until(lambda: re.search(r"once: (\S+)", service.read_logs()))[1]
        sockets = psutil.Process(service.api.process.pid).net_connections()
        assert {socket.laddr.ip for socket in sockets} == {"127.0.0.1"}
        url = service.url.replace("http", "https")
        with Client(url, key) as client_without_ca, pytest.raises(httpx.ConnectError):
            client_without_ca.health()
        with Client(url, key, ca_file=certificate, retry_timeout=0) as client:
            assert [list(client.jobs()), list(client.jobs())] == [[], []]
            with pytest.raises(ServiceError) as raised:
                list(client.jobs())
        assert (raised.value.problem.status, raised.value.retry_after > 0) == (429, True)

        assert service.api.stop() == 0
        service.api.start()
        with Client(url, key, ca_file=certificate) as client:
            assert list(client.jobs()) == []
        assert service.read_logs().count("Your API key") == 1
        listed = service.run_command("keys", "list").stdout
        assert "first start" in listed
        assert key not in listed
