"""A file server on loopback that can be slow, unreliable, or ignorant of ranges."""

import re
import socket
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.url = Path(folder), f"http://127.0.0.1:{self.server_port}"
        self.delay, self.honours_range = 0, True
        self.fault = lambda name: (
            None
        )  # Returns None, "drop", "stall", "silence", "quiet drop" or a status.
        self.requests = []  # (file name, first byte, bytes sent)
        self.closing = threading.Event()

    def sent(self, suffix=".tar"):
        return sum(size for name, _, size in self.requests if name.endswith(suffix))

    def handle_error(self, request, client_address):
        pass  # Clients hang up on purpose.


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        server, name = self.server, self.path.lstrip("/")
        path, fault = server.folder / name, server.fault(name)
        time.sleep(server.delay)
        if fault == "silence":
            server.closing.wait(5)
            self.close_connection = True
            return
        if isinstance(fault, int) or not path.is_file():
            server.requests.append((name, 0, 0))
            return self.send_error(fault or 404)
        size, start = path.stat().st_size, 0
        stop, asked = size, re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if asked and server.honours_range:
            start, stop = int(asked[1]), min(size, int(asked[2] or size) + 1)
            if start >= size:
                return self.send_error(416)
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{size}")
        else:
            self.send_response(200)
        if fault != "quiet drop":
            self.send_header("Content-Length", str(stop - start))
        self.end_headers()
        count = (stop - start) // 2 if fault else stop - start
        server.requests.append((name, start, count))
        with path.open("rb") as file:
            file.seek(start)
            self.wfile.write(file.read(count))
        if fault:
            server.closing.wait(5 if fault == "stall" else 0.02)
            self.close_connection = True
            with suppress(OSError):
                self.connection.shutdown(socket.SHUT_RDWR)

    def log_message(self, *arguments):
        pass


@contextmanager
def serving(folder):
    server = Server(folder)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield server
    finally:
        server.closing.set()
        server.shutdown()
        server.server_close()
