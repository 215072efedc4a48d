"""Requests to moto's server, through a proxy on loopback that misbehaves as stores do."""

import threading
import traceback
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from sorl_data.errors import RetryableError, SorlError
from sorl_data.storage import objects
from sorl_data.storage.locations import Url, locate
from sorl_data.storage.locks import Lock
from sorl_data.workspace import Workspace
from tests.buckets import KEY_ID


@pytest.fixture
def proxy(bucket, s3_endpoint, monkeypatch):
    """Each of `faults` spoils one request: a status and its code, or "lost" for a lost answer."""
    state = SimpleNamespace(faults=[], paths=[], drops=None, url=locate(bucket, "The bucket"))

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            fault = state.faults.pop(0) if state.faults else None
            state.paths.append(self.path)
            if isinstance(fault, tuple):
                text = f"<Error><Code>{fault[1]}</Code><AWSAccessKeyId>{KEY_ID}</AWSAccessKeyId>"
                reply = httpx.Response(fault[0], text=f"{text}</Error>")
            else:
                path = self.path + "&max-keys=2" * ("list-type" in self.path)
                headers = {k: v for k, v in self.headers.items() if k.lower() != state.drops}
                reply = client.request(self.command, path, headers=headers, content=body)
            if fault != "lost":
                self.send_response_only(reply.status_code)
                for name, value in reply.headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(reply.content)

        do_GET = do_PUT = do_POST = do_DELETE = do_HEAD = answer

    quick = {"init_backoff": timedelta(milliseconds=1), "max_backoff": timedelta(milliseconds=5)}
    monkeypatch.setitem(objects._RETRIES, "backoff", quick)
    with (
        httpx.Client(base_url=s3_endpoint, trust_env=False, timeout=60) as client,
        ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server,
    ):
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        yield state
        server.shutdown()


@pytest.mark.parametrize("fault", [(503, "SlowDown"), (429, "Slow"), (500, "Internal"), "lost"])
def test_a_passing_fault_is_retried(proxy, fault):
    url = proxy.url / "a"
    for request, expected in [
        (lambda: objects.create(url, b"1"), True),
        (lambda: objects.create(url, b"2"), False),
        (lambda: objects.write(url, b"3"), None),
        (lambda: objects.read(url), b"3"),
        (lambda: len(objects.list_objects(proxy.url)), 1),
        (lambda: objects.delete(url), None),
    ]:
        proxy.faults += [fault] * 2
        assert request() == expected
        assert proxy.faults == []
    assert objects.stat(url) is None


def test_a_create_that_meets_another_under_way_is_made_again(proxy):
    proxy.faults += [(409, "ConditionalRequestConflict")]
    assert objects.create(proxy.url / "a", b"1")
    assert objects.read(proxy.url / "a") == b"1"


def test_a_listing_takes_every_page_and_any_name(proxy):
    names = sorted(["a b", "a%20b", "day=1/é.csv", "x#y?", "[*]"])
    for name in names:
        objects.write(proxy.url / "in" / name, b"")
    objects.write(proxy.url / "inner", b"")
    listed = objects.list_objects(proxy.url / "in")
    assert [found.url.relative_to(proxy.url / "in") for found in listed] == names
    assert sum("list-type" in path for path in proxy.paths) == 3


@pytest.mark.parametrize(
    ("fault", "kind"),
    [((403, "InvalidAccessKeyId"), SorlError), ((503, "SlowDown"), RetryableError)],
)
def test_a_lasting_fault_says_what_the_store_answered_and_no_credential(proxy, fault, kind):
    proxy.faults += [fault] * 20
    with pytest.raises(SorlError, match=f"Cannot read s3://.*{fault[0]} {fault[1]}") as raised:
        objects.read(proxy.url / "a")
    assert raised.type is kind
    assert raised.value.__context__ is None
    assert KEY_ID not in "".join(traceback.format_exception(raised.value))


def test_a_store_that_ignores_conditions_cannot_hold_a_workspace(proxy):
    proxy.drops = "if-none-match"
    workspace = Workspace.open(str(proxy.url))
    with pytest.raises(SorlError, match="ignores conditional writes"), workspace.lock(Lock.LAKE):
        pytest.fail("the lock would shut nobody out")


def test_a_bucket_that_does_not_exist_is_not_an_empty_workspace(bucket):
    with pytest.raises(SorlError, match="the bucket absent does not exist"):
        Workspace.open("s3://absent/ws")


@pytest.mark.parametrize(
    "url",
    [
        "ftp://secret/x",
        "s3://me:secret@logs/x",
        "s3://logs/x?X-Amz-Signature=secret",
        "s3://a/../b",
    ],
)
def test_a_workspace_s_url_is_refused_without_being_repeated(bucket, url):
    with pytest.raises(SorlError, match="The workspace") as raised:
        Workspace.open(url)
    assert "secret" not in str(raised.value)


def test_a_url_survives_being_taken_for_a_path():
    assert locate(Path("gs://logs/a//b/"), "A source") == Url("gs", "logs", "a/b")
