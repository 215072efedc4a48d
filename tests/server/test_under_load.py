import json
import re
import resource
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count

import httpx
import psutil
import pytest

from sorl_data.ingest import ingest_inbox
from sorl_data.query import query
from sorl_data.registry import Registry
from sorl_data.serving.journal import Journal
from tests.server.live import records, running_server, serving_workspace, wait_until
from tests.serving.models import DAY

pytestmark = pytest.mark.slow

CLIENTS = 4


@pytest.fixture
def workspace(tmp_path):
    return serving_workspace(tmp_path, 'folder = "live"')


def request_for(campaign_id):
    return {"campaign_id": campaign_id, "day": "2026-03-02", "budget": 100}


@contextmanager
def load_on(address):
    """Yields the answers so far, and an event to set before the server is stopped."""
    answers, stopping = [], threading.Event()

    def client(number):
        with httpx.Client(base_url=address, trust_env=False, verify=False, timeout=60) as http:
            for n in count():
                batch = [request_for(f"{number}-{n}-{row}") for row in range(8)]
                path, body = (
                    ("/decide", batch[0]) if n % 4 else ("/decide_many", {"requests": batch})
                )
                try:
                    answer = http.post(path, json=body).raise_for_status().json()
                except httpx.TransportError:
                    if stopping.is_set():
                        return
                    raise
                answers.extend(answer.get("decisions", [answer]))

    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(client, number) for number in range(CLIENTS)]
        yield answers, stopping
        for finished in clients:
            finished.result()


def stored(workspace):
    assert not any(
        result.quarantined or result.status != "ingested" for result in ingest_inbox(workspace)
    )
    rows = query(workspace, "select campaign_id, policy_id, multiplier from decisions")
    return {tuple(row.values()) for row in rows.to_pylist()}


def as_stored(answers):
    return {(row["campaign_id"], row["policy_id"], row["multiplier"]) for row in answers}


@pytest.mark.parametrize(("follows", "workers"), [("registry", "2"), ("folder", "1")])
def test_a_rollback_under_load_loses_no_request_and_no_record(workspace, sorl, follows, workers):
    registry = Registry(workspace)
    earlier, champion, candidate = registry.statuses()
    options = ["--folder", workspace.root / "live"] if follows == "folder" else []
    options += ["--workers", workers]
    with running_server(workspace, *options) as (server, address), load_on(address) as load:
        answers, stopping = load

        def wait_for(*policy_ids):
            wait_until(lambda: {a["policy_id"] for a in answers[-60:]} == set(policy_ids))

        try:
            wait_for(champion)
            sorl("policies", "rollback")
            wait_for(earlier)
            registry.start_canary(candidate, 0.5, DAY, "a test")
            wait_for(earlier, candidate)
            ingest_inbox(workspace)
            registry.promote(candidate, "a test")
            wait_for(candidate)
        finally:
            stopping.set()
            server.terminate()
        assert server.wait(60) == 0
        assert "Traceback" not in server.stderr.read()
    assert stored(workspace) == as_stored(answers)
    assert len(records(workspace)) == len(answers)


def test_an_answered_decision_survives_kill_9(workspace):
    with running_server(workspace) as (server, address), load_on(address) as (answers, stopping):
        try:
            wait_until(lambda: len(answers) > 300)
        finally:
            stopping.set()
            server.kill()
    Journal(workspace.decisions_inbox)  # As a restart does.
    assert stored(workspace) >= as_stored(answers)


def test_workers_share_their_records_and_metrics_and_end_with_their_parent(workspace):
    options = ["--folder", workspace.root / "live", "--workers", "2"]
    with running_server(workspace, *options) as (server, address):
        parent = psutil.Process(server.pid)
        first, second = parent.children()

        def ask(method, path, **options):  # On a new connection, which any worker may take.
            return httpx.request(
                method, address + path, trust_env=False, verify=False, timeout=60, **options
            )

        first.suspend()
        try:
            ask("POST", "/decide", json=request_for("a"))
            second.kill()
            ask("POST", "/decide", json=request_for("b"))  # Only the replacement can answer.
        finally:
            first.resume()
        assert re.search(r"^sorl_decisions_total\S* 2.0$", ask("GET", "/metrics").text, re.M)
        workers = parent.children()
        server.kill()
        server.stderr.read()  # It ends when every worker has.
    assert len(workers) == 2
    assert [record["campaign_id"] for record in records(workspace)] == ["a", "b"]
    assert len(list(workspace.decisions_inbox.iterdir())) == 1


def test_ctrl_c_finishes_a_request_under_way_and_a_busy_port_is_named(workspace, sorl):
    body = json.dumps(request_for("slow")).encode()
    head = (
        "POST /decide HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        f"Expect: 100-continue\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    with running_server(workspace) as (server, address):
        port = httpx.URL(address).port
        assert "already in use" in sorl("serve", "--port", port, code=1).stderr
        with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
            connection.sendall(head.encode())
            assert b"100 Continue" in connection.recv(1000)
            server.send_signal(signal.SIGINT)
            with pytest.raises(subprocess.TimeoutExpired):
                server.wait(0.5)
            connection.sendall(body)
            assert b"200 OK" in connection.makefile("rb").read()
        assert server.wait(60) == 0
    assert [record["campaign_id"] for record in records(workspace)] == ["slow"]


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux limits another process")
def test_a_full_disk_refuses_a_batch_whole(workspace):
    with running_server(workspace) as (server, address):
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (3000, 3000))
        with httpx.Client(base_url=address, trust_env=False) as http:
            for names, status in (("a", 200), ("bcdefgh", 503), ("i", 200)):
                batch = {"requests": list(map(request_for, names))}
                assert http.post("/decide_many", json=batch).status_code == status
    assert [record["campaign_id"] for record in records(workspace)] == ["a", "i"]
