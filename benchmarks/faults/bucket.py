"""A workspace on moto's S3 server, behind a layer that can make any one request go wrong."""

import json
import logging
import multiprocessing
import os
import signal
import socket
from contextlib import contextmanager
from datetime import timedelta
from urllib.request import ProxyHandler, build_opener

from moto.core import DEFAULT_ACCOUNT_ID
from moto.moto_server.werkzeug_app import create_backend_app
from moto.s3.models import s3_backends
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

from faults.injection import Fault, Operation, Trace
from sorl_data.storage import bucket, clients, objects
from sorl_data.workspace import Workspace

_NAME = "soak"
_RETRIES = 2
_SLOW_DOWN = "<Error><Code>SlowDown</Code></Error>"


class Bucket:
    """Starts the server on loopback, and points this process and its forks at it alone."""

    name = "bucket"
    location = f"s3://{_NAME}/workspace"

    def __init__(self, folder):
        logging.getLogger("werkzeug").setLevel(logging.CRITICAL)
        # With one thread, moto's check of a condition and its write are one step, as in S3.
        server = make_server("127.0.0.1", 0, _FaultyS3())
        multiprocessing.get_context("fork").Process(
            target=server.serve_forever, daemon=True
        ).start()
        self._endpoint = f"http://127.0.0.1:{server.port}"
        server.server_close()
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        os.environ |= {
            "AWS_ENDPOINT_URL": self._endpoint,
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "SORL_CACHE": str(folder / "caches"),
            "NO_PROXY": "127.0.0.1",
        }
        # The client gives up sooner than it would, or each failure would take a minute.
        pause = timedelta(milliseconds=2)
        backoff = {"init_backoff": pause, "max_backoff": 2 * pause, "base": 2}
        clients._RETRIES |= {"max_retries": _RETRIES, "backoff": backoff}
        objects.RETRY_SECONDS = 0

    def open(self):
        """Opens the workspace as a machine that has nothing would."""
        bucket._clear_caches(os.getpid())
        return Workspace.open(self.location)

    def clear(self):
        bucket._clear_caches(os.getpid())
        self._ask("forget", "")

    def save(self, name):
        self._ask("save", name)

    def restore(self, name):
        self._ask("restore", name)

    @contextmanager
    def faulty(self, fault):
        """Yields a function that lists the block's requests, one of which meets `fault`."""
        self._ask("arm", fault, os.getpid())
        yield lambda: [Operation(*each) for each in self._ask("disarm")]

    def after_kill(self):
        """Lets the dead job's leases expire, as they would within a minute."""
        self._ask("disarm")
        self._ask("forget", "workspace/_store/heartbeats/")

    def _ask(self, *order):
        direct = build_opener(ProxyHandler({}))
        with direct.open(f"{self._endpoint}/_", json.dumps(order).encode()) as answer:
            return json.load(answer)


class _FaultyS3:
    """A WSGI app. The path `/_` calls one of its methods."""

    def __init__(self):
        self._s3 = create_backend_app("s3")
        self._backend = s3_backends[DEFAULT_ACCOUNT_ID]["aws"]
        self._keys = self._backend.create_bucket(_NAME, "us-east-1").keys
        self._saved = {}
        self.arm(None, None)

    def __call__(self, environ, start_response):
        request = Request(environ)
        if request.path == "/_":
            method, *arguments = json.loads(request.get_data())
            answer = Response(json.dumps(getattr(self, method)(*arguments)))
            return answer(environ, start_response)
        target = request.args.get("prefix") or request.path.removeprefix(f"/{_NAME}/")
        operation = Operation(request.method, target, request.method not in ("GET", "HEAD"))
        kind = self._trace.note(operation)
        if kind == "kill":
            os.kill(self._victim, signal.SIGKILL)
        elif kind == "fail":
            self._failing = [operation] * (1 + _RETRIES)
        if operation in self._failing:
            self._failing.pop()
        elif kind is None:
            return self._s3(environ, start_response)
        elif kind == "timeout":
            list(self._s3(environ, lambda *_: None))
            environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
        request.get_data()
        return Response(_SLOW_DOWN, 503)(environ, start_response)

    def arm(self, fault, victim):
        self._trace, self._victim, self._failing = Trace(fault and Fault(*fault)), victim, []

    def disarm(self):
        operations = self._trace.operations
        self.arm(None, None)
        return operations

    def save(self, name):
        self._saved[name] = {key: self._keys[key].value for key in self._keys}

    def restore(self, name):
        self.forget("")
        for key, content in self._saved[name].items():
            self._backend.put_object(_NAME, key, content)

    def forget(self, prefix):
        for key in [key for key in self._keys if key.startswith(prefix)]:
            self._backend.delete_object(_NAME, key)
