"""The HTTP server, with its job runner and housekeeping."""

import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from types import FrameType

import uvicorn

from app.api.application import create_app
from app.api.dependencies import Service
from workers.running.housekeeping import Housekeeper
from workers.running.runners import open_runner
from workers.service_context import ServiceContext

SHUTDOWN_TIMEOUT_SECONDS = 10


class Server(uvicorn.Server):
    def __init__(self, service: Service, certificate: Path | None, private_key: Path | None) -> None:
        config = uvicorn.Config(
            create_app(service),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
            ssl_certfile=certificate,
            ssl_keyfile=private_key,
        )
        config.load()
        super().__init__(config)
        self._service = service

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Begin shutdown. uvicorn's handler would re-raise the signal before running jobs release their leases."""
        self.force_exit = self.should_exit
        self.should_exit = True
        self._service.shutdown_event.set()


@contextmanager
def open_server(
    context: ServiceContext, workers: int, certificate: Path | None = None, private_key: Path | None = None
) -> Iterator[Server]:
    with (
        Housekeeper(context).run_in_background(),
        closing(open_runner(context, workers)) as runner,
        closing(Service(context, runner)) as service,
    ):
        yield Server(service, certificate, private_key)


def open_listener(host: str, port: int) -> socket.socket:
    listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Connections inherit it.
    return listener
