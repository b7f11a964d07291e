"""The listening socket and the uvicorn server."""

import errno
import ipaddress
import logging
import signal
import socket
from types import FrameType

import uvicorn
from fastapi import FastAPI

from maltu.errors import MaltuError
from maltu.serving.protocol import HeaderTimeoutProtocol

logger = logging.getLogger("maltu")

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
# Connections allowed beyond `max_queue`. Each may buffer a body, so their number is bounded too.
EXTRA_CONNECTION_COUNT = 512
SHUTDOWN_TIMEOUT_SECONDS = 10


class _LoggingServer(uvicorn.Server):
    """A uvicorn server that logs the cause and the end of its shutdown."""

    _shutdown_cause = "a request to stop"

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Record the signal `sig`. Logging inside a signal handler can interrupt another write."""
        self._shutdown_cause = signal.Signals(sig).name
        super().handle_exit(sig, frame)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Close `sockets`, and wait for the open requests."""
        state = self.server_state
        logger.info(
            "Shutting down on %s; open requests: %d.", self._shutdown_cause, len(state.tasks)
        )
        await super().shutdown(sockets)
        logger.info("Stopped; requests answered: %d.", state.total_requests)


def create_listener(host: str, port: int) -> socket.socket:
    """Return a TCP socket that listens on `host` and `port`, or raise `MaltuError`."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise MaltuError(f"port {port} is in use; choose another --port") from error
        raise MaltuError(f"cannot listen on {host}, port {port}: {error}") from error
    # Connections inherit this. Without it, a response's body is sent 40 ms after its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def is_loopback(listener: socket.socket) -> bool:
    """Whether `listener` is bound to a loopback address, which only this machine can reach."""
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


def format_url(listener: socket.socket) -> str:
    """Return the HTTP URL of the address that `listener` is bound to."""
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def make_server(app: FastAPI, max_queue: int) -> uvicorn.Server:
    """Return a uvicorn server for `app`, whose connection limit is derived from `max_queue`."""
    config = uvicorn.Config(
        app,
        # A URL's query string can contain a user's text.
        access_log=False,
        log_level="warning",
        http=HeaderTimeoutProtocol,
        ws="none",
        limit_concurrency=max_queue + EXTRA_CONNECTION_COUNT,
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
    )
    return _LoggingServer(config)
