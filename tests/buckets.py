"""S3 servers on loopback, for tests and benchmarks: moto's, and SeaweedFS where it is installed."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

KEY_ID, SECRET = "AKIADUMMYKEYID", "dummy-secret-key"
READER_KEY_ID = "AKIADUMMYREADER"
"""On SeaweedFS, which checks signatures and permissions, this key may only read and list."""
HAS_SEAWEEDFS = shutil.which("weed") is not None

# moto checks If-None-Match and then writes, which S3 does in one step. One thread makes it so.
_MOTO = """
import logging, sys
from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug.serving import make_server
logging.getLogger("werkzeug").setLevel(logging.ERROR)
make_server("127.0.0.1", int(sys.argv[1]), create_backend_app("s3")).serve_forever()
"""


def s3_server(kind=None):
    """Runs a server, and yields its endpoint. Default: $SORL_TEST_S3, else moto."""
    return {"moto": _moto, "seaweedfs": _seaweedfs}[kind or os.getenv("SORL_TEST_S3", "moto")]()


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
    put(f"{endpoint}/{name}")
    return f"s3://{name}"


def put(address, content=b""):
    """Makes a bucket, or an object of any name."""
    request = AWSRequest("PUT", address, data=content)
    S3SigV4Auth(Credentials(KEY_ID, SECRET), "s3", "us-east-1").add_auth(request)
    with httpx.Client(trust_env=False, verify=False, timeout=60) as http:
        http.put(address, content=content, headers=dict(request.headers)).raise_for_status()


@contextmanager
def _moto():
    (port,) = _free_ports(1)
    with _running([sys.executable, "-c", _MOTO, str(port)], port) as endpoint:
        yield endpoint


@contextmanager
def _seaweedfs():
    identities = [
        {"name": key, "credentials": [{"accessKey": key, "secretKey": SECRET}], "actions": actions}
        for key, actions in {KEY_ID: ["Admin"], READER_KEY_ID: ["Read", "List"]}.items()
    ]
    parts = ("s3", "filer", "volume", "master")
    names = [f"{part}.port{protocol}" for part in parts for protocol in ("", ".grpc")]
    ports = dict(zip(names, _free_ports(len(names)), strict=True))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "s3.json").write_text(json.dumps({"identities": identities}))
        options = ports | {
            "ip": "127.0.0.1",
            "dir": folder,
            "s3.config": "s3.json",
            "s3.port.iceberg": 0,
            "s3.localSocket": f"{folder}/s3.sock",
            "filer.localSocket": f"{folder}/filer.sock",
            "master.peers": "none",
            "master.telemetry": "false",
            "volume.max": 1000,  # Each bucket takes one.
        }
        command = ["weed", "server", "-s3", *(f"-{name}={to}" for name, to in options.items())]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        variables = os.environ | {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
        with _running(command, ports["s3.port"], cwd=folder, env=variables, **quiet) as endpoint:
            yield endpoint


@contextmanager
def _running(command, port, **options):
    """Yields the server's endpoint once it stores an object."""
    endpoint, deadline = f"http://127.0.0.1:{port}", time.monotonic() + 120
    with subprocess.Popen(command, **options) as server:
        try:
            while not _is_ready(endpoint):
                assert server.poll() is None and time.monotonic() < deadline, "It did not start."
                time.sleep(0.1)
            yield endpoint
        finally:
            server.kill()


def _is_ready(endpoint):
    with suppress(httpx.HTTPError):
        put(f"{endpoint}/{new_bucket(endpoint).removeprefix('s3://')}/ready", b"yes")
        return True
    return False


def _free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]
