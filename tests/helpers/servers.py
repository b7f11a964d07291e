"""Servers for tests, on loopback."""

import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

from maltu.serving import server
from maltu.serving.app import create_app
from maltu.serving.limits import ServerLimits


@contextmanager
def run_server(classifier, name="test", **limits):
    """Serve `classifier` as `name` on a thread, with these `ServerLimits`, and yield its URL."""
    limits = ServerLimits(**limits)
    app = create_app(classifier, name, "0" * 16, limits, server.LOOPBACK_NAMES)
    http_server = server.make_server(app, limits.max_queue)
    with server.create_listener("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=http_server.run, args=[[listener]])
        thread.start()
        try:
            yield server.format_url(listener)
        finally:
            http_server.should_exit = True
            thread.join()


@contextmanager
def run_failing_proxy(upstream_url, post_response):
    """Yield the URL of a proxy that forwards GET to `upstream_url`, but not POST.

    It answers each POST with the raw bytes `post_response`, and closes the connection.
    """

    class ProxyHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            headers = {"Accept-Language": self.headers["Accept-Language"]}
            response = httpx.get(upstream_url + self.path, headers=headers, trust_env=False)
            self.send_response(response.status_code)
            self.send_header("Content-Type", response.headers["Content-Type"])
            self.end_headers()
            self.wfile.write(response.content)

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.wfile.write(post_response)

    with ThreadingHTTPServer(("127.0.0.1", 0), ProxyHandler) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.02]).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_port}"
        finally:
            proxy.shutdown()


def wait_until(condition, timeout_seconds=60):
    """Poll until `condition()` is true; raise `TimeoutError` after `timeout_seconds`."""
    for _ in range(timeout_seconds * 50):
        if condition():
            return
        time.sleep(0.02)
    raise TimeoutError
