"""An S3 server on loopback, for tests and benchmarks."""

import socket
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager

import httpx

KEY_ID, SECRET = "AKIADUMMYKEYID", "dummy-secret-key"
# moto checks If-None-Match and then writes, which S3 does in one step. One thread makes it so.
_SERVER = """
import logging, sys
from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug.serving import make_server
logging.getLogger("werkzeug").setLevel(logging.ERROR)
make_server("127.0.0.1", int(sys.argv[1]), create_backend_app("s3")).serve_forever()
"""


@contextmanager
def s3_server():
    """Runs moto's server, and yields its endpoint."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    server = subprocess.Popen([sys.executable, "-c", _SERVER, str(port)])
    try:
        while not _is_listening(port):
            assert server.poll() is None, "moto's server did not start"
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.kill()
        server.wait()


def environment(endpoint):
    """The variables that send every S3 client to `endpoint`, and nowhere else."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": KEY_ID,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": "127.0.0.1",
    }


def new_bucket(endpoint):
    """Makes an empty bucket, and returns its URL."""
    name = f"test-{uuid.uuid4().hex[:12]}"
    httpx.put(f"{endpoint}/{name}", trust_env=False, timeout=60).raise_for_status()
    return f"s3://{name}"


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
