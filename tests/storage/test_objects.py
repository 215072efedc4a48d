"""Requests to moto's server, through a proxy on loopback that misbehaves as stores do."""

import ssl
import threading
import time
import traceback
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from sorl_data.errors import RetryableError, SorlError
from sorl_data.storage import clients, objects
from sorl_data.storage.locations import Url, locate
from sorl_data.storage.locks import Lock
from sorl_data.workspace import Workspace
from tests.buckets import KEY_ID, put


@pytest.fixture
def proxy(bucket, s3_endpoint, monkeypatch):
    """Each of `faults` spoils one request: a status and its code, "lost" for a lost answer, a
    whole answer, or a function that is called while the body waits."""
    state = SimpleNamespace(faults=[], paths=[], drops=None, url=locate(bucket, "The bucket"))

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            fault = state.faults.pop(0) if state.faults else None
            if callable(fault):
                fault()
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            state.paths.append(self.path)
            if isinstance(fault, httpx.Response):
                reply = fault
            elif isinstance(fault, tuple):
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
    monkeypatch.setitem(clients._RETRIES, "backoff", quick)
    monkeypatch.setattr(objects, "_PAUSE_SECONDS", 0)
    with (
        httpx.Client(base_url=s3_endpoint, trust_env=False, timeout=60) as client,
        ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server,
    ):
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        state.server = server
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


def test_an_outage_that_outlasts_the_librarys_retries_is_waited_out(proxy, caplog):
    proxy.faults += [(503, "SlowDown")] * 30
    objects.write(proxy.url / "a", b"1")
    assert objects.read(proxy.url / "a") == b"1"
    assert caplog.text.count("Trying for 60 s more") == 1


def test_the_time_to_send_a_large_body_is_not_taken_for_silence(proxy, monkeypatch):
    monkeypatch.setattr(clients, "_SILENT_SECONDS", 1)
    proxy.faults += [lambda: time.sleep(1.2)]
    objects.write(proxy.url / "a", bytes(2**20))
    assert len(proxy.paths) == 1


@pytest.mark.parametrize(("code", "tries"), [("AccessDenied", 1), ("InternalError", 2)])
def test_a_key_that_was_not_deleted_is_tried_again_unless_that_was_denied(proxy, code, tries):
    failed = f"<Error><Key>a</Key><Code>{code}</Code><Message>No</Message></Error>"
    denied = httpx.Response(200, text=f"<DeleteResult>{failed}</DeleteResult>")
    proxy.faults += [denied, (403, "AccessDenied")]
    with pytest.raises(SorlError, match=r"answered (403 )?AccessDenied") as raised:
        objects.delete(proxy.url / "a")
    assert (raised.type, len(proxy.paths)) == (SorlError, tries)


@pytest.mark.parametrize("variable", ["AWS_PROXY_URL", "HTTP_PROXY"])
def test_requests_go_through_the_environments_proxy(proxy, s3_endpoint, monkeypatch, variable):
    for name in ("NO_PROXY", "no_proxy", "http_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_endpoint)
    monkeypatch.setenv(variable, f"http://127.0.0.1:{proxy.server.server_port}")
    objects.write(proxy.url / "a", b"1")
    assert proxy.paths == [f"{s3_endpoint}/{proxy.url.bucket}/a"]


@pytest.mark.parametrize("variable", ["AWS_CA_BUNDLE", "SSL_CERT_FILE"])
def test_a_private_authority_is_trusted_once_it_is_named(proxy, tmp_path, monkeypatch, variable):
    key, now, pem = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC), tmp_path / "own.pem"
    name, day = x509.Name.from_rfc4514_string("CN=store"), timedelta(1)
    host = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    unsigned = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = unsigned.add_extension(host, critical=False).sign(key, hashes.SHA256())
    pem.write_bytes(certificate.public_bytes(serialization.Encoding.PEM))
    plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    (tmp_path / "key").write_bytes(key.private_bytes(serialization.Encoding.PEM, *plain))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem, tmp_path / "key")
    proxy.server.socket = tls.wrap_socket(proxy.server.socket, server_side=True)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"https://127.0.0.1:{proxy.server.server_port}")

    with pytest.raises(SorlError, match="certificate is not trusted"):
        objects.write(proxy.url / "a", b"1")
    monkeypatch.setenv(variable, str(pem))
    objects.write(proxy.url / "a", b"1")
    monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "key"))
    with pytest.raises(SorlError, match="holds no certificate"):
        objects.read(proxy.url / "a")


def test_a_proxy_that_is_no_url_is_refused_at_once_and_not_repeated(bucket, monkeypatch):
    monkeypatch.setenv("AWS_PROXY_URL", "http://me:secret@127.0.0.1:no-port")
    with pytest.raises(SorlError, match="missing or wrong") as raised:
        objects.read(locate(f"{bucket}/a", "A test"))
    assert raised.type is SorlError
    assert "secret" not in "".join(traceback.format_exception(raised.value))


def test_a_key_that_cannot_be_read_is_named_and_hides_no_other(proxy, s3_endpoint, caplog):
    folder = proxy.url / "in"
    for name in ("a", "b/d", "e"):
        objects.write(folder / name, b"1")
    before = objects.list_objects(folder)
    put(f"{s3_endpoint}/{folder.bucket}/in/b//c", b"1")
    assert objects.list_objects(folder) == before
    assert objects.list_objects(folder, after=folder / "a") == before[1:]
    assert caplog.text.count("b//c' is passed over") == 1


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
def test_a_lasting_fault_says_what_the_store_answered_and_no_credential(
    proxy, monkeypatch, fault, kind
):
    monkeypatch.setattr(objects, "RETRY_SECONDS", 0)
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
