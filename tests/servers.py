"""Real servers and real `editrules` processes on loopback, for the tests and the benchmarks."""

import json
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import psycopg

from app.client import Client

COMMAND = str(Path(sys.executable).with_name("editrules"))
TIMEOUT_SECONDS = 600  # Long enough to compile the sampler. It only prevents a hang.


def wait_until(condition, seconds=TIMEOUT_SECONDS):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"The condition was still false after {seconds} seconds.")
        time.sleep(0.05)
    return value


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as connection:
        return connection.connect_ex(("127.0.0.1", port)) == 0


def find_program(name):
    debian_paths = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    return str(debian_paths[-1]) if debian_paths else shutil.which(name)


def build_clean_environment():
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("EDITRULES_", "AWS_"))}
    cache_variables = {name: os.environ[name] for name in ("EDITRULES_CACHE_DIR",) if name in os.environ}
    return inherited | cache_variables | {"AWS_EC2_METADATA_DISABLED": "true"}


@contextmanager
def mount_small_disk(directory, size):
    """Mount a tmpfs of `size` bytes on the new `directory`. Yield False if this user may not mount."""
    directory.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", f"size={size},mode=700", "tmpfs", directory]
    is_mounted = subprocess.run(command, capture_output=True).returncode == 0
    try:
        yield is_mounted
    finally:
        if is_mounted:
            subprocess.run(["umount", "--lazy", directory], check=True)


def fill_disk(directory):
    """Use up all free space on the small disk mounted on `directory`, and return the path of the filler file."""
    filler = directory / "filler"
    with suppress(OSError), filler.open("ab", buffering=0) as file:
        while True:
            file.write(bytes(2**20))
    return filler


class Process:
    """A program in its own process group, which can be killed and restarted."""

    def __init__(self, command, log_path, port=None, **popen_options):
        self._command, self.log_path, self._port, self._popen_options = (
            list(map(str, command)),
            log_path,
            port,
            popen_options,
        )
        self.start()

    def start(self):
        with self.log_path.open("ab") as log_file:
            self.process = subprocess.Popen(
                self._command, stdout=log_file, stderr=log_file, process_group=0, **self._popen_options
            )
        if self._port:
            wait_until(lambda: is_listening(self._port) or self.process.poll() is not None)
            assert self.process.poll() is None, self.log_path.read_text()

    def list_process_tree(self):
        parent = psutil.Process(self.process.pid)
        return [parent, *parent.children(recursive=True)]

    def signal_group(self, signal_number):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal_number)

    def stop(self, signal_number=signal.SIGTERM):
        self.process.send_signal(signal_number)
        return self.process.wait(TIMEOUT_SECONDS)

    def kill(self):
        if self.process.poll() is None:
            self.signal_group(signal.SIGKILL)
        self.process.wait()

    def read_log_events(self):
        return [json.loads(line) for line in self.log_path.read_text().splitlines() if line[:1] + line[-1:] == "{}"]


class Redis(Process):
    def __init__(self, directory):
        self.port = find_free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        command = ["redis-server", "--bind", "127.0.0.1", "--port", self.port, "--save", "", "--dir", directory]
        super().__init__(command, directory / "redis.log", self.port)

    close = Process.kill


class Postgres(Process):
    def __init__(self):
        self._directory, self.port = Path(tempfile.mkdtemp(prefix="editrules-postgres-")), find_free_port()
        owner = {"user": "nobody"} if os.geteuid() == 0 else {}  # PostgreSQL refuses to run as root.
        if owner:
            shutil.chown(self._directory, "nobody")
        data, popen_options = self._directory / "data", {"cwd": self._directory, **owner}
        initdb_command = [
            find_program("initdb"),
            data,
            "--no-sync",
            "-A",
            "trust",
            "-U",
            "editrules",
            "-E",
            "UTF8",
            "--no-locale",
        ]
        subprocess.run(initdb_command, check=True, capture_output=True, **popen_options)
        command = [find_program("postgres"), "-D", data, "-p", self.port, "-h", "127.0.0.1", "-k", ""]
        super().__init__(command, self._directory / "log", self.port, **popen_options)

    def start(self):
        super().start()
        wait_until(
            lambda: subprocess.run([find_program("pg_isready"), "-qd", self._get_url("postgres")]).returncode == 0
        )

    def crash(self):
        self.stop(signal.SIGQUIT)

    def create_database(self, options=""):
        name = f"test_{secrets.token_hex(4)}"
        with psycopg.connect(self._get_url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return self._get_url(name)

    def set_read_only(self, url, is_read_only):
        """Change the mode of the database at `url`, and end its sessions, as a failover does."""
        name = url.rpartition("/")[2]
        with psycopg.connect(self._get_url("postgres"), autocommit=True) as connection:
            connection.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = {is_read_only}")
            if is_read_only:
                connection.execute(
                    "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = %s", [name]
                )

    def close(self):
        self.crash()
        shutil.rmtree(self._directory)

    def _get_url(self, database):
        return f"postgresql://editrules@127.0.0.1:{self.port}/{database}"


class ServiceUnderTest:
    """`editrules serve` and any number of `editrules worker`. Keyword arguments are settings."""

    def __init__(self, directory, workers=0, serve=(), **settings):
        self.directory, self.data_dir, self.key = directory, directory / "data", secrets.token_urlsafe()
        settings = {"data_dir": self.data_dir, "api_key": self.key, "log_level": "debug"} | settings
        variables = {f"EDITRULES_{name.upper()}": str(value) for name, value in settings.items()}
        self.environment = build_clean_environment() | variables
        port = find_free_port()
        self.url = f"http://127.0.0.1:{port}"
        self.api = Process(
            [COMMAND, "serve", "--port", port, *serve], directory / "api.log", port, env=self.environment
        )
        self.workers = []
        for _ in range(workers):
            self.add_worker()
        self.client = Client(self.url, self.key)
        headers = {"Authorization": f"Bearer {self.key}"}
        limits = httpx.Limits(max_keepalive_connections=0)  # The API may have been restarted.
        self.http = httpx.Client(
            base_url=self.url, headers=headers, timeout=TIMEOUT_SECONDS, limits=limits, trust_env=False
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close()
        self.http.close()
        for process in (self.api, *self.workers):
            process.kill()

    def add_worker(self):
        log_path = self.directory / f"worker-{len(self.workers)}.log"
        self.workers.append(Process([COMMAND, "worker"], log_path, env=self.environment))

    def run_command(self, *arguments):
        environment = self.environment | {"EDITRULES_URL": self.url}
        return subprocess.run([COMMAND, *map(str, arguments)], env=environment, capture_output=True, text=True)

    def create_key(self, organisation, role="submit"):
        return self.run_command("keys", "create", "--organisation", organisation, "--role", role).stdout.strip()

    def run_job(self, *arguments, **keywords):
        return self.client.wait(self.client.submit(*arguments, **keywords).id)

    def download_result(self, job):
        self.client.download(job, self.directory / "downloads" / job.id)
        return read_result_files(self.directory / "downloads" / job.id)

    def read_logs(self):
        return "".join(process.log_path.read_text() for process in (self.api, *self.workers))


def read_result_files(directory):
    """Return the content of each result file, without the summary's timings and the report's labels."""
    files = {path.name: path.read_bytes() for path in directory.iterdir()}
    if "report.html" in files:
        files["report.html"] = re.sub(
            rb'<title>.*?</title>|<dl class="lines labels">.*?</dl>', b"", files["report.html"]
        )
    if "summary.json" in files:
        files["summary.json"] = json.dumps(json.loads(files["summary.json"]) | {"timings": None})
    return files
