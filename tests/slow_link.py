"""A loopback TCP proxy that adds latency, and spreads connections over several API processes."""

import asyncio
import itertools
import threading
from contextlib import contextmanager, suppress


@contextmanager
def open_slow_link(ports, round_trip_seconds):
    """Yield the URL of a proxy that forwards each new connection to the next of `ports`."""
    loop, upstream_ports = asyncio.new_event_loop(), itertools.cycle(ports)

    async def forward_bytes(reader, writer):
        with suppress(ConnectionError):
            while chunk := await reader.read(2**16):
                loop.call_later(round_trip_seconds / 2, lambda chunk=chunk: writer.is_closing() or writer.write(chunk))
        await asyncio.sleep(round_trip_seconds / 2)
        writer.close()

    async def handle_connection(client_reader, client_writer):
        server_reader, server_writer = await asyncio.open_connection("127.0.0.1", next(upstream_ports))
        try:
            await asyncio.gather(
                forward_bytes(client_reader, server_writer), forward_bytes(server_reader, client_writer)
            )
        finally:
            client_writer.close()
            server_writer.close()

    async def close_server():
        server.close()
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    server = asyncio.run_coroutine_threadsafe(asyncio.start_server(handle_connection, "127.0.0.1", 0), loop).result()
    try:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        asyncio.run_coroutine_threadsafe(close_server(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
