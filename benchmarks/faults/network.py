"""A network on loopback between a client and its server, which can be slow or go silent."""

import socket
import socketserver
import threading
import time
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit


class Link(socketserver.ThreadingTCPServer):
    """All its connections share `megabits` a second toward the server."""

    daemon_threads, request_queue_size = True, 128

    def __init__(self, endpoint, megabits):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.target, self.megabits = ("127.0.0.1", urlsplit(endpoint).port), megabits
        self.endpoint = f"http://127.0.0.1:{self.server_address[1]}"
        self.is_down = False
        """While it is, whatever a client sends is dropped, and nothing answers."""
        self._free_at, self._booking = 0.0, threading.Lock()

    def carry(self, size):
        with self._booking:
            now = time.monotonic()
            arrives = self._free_at = max(self._free_at, now) + size * 8 / (self.megabits * 1e6)
        time.sleep(arrives - now)


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        with suppress(OSError), socket.create_connection(self.server.target) as server:
            for end in (server, self.request):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._bring_back, args=[server], daemon=True).start()
            while (chunk := self.request.recv(1 << 16)) and not self.server.is_down:
                self.server.carry(len(chunk))
                server.sendall(chunk)
            while self.request.recv(1 << 16):
                pass
            server.shutdown(socket.SHUT_RDWR)

    def _bring_back(self, server):
        with suppress(OSError):
            while chunk := server.recv(1 << 16):
                self.request.sendall(chunk)
            self.request.shutdown(socket.SHUT_RDWR)


@contextmanager
def link_to(endpoint, megabits=10_000):
    with Link(endpoint, megabits) as link:
        threading.Thread(target=link.serve_forever, daemon=True).start()
        try:
            yield link
        finally:
            link.shutdown()
