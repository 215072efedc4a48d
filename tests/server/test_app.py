import asyncio
import json
from contextlib import ExitStack

import httpx
import numpy as np
import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from sorl_data.errors import SorlError
from sorl_data.ingest import ingest_inbox
from sorl_data.query import query
from sorl_data.registry import Registry
from sorl_data.registry.export import publish_to
from sorl_data.server import batch_reading, create_app, turns
from sorl_data.server.guard import check_exposure
from sorl_data.serving import in_canary
from sorl_data.settings.serving import ServingSettings
from sorl_data.workspace import Workspace
from tests.server.live import as_body, records, serving_workspace, wait_until
from tests.serving.models import DAY, STEPS, random_request

STEP = {
    "multiplier": 41,
    "auctions": 310,
    "value_offered": 4.2,
    "wins": 28,
    "value_won": 0.6,
    "spend": 18,
}
GOOD = {"campaign_id": "007", "day": "2026-03-02", "budget": 1500, "history": [STEP]}
JSON = {"content-type": "application/json"}
TOKEN = "0123456789abcdef"


@pytest.fixture
def workspace(tmp_path):
    return serving_workspace(tmp_path, "max_batch = 60\nmax_body_mb = 0.5")


@pytest.fixture
def ids(workspace):
    """The earlier champion, the champion, and a candidate."""
    return list(Registry(workspace).statuses())


@pytest.fixture
def start(workspace):
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(
            TestClient(create_app(workspace, **options), "http://localhost")
        )


def wait_for_health(client, **expected):
    wait_until(lambda: expected.items() <= client.get("/health").json().items())


def metrics_of(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}


def damage(folder):
    (path,) = folder.glob("weights-*")
    content = path.read_bytes()
    path.write_bytes(content[:100])
    return lambda: path.write_bytes(content)


def test_answers_and_records_equal_the_library_with_a_canary(workspace, ids, start):
    registry, random = Registry(workspace), np.random.default_rng(0)
    registry.start_canary(ids[2], 0.5, DAY, "a test")
    client, policies = start(), [registry.policy(id_) for id_ in ids[1:]]
    requests = [
        random_request(policies[0], random, None if n % 2 else f"c{n}") | {"explore": n % 3 > 0}
        for n in range(40)
    ]
    expected = [
        policies[in_canary(request["campaign_id"], ids[2], 0.5)].decide(**request).to_record()
        for request in requests
    ]
    bodies = list(map(as_body, requests))
    batched = client.post("/decide_many", json={"requests": bodies}).json()["decisions"]
    alone = [client.post("/decide", json=body).json() for body in bodies]
    assert {answer["policy_id"] for answer in alone} == set(ids[1:])
    for answer, record, wanted in zip(
        batched + alone, records(workspace), expected * 2, strict=True
    ):
        assert answer["mine"]
        recorded = {name: answer[name] for name in answer if name in wanted}
        assert recorded == pytest.approx({name: wanted[name] for name in recorded})
        assert recorded.items() <= record.items()


def test_every_id_that_is_answered_reaches_the_table_once(workspace, start):
    client = start()
    names = ["007", "NULL", "1e5", 'a,"b"\\', "=1+1", "né\u00a0☃\u2028x", "x" * 256]
    for taken, name in enumerate(names, 1):
        assert client.post("/decide", json=GOOD | {"campaign_id": name, "budget": 9e49}).is_success
        if taken in (2, len(names)):  # The second time, the file has grown.
            (result,) = ingest_inbox(workspace)
            assert (result.table, result.rows_read, result.quarantined) == ("decisions", taken, 0)
    stored = query(workspace, "select campaign_id from decisions")["campaign_id"].to_pylist()
    assert sorted(stored) == sorted(names)


def test_bad_input_gets_a_clear_refusal_and_leaves_no_record(workspace, start):
    client = start()
    for change, message in [
        ({"budget": float("nan")}, "budget: Input should be a finite number"),
        ({"budget": -1}, "budget: Input should be greater than or equal to 0"),
        ({"budget": 1e60}, "budget must be finite"),
        ({"budget": 10**400}, "budget"),
        ({"budget": True}, "budget: Input should be a valid number"),
        ({"budgit": 1}, "budgit: Extra inputs"),
        ({"day": 1772409600}, "day: write the day as YYYY-MM-DD"),
        ({"day": "2026-02-30"}, "day: Input should be a valid date"),
        ({"day": "0001-01-01"}, "day: Input should be greater"),
        ({"campaign_id": 7}, "campaign_id: Input should be a valid string"),
        ({"campaign_id": "x" * 257}, "campaign_id: String should have at most 256"),
        ({"campaign_id": " "}, "campaign_id: an id has no"),
        ({"campaign_id": "\ud800"}, "campaign_id"),
        ({"history": [STEP, STEP | {"spend": float("inf")}]}, "history[1].spend"),
        ({"history": [STEP] * STEPS}, "a day of 24 is over"),
        ({"history": [STEP] * 2000}, "history: List should have at most"),
    ]:
        bad = GOOD | change
        for path, body in (("/decide", bad), ("/decide_many", {"requests": [GOOD, bad]})):
            answer = client.post(path, content=json.dumps(body), headers=JSON)
            assert answer.status_code == 422
            assert message in answer.json()["detail"]
    for content, headers, status in [
        (b'{"campaign_id": ', JSON, 422),
        (b"", JSON, 422),
        (b"\xff\xfe{", JSON, 400),
        (b"[" * 100_000, JSON, 400),
        (b" " * 500_001, JSON, 413),
        (iter([b" " * 300_000] * 2), JSON, 413),
        (json.dumps(GOOD), {"content-type": "text/plain"}, 415),
    ]:
        assert client.post("/decide", content=content, headers=headers).status_code == status
    assert client.post("/decide_many", json={"requests": [GOOD] * 61}).status_code == 413
    assert client.post("/decide_many", json={"requests": []}).json() == {"decisions": []}
    assert client.post("/decide?record=false", json=GOOD).is_success
    assert records(workspace) == []


def test_a_batch_that_is_not_one_list_of_requests_is_refused(workspace, start):
    client, good = start(), json.dumps(GOOD)
    for content, status, message in [
        ("", 422, "a batch is"),
        (f"[{good}]", 422, "a batch is"),
        (f'{{"requests": [{good}], "more": 1}}', 422, "a batch is"),
        ('{"requests": [], "more": 1}', 422, "a batch is"),
        ('{"requests": [7]}', 422, "requests[0]: Input should be"),
        (f'{{"requests": [{good},]}}', 422, "not valid JSON"),
        (f'{{"requests": [{good}{good}]}}', 422, f"at character {14 + len(good)}"),
        (f'{{"requests": [{good}', 422, "not valid JSON"),
        (f'{{"requests": [{good}]}} and', 422, "not valid JSON"),
        (b'{"requests": ["\xff"]}', 400, "UTF-8"),
        ('{"requests": [' + "[" * 100_000, 400, "cannot be read"),
    ]:
        answer = client.post("/decide_many", content=content, headers=JSON)
        assert (answer.status_code, message in answer.json()["detail"]) == (status, True), content
    assert client.post("/decide_many", content=f'{{"requests": [{good}]}}').status_code == 415
    assert records(workspace) == []
    spaced = json.dumps({"requests": [GOOD, GOOD]}, indent=2).encode("utf-8-sig")
    assert len(client.post("/decide_many", content=spaced, headers=JSON).json()["decisions"]) == 2


def test_one_request_has_a_limit_of_its_own(start):
    client = start(settings=ServingSettings())
    for huge in ({"history": [STEP] * 20_000}, {"token": "x" * 1_100_000}):
        for path, body in (("/decide", GOOD | huge), ("/decide_many", {"requests": [GOOD | huge]})):
            assert client.post(path, json=body).status_code == 413


def post_in_chunks(app, path, chunks):
    """A coroutine, whose body is sent only as fast as the app reads it."""

    async def body():
        for chunk in chunks:
            yield chunk

    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost")
    return client.post(path, content=body(), headers=JSON)


def test_a_batch_of_too_many_is_refused_before_the_rest_is_read(workspace):
    app = create_app(workspace, settings=ServingSettings())
    chunks = iter([b'{"requests": [', *[(json.dumps(GOOD) + ",").encode() * 500] * 300])
    assert asyncio.run(post_in_chunks(app, "/decide_many", chunks)).status_code == 413
    assert len(list(chunks)) > 250


def test_a_request_overtakes_a_large_batch_which_is_answered_in_order(workspace, monkeypatch):
    monkeypatch.setattr(batch_reading, "MAX_REQUEST_BYTES", 2000)  # Many windows, then.
    monkeypatch.setattr(turns, "_TURN_SECONDS", 0)
    app = create_app(workspace, settings=ServingSettings())
    batch = [GOOD | {"campaign_id": f"☃{n}", "history": [STEP] * (n % 3)} for n in range(150)]
    body = json.dumps({"requests": batch}, ensure_ascii=False).encode()

    async def both():
        chunks = (body[start : start + 7] for start in range(0, len(body), 7))
        single = [json.dumps(GOOD).encode()]
        return await asyncio.gather(
            post_in_chunks(app, "/decide_many", chunks), post_in_chunks(app, "/decide", single)
        )

    answers = asyncio.run(both())[0].json()["decisions"]
    assert [(a["campaign_id"], a["step"]) for a in answers] == [
        (f"☃{n}", n % 3) for n in range(150)
    ]
    assert [r["campaign_id"] for r in records(workspace)] == [
        each["campaign_id"] for each in (GOOD, *batch)
    ]


def test_it_keeps_the_last_good_policy_while_a_new_one_is_corrupt(workspace, ids, start):
    folder = workspace.root / "live"
    publish_to(workspace, folder, ids[0])
    client = start(folder=folder)
    (folder / "manifest.json").write_text("{")
    wait_for_health(client, status="degraded", policy_id=ids[0])
    assert client.post("/decide", json=GOOD).json()["policy_id"] == ids[0]
    assert "sorl_policy_stale 1" in client.get("/metrics").text
    publish_to(workspace, folder, ids[1], ids[2], 0.2)
    wait_for_health(client, status="ok", policy_id=ids[1], canary_id=ids[2], problem=None)


def test_a_corrupt_canary_leaves_the_champion_bidding(workspace, ids, start):
    registry = Registry(workspace)
    registry.start_canary(ids[2], 0.99, DAY, "a test")
    mend = damage(registry.folder(ids[2]))
    client = start()
    assert "fails its checksum" in client.get("/health").json()["problem"]
    assert client.post("/decide", json=GOOD).json()["policy_id"] == ids[1]
    mend()
    wait_for_health(client, status="ok", canary_id=ids[2])
    registry.rollback("a test")
    wait_for_health(client, policy_id=ids[1], canary_id=None)


def test_it_does_not_start_without_a_good_champion(workspace, ids):
    damage(Registry(workspace).folder(ids[1]))
    with pytest.raises(SorlError, match="fails its checksum"):
        create_app(workspace)


def test_it_follows_the_registry_back_to_the_incumbent_and_into_shadow(workspace, ids, start):
    registry, client = Registry(workspace), start()
    registry.rollback("a test", to="incumbent")
    wait_for_health(client, status="ok", policy_id=None)
    assert not client.post("/decide", json=GOOD).json()["mine"]
    registry.start_shadow(ids[2], "a test")
    wait_for_health(client, status="ok", policy_id=None, shadow_id=ids[2])
    assert not start().post("/decide", json=GOOD).json()["mine"]
    assert [record["policy_id"] for record in records(workspace)] == [ids[2]]


def test_with_no_policy_it_starts_only_for_a_named_incumbent(tmp_path):
    with pytest.raises(SorlError, match="no champion yet"):
        create_app(Workspace.open(tmp_path / "new"))
    (tmp_path / "new/sorl.toml").write_text('incumbent.tags = ["pid"]')
    client = TestClient(create_app(Workspace.open(tmp_path / "new")), "http://localhost")
    own = {"incumbent": {"policy_id": "pid", "multiplier": 37}}
    assert client.post("/decide", json=GOOD | own).json()["density"] > 0


def test_no_decision_is_answered_unless_it_was_recorded(workspace, start):
    client, folder = start(), workspace.inbox / "decisions"
    folder.rmdir()
    folder.write_text("in the way")
    assert client.post("/decide", json=GOOD).status_code == 503
    assert client.get("/health").json()["status"] == "failing"
    folder.unlink()
    assert client.post("/decide", json=GOOD).is_success
    assert client.get("/health").json()["status"] == "ok"


def test_a_restart_drops_the_half_line_of_a_killed_server(workspace, start):
    start().post("/decide", json=GOOD)
    (path,) = (workspace.inbox / "decisions").iterdir()
    whole = path.read_bytes()
    path.write_bytes(whole + whole[:50])
    start()
    assert path.read_bytes() == whole


def test_metrics_and_the_schema(ids, start):
    client = start()
    assert metrics_of(client)["sorl_decisions_total", ids[1]] == 0
    assert metrics_of(client)["sorl_requests_total", "/decide_many", "503"] == 0
    assert metrics_of(client)["sorl_request_seconds_count", "/decide"] == 0
    client.post("/decide_many", json={"requests": [GOOD, GOOD | {"campaign_id": "new"}]})
    client.post("/decide", json={})
    samples = metrics_of(client)
    assert samples["sorl_decisions_total", ids[1]] == 2
    assert samples["sorl_cold_starts_total",] == 1
    assert samples["sorl_requests_total", "/decide", "422"] == 1
    assert samples["sorl_request_seconds_count", "/decide_many"] == 1
    assert samples["sorl_policy_share", ids[1], "champion"] == 1
    paths = client.get("/openapi.json").json()["paths"]
    assert set(paths) == {"/decide", "/decide_many", "/shading", "/health", "/metrics"}


def test_metrics_set_spend_against_the_plan(workspace, ids, start):
    client, model = start(), Registry(workspace).policy(ids[1]).model
    by_noon = 1500 * model.profiles.spend_share[model.row_of("007"), :12].sum()
    noon = {"campaign_id": "007", "day": "2026-03-02", "budget": 1500, "step": 12}
    requests = [
        noon | {"spent": 0.45 * by_noon},
        noon | {"spent": by_noon, "step": 14, "report_lag": 2},
        noon | {"history": [STEP | {"spend": by_noon / 4}] * 12},
        noon | {"step": 0, "spent": 0},
    ]
    assert client.post("/decide_many", json={"requests": requests}).is_success
    samples = metrics_of(client)
    assert samples["sorl_spend_so_far_total", ids[1]] == pytest.approx(4.45 * by_noon)
    assert samples["sorl_planned_spend_so_far_total", ids[1]] == pytest.approx(3 * by_noon)
    paces = [samples["sorl_pace_bucket", le, ids[1]] for le in ("0.1", "0.5", "1.1", "2.0", "+Inf")]
    assert paces == [0, 1, 2, 2, 3]


def test_a_token_guards_decisions_and_metrics(start):
    client = start(token=TOKEN)
    for header in ("", TOKEN, f"Bearer {TOKEN[:-1]}", f"Basic {TOKEN}", "Bearer é".encode()):
        assert (
            client.post("/decide", json=GOOD, headers={"authorization": header}).status_code == 401
        )
    assert client.get("/metrics").status_code == 401
    assert client.get("/health").is_success
    assert client.post(
        "/decide", json=GOOD, headers={"authorization": f"Bearer {TOKEN}"}
    ).is_success


def test_without_a_token_it_answers_only_to_loopback_names(start):
    client = start()
    for host, status in (("127.0.0.1:80", 200), ("[::1]:80", 200), ("bids.example:80", 403)):
        assert client.get("/health", headers={"host": host}).status_code == status


def test_any_address_but_loopback_demands_a_token():
    for host in ("127.0.0.1", "::1", "localhost"):
        check_exposure(host, None)
    for host in ("0.0.0.0", "::", "", "192.0.2.1", "localhost.example"):
        check_exposure(host, TOKEN)
        with pytest.raises(SorlError, match="needs a token"):
            check_exposure(host, None)
    with pytest.raises(SorlError, match="at least 16"):
        check_exposure("127.0.0.1", "")
