"""A server whose serving folder and records are in a bucket."""

import json
import threading

import pytest
from fastapi.testclient import TestClient

from sorl_data.errors import RetryableError, SorlError
from sorl_data.ingest import ingest, ingest_inbox
from sorl_data.registry import Registry, export
from sorl_data.server import create_app
from sorl_data.serving import Bidder, load, pieces, uploads
from sorl_data.serving.recorder import Recorder
from sorl_data.serving.spool import Spool
from sorl_data.settings.serving import ServingSettings
from sorl_data.storage import objects
from sorl_data.storage.locations import locate
from tests.ingest.logs import column
from tests.server.live import serving_workspace, wait_until
from tests.serving.models import DAY, random_policy, register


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


def line(campaign):
    return json.dumps({"campaign_id": campaign}).encode() + b"\n"


def recorded(bucket):
    """The campaigns in each object, in the order that ingest takes them."""
    found = objects.list_objects(locate(f"{bucket}/records", "A test"))
    found = [each for each in found if "/." not in each.url.key]
    contents = [objects.read(each.url) for each in sorted(found, key=lambda each: each.modified)]
    return [[json.loads(one)["campaign_id"] for one in c.splitlines()] for c in contents if c]


def test_it_follows_a_rollback_and_its_records_can_be_ingested(workspace, bucket):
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


def test_a_decision_is_in_the_bucket_when_it_is_answered(workspace, bucket, monkeypatch):
    monkeypatch.setattr(uploads, "PATIENCE_SECONDS", 60)
    with server(bucket, upload_seconds=3600) as client:
        for count, campaign in enumerate("abc", 1):
            decide(client, campaign)
            assert recorded(bucket) == [["a"], ["b"], ["c"]][:count]
    assert recorded(bucket) == [["a", "b", "c"]], "the pieces are joined"


def test_the_requests_that_come_during_an_upload_share_the_next(bucket, monkeypatch):
    recorder, write = Recorder(locate(f"{bucket}/records", "A test")), objects.write
    began, may_end = threading.Event(), threading.Event()

    def slow_write(*arguments):
        began.set()
        may_end.wait()
        write(*arguments)

    monkeypatch.setattr(uploads, "PATIENCE_SECONDS", 60)
    monkeypatch.setattr(objects, "write", slow_write)
    with recorder.running():
        futures = [recorder.submit(line("a"))]
        began.wait()
        futures += [recorder.submit(line(campaign)) for campaign in "bcd"]
        assert not any(future.done() for future in futures)
        may_end.set()
        futures[-1].result()
        assert recorded(bucket) == [["a"], ["b", "c", "d"]]


def test_records_stay_in_pieces_where_they_may_not_be_deleted(bucket, monkeypatch, caplog):
    def denied(*_):
        raise SorlError("AccessDenied")

    monkeypatch.setattr(uploads, "PATIENCE_SECONDS", 60)
    monkeypatch.setattr(objects, "delete_all", denied)
    monkeypatch.setattr(pieces, "_MAX_JOINED_BYTES", 2 * len(line("a")))
    recorder = Recorder(locate(f"{bucket}/records", "A test"), upload_seconds=3600)
    with recorder.running():
        for campaign in "abc":
            recorder.submit(line(campaign)).result()
        wait_until(lambda: "stay in small objects" in caplog.text)
        for campaign in "de":
            recorder.submit(line(campaign)).result()
    assert recorded(bucket) == [["a"], ["b"], ["a", "b"], ["c"], ["d"], ["e"]]


def test_what_a_silent_bucket_did_not_take_goes_up_first_at_the_next_start(
    workspace, bucket, monkeypatch, caplog, tmp_path
):
    monkeypatch.setattr(uploads, "PATIENCE_SECONDS", 0.05)
    monkeypatch.setattr(uploads, "SECONDS_TO_FINISH", 0.05)
    first = server(bucket, upload_seconds=3600)
    with monkeypatch.context() as silence, first as client:
        silence.setattr(objects, "write", lambda *_: threading.Event().wait())
        assert [decide(client, campaign).status_code for campaign in "ab"] == [200, 200]
        assert "sorl_records_waiting 1" in client.get("/metrics").text
    assert f"They are in {tmp_path / 'spool'}" in caplog.text
    with max(tmp_path.glob("spool/*/served-*")).open("ab") as last:
        last.write(line("cut short by a kill")[:9])

    monkeypatch.setattr(uploads, "SECONDS_TO_FINISH", 60)
    with server(bucket, upload_seconds=3600) as client:
        decide(client, "c")
    assert recorded(bucket) == [["a", "b", "c"]]
    assert not list(tmp_path.glob("spool/*/*"))


def test_a_bidders_record_is_on_disk_at_once_while_the_bucket_is_silent(
    bucket, monkeypatch, tmp_path
):
    monkeypatch.setattr(uploads, "PATIENCE_SECONDS", 3600)
    is_back, write = threading.Event(), objects.write
    with Bidder(random_policy(), f"{bucket}/records") as bidder:
        monkeypatch.setattr(objects, "write", lambda *given: is_back.wait() and write(*given))
        bidder.set_terms("007", 1500)
        bidder.bid("007", "a", 0.02, now=0)
        spooled = [json.loads(file.read_text()) for file in tmp_path.glob("spool/*/served-*")]
        is_back.set()
        assert spooled == [bidder.decision("007", now=0).to_record()]
    assert recorded(bucket) == [["007"]]


def test_a_living_process_keeps_its_own_files_in_a_shared_spool(bucket):
    own, other = (Spool(locate(f"{bucket}/records", "A test")) for _ in range(2))
    own.append(line("a"))
    assert list(other.waiting()) == []
    own.close()
    assert list(Spool(locate(f"{bucket}/elsewhere", "A test")).waiting()) == []
    assert [file.read_bytes() for file in other.waiting()] == [line("a")]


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


def test_a_buckets_ingest_takes_a_bidders_records_and_passes_over_its_books(new_machine, bucket):
    objects.write(locate(f"{bucket}/ws/sorl.toml", "A test"), b"[ingest]\nsettle_seconds = 0")
    workspace = new_machine()
    with Bidder(random_policy(), records := f"{bucket}/ws/inbox/decisions") as bidder:
        bidder.set_terms("007", 1500)
        bidder.bid("007", "a", 0.02)
    assert objects.list_objects(locate(f"{records}/.books", "A test"))
    assert [each.status for each in ingest_inbox(workspace)] == ["ingested"]
