"""An HTTP server on the loopback address, with scripted responses."""

import gzip
import socket
import struct
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

HOST = "127.0.0.1"
STALL_SECONDS = 1.5
ERROR_PAGE = b"<!DOCTYPE html><html><body>Please sign in.</body></html>"

type Responder = Callable[[BaseHTTPRequestHandler, bytes], None]


def send_content(request: BaseHTTPRequestHandler, content: bytes) -> None:
    send_response(request, 200, {}, content)


def send_truncated(request: BaseHTTPRequestHandler, content: bytes) -> None:
    send_response(request, 200, {"Content-Length": str(len(content))}, content[: len(content) // 2])


def send_stalled(request: BaseHTTPRequestHandler, content: bytes) -> None:
    send_truncated(request, content)
    request.connection.settimeout(STALL_SECONDS)
    with suppress(TimeoutError):
        request.connection.recv(1)


def reset_connection(request: BaseHTTPRequestHandler, content: bytes) -> None:
    request.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    request.rfile.close()
    request.connection.close()


def send_error_page(request: BaseHTTPRequestHandler, content: bytes) -> None:
    send_response(request, 200, {}, ERROR_PAGE)


def send_not_found(request: BaseHTTPRequestHandler, content: bytes) -> None:
    request.send_error(404)


def send_modified(request: BaseHTTPRequestHandler, content: bytes) -> None:
    send_response(request, 200, {}, content.replace(b"1", b"2"))


def send_response(request: BaseHTTPRequestHandler, status: int, headers: Mapping[str, str], body: bytes = b"") -> None:
    """Send `status`, `headers` and `body`. Content-Length is the length of `body`, unless `headers` sets it."""
    request.send_response(status)
    for name, value in {"Content-Length": str(len(body)), **headers}.items():
        request.send_header(name, value)
    request.end_headers()
    request.wfile.write(body)


def send_accepted(request: BaseHTTPRequestHandler, content: bytes) -> None:
    """Send an empty 202 response."""
    send_response(request, 202, {})


def send_gzip_encoded(request: BaseHTTPRequestHandler, content: bytes) -> None:
    """Compress `content` in transit, regardless of Accept-Encoding."""
    send_response(request, 200, {"Content-Encoding": "gzip"}, gzip.compress(content))


def send_range(request: BaseHTTPRequestHandler, content: bytes, *, max_size: int | None = None) -> None:
    """Send the requested range of `content`, and close the connection after `max_size` bytes of it."""
    offset = int(request.headers.get("Range", "").removeprefix("bytes=").removesuffix("-") or 0)
    if offset >= len(content):
        send_response(request, 416, {"Content-Range": f"bytes */{len(content)}"})
        return
    headers = {"Content-Length": str(len(content) - offset)}
    if offset:
        headers["Content-Range"] = f"bytes {offset}-{len(content) - 1}/{len(content)}"
    send_response(request, 206 if offset else 200, headers, content[offset:][:max_size])


def send_interrupted_range(request: BaseHTTPRequestHandler, content: bytes) -> None:
    """Send the requested range, and close the connection after a fifth of the length of `content`."""
    send_range(request, content, max_size=len(content) // 5)


def make_rate_limiter(seconds: int) -> Responder:
    """Return a handler that answers 429 until `seconds` have passed since the previous request."""
    previous_time: float | None = None

    def handle_request(request: BaseHTTPRequestHandler, content: bytes) -> None:
        nonlocal previous_time
        if previous_time is not None and time.monotonic() - previous_time >= seconds:
            send_content(request, content)
        else:
            previous_time = time.monotonic()
            send_response(request, 429, {"Retry-After": str(seconds)})

    return handle_request


@contextmanager
def serve_content(content: bytes, *responders: Responder) -> Iterator[str]:
    """Yield the URL of a server that uses each of `responders` for one request, and then repeats the last."""
    queue = list(responders)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            (queue.pop(0) if len(queue) > 1 else queue[0])(self, content)

        def do_POST(self) -> None:
            self.do_GET()

    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://{HOST}:{server.server_port}"
        finally:
            server.shutdown()
