"""A webhook on loopback that keeps what it is sent."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer


@contextmanager
def listening(status=200, first=()):
    """It answers with the statuses in `first`, where None hangs up, and then with `status`."""
    heard, statuses = [], iter(first)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            heard.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            if answer := next(statuses, status):
                self.send_response(answer)
                self.send_header("Retry-After", "0")
                self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/hook/s3cr3t", heard
        server.shutdown()
