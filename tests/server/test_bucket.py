"""A server whose serving folder and records are in a bucket."""

import json
import re
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from sorl_data.errors import RetryableError, SorlError
from sorl_data.ingest import ingest, ingest_inbox
from sorl_data.registry import Registry, export
from sorl_data.server import create_app
from sorl_data.serving import load, uploads
from sorl_data.settings.serving import ServingSettings
from sorl_data.storage import objects
from sorl_data.storage.locations import locate
from tests.ingest.logs import column
from tests.server.live import serving_workspace, wait_until
from tests.serving.models import DAY, register


@pytest.fixture
def workspace(tmp_path, bucket):
    return serving_workspace(tmp_path, f"folder = '{bucket}/live'")


@pytest.fixture
def outage(monkeypatch):
    """While it holds anything, requests get no answer, although writes arrive."""
    down, request = [], objects.request

    def failing(*arguments):
        answer = request(*arguments)
        if down:
            raise RetryableError("No answer from the store.")
        return answer

    monkeypatch.setattr(objects, "request", failing)
    return down


def server(bucket, upload_seconds):
    settings = ServingSettings(poll_seconds=0.05, upload_seconds=upload_seconds)
    app = create_app(None, f"{bucket}/live", records=f"{bucket}/records", settings=settings)
    return TestClient(app, "http://localhost")


def decide(client, campaign):
    request = {"campaign_id": campaign, "day": DAY.isoformat(), "budget": 1500}
    return client.post("/decide", json=request)


def test_it_follows_a_rollback_and_uploads_its_last_records_as_it_stops(workspace, bucket):
    first, second, _ = Registry(workspace).statuses()
    with server(bucket, upload_seconds=3600) as client:
        decide(client, "before")
        Registry(workspace).rollback("a test")
        wait_until(lambda: client.get("/health").json()["policy_id"] == first)
        decide(client, "after")
    ingest(workspace, f"{bucket}/records", "decisions")
    assert sorted(column(workspace, "policy_id", "decisions")) == sorted([first, second])


def test_an_outage_loses_no_record_doubles_none_and_keeps_the_canary(workspace, bucket, outage):
    canary = list(Registry(workspace).statuses())[2]
    Registry(workspace).start_canary(canary, 0.5, DAY, "a test")
    with server(bucket, upload_seconds=0.05) as client:
        outage.append(True)
        for campaign in "abc":
            assert decide(client, campaign).status_code == 200
            wait_until(lambda: client.get("/health").json()["status"] == "failing")
        wait_until(lambda: "sorl_policy_stale 1" in client.get("/metrics").text)
        assert client.get("/health").json()["canary_id"] == canary
        outage.clear()
        wait_until(lambda: client.get("/health").json()["status"] == "ok")
    assert sum(each.rows_read for each in ingest(workspace, f"{bucket}/records", "decisions")) == 3


def test_a_lasting_outage_stops_decisions_and_leaves_the_records_on_disk(
    workspace, bucket, outage, monkeypatch, caplog, tmp_path
):
    monkeypatch.setattr(uploads, "SECONDS_TO_FINISH", 0.1)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with server(bucket, upload_seconds=3600) as client:
        outage.append(True)
        assert decide(client, "kept").status_code == 200
        monkeypatch.setattr(uploads, "MAX_BACKLOG_BYTES", 100)
        assert decide(client, "refused").status_code == 503
    (file,) = Path(re.search(r"They are in (\S+):", caplog.text)[1]).iterdir()
    assert json.loads(file.read_text())["campaign_id"] == "kept"


def test_a_workspace_in_a_bucket_takes_its_servers_records_from_its_inbox(new_machine, bucket):
    objects.write(locate(f"{bucket}/ws/sorl.toml", "A test"), b"[serving]\nfolder = 'live'")
    policy_id = register(new_machine(), 0)
    Registry(new_machine()).promote(policy_id, "a test")
    assert load(f"{bucket}/ws/live").policy_id == policy_id
    with TestClient(create_app(new_machine()), "http://localhost") as client:
        decide(client, "007")
    (taken,) = ingest_inbox(new_machine())
    assert taken.file.startswith(f"{bucket}/ws/inbox/decisions/served-")
    assert column(new_machine(), "policy_id", "decisions") == [policy_id]
    assert ingest_inbox(new_machine()) == []
    with pytest.raises(SorlError, match="inside the workspace's inbox"):
        export(new_machine(), f"{bucket}/ws/inbox/model")


def test_it_does_not_start_if_it_cannot_record(workspace, bucket):
    with pytest.raises(SorlError, match="does not exist"):
        create_app(None, f"{bucket}/live", records="s3://no-such-bucket/records")
