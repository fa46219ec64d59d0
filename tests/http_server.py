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
        # It returns None, "drop", "stall", "silence", "quiet drop", "hang up" or a status.
        self.fault = lambda name: None
        self.file_of = lambda name: name
        self.states_length, self.retry_after = True, None
        self.states_total, self.encoding = True, None  # Its files are stored in that encoding.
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
        path, fault = server.folder / server.file_of(name), server.fault(name)
        time.sleep(server.delay)
        if fault == "silence":
            server.closing.wait(5)
            self.close_connection = True
            return
        if fault == "hang up":
            self.close_connection = True
            return
        if isinstance(fault, int) or not path.is_file():
            server.requests.append((name, 0, 0))
            self.send_response(fault or 404)
            self.send_header("Content-Length", "0")
            if server.retry_after:
                self.send_header("Retry-After", server.retry_after)
            return self.end_headers()
        size, start = path.stat().st_size, 0
        stop, asked = size, re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if asked and server.honours_range:
            start, stop = int(asked[1]), min(size, int(asked[2] or size) + 1)
            if start >= size:
                return self.send_error(416)
            self.send_response(206)
            self.send_header(
                "Content-Range", f"bytes {start}-{stop - 1}/{size if server.states_total else '*'}"
            )
        else:
            self.send_response(200)
        if server.encoding:
            self.send_header("Content-Encoding", server.encoding)
        self.close_connection = not server.states_length
        if fault != "quiet drop" and server.states_length:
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

    do_HEAD = do_GET  # Only refusals are asked for this way.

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
