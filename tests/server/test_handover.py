"""What a bidder sees over HTTP besides a champion's multiplier: the incumbent, tokens, shading."""

import math
from contextlib import ExitStack
from datetime import datetime, timedelta

import numpy as np
import pytest
from fastapi.testclient import TestClient

from sorl_data.server import create_app
from sorl_data.serving import ArtifactError, Flight, StepStats, in_canary, load, load_rollout
from sorl_data.serving.artifact import write_artifact
from sorl_data.serving.routing import incumbent_manifest
from sorl_data.settings.serving import ServingSettings
from tests.server.live import records, wait_until
from tests.serving.models import DAY, random_model, random_shading

STEP = StepStats(41.0, 310, 4.2, 28, 0.61, 17.9, 0.83)
ASKED = {"campaign_id": "007", "day": DAY.isoformat(), "budget": 1500}
OWN = {"incumbent": {"policy_id": "pid", "multiplier": 37.0}}
FLIGHT = {
    "start_day": "2026-03-02",
    "end_day": "2026-03-05",
    "budget": 6e3,
    "spent_before_today": 0,
}


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "live"


@pytest.fixture
def start(workspace, folder):
    def started(**settings):
        app = create_app(workspace, folder, settings=ServingSettings(poll_seconds=0.02, **settings))
        return stack.enter_context(TestClient(app, "http://localhost"))

    with ExitStack() as stack:
        yield started


def write_policy(folder, policy_id, **changes):
    manifest, files = random_model(**changes).to_artifact()
    write_artifact(folder, manifest | {"policy_id": policy_id}, files)
    return load(folder)


def hand_to_incumbent(folder, **roles):
    for role, entry in roles.items():
        write_policy(folder / role, role)
        entry |= {"policy_id": role, "path": role}
    write_artifact(folder, incumbent_manifest() | roles, {})


def test_after_a_rollback_to_the_incumbent_no_policy_bids(workspace, folder, start):
    write_policy(folder, "p")
    client = start()
    assert client.post("/decide", json=ASKED).json()["mine"]
    hand_to_incumbent(folder)
    wait_until(lambda: client.get("/health").json()["policy_id"] is None)
    answer = client.post("/decide", json=ASKED).json()
    assert (answer["mine"], answer["multiplier"], answer["policy_id"]) == (False, None, None)
    assert client.get("/health").json()["status"] == "ok"
    assert len(records(workspace)) == 1
    assert load_rollout(folder).policy_for("007") is None
    assert [path.name for path in folder.iterdir()] == ["manifest.json"]
    with pytest.raises(ArtifactError, match="your own bidder"):
        load(folder)


def test_a_canary_bids_and_a_shadow_is_only_recorded(workspace, folder, start):
    hand_to_incumbent(folder, canary={"share": 0.5}, shadow={})
    names = [f"c{number}" for number in range(12)]
    body = {"requests": [ASKED | {"campaign_id": name} for name in names]}
    answers = start().post("/decide_many", json=body).json()["decisions"]
    assert {answer["mine"] for answer in answers} == {True, False}
    for name, answer, record in zip(names, answers, records(workspace), strict=True):
        assert answer["mine"] == in_canary(name, "canary", 0.5)
        if answer["mine"]:
            assert (record["policy_id"], record["multiplier"]) == ("canary", answer["multiplier"])
        else:
            assert (answer["multiplier"], answer["policy_id"]) == (None, None)
            assert (record["policy_id"], record["density"]) == ("shadow", None)
            assert answer["token"]


def test_a_damaged_canary_leaves_its_campaigns_to_the_incumbent(folder, start):
    hand_to_incumbent(folder, canary={"share": 0.99})
    (folder / "canary/manifest.json").write_text("{")
    client = start()
    assert not client.post("/decide", json=ASKED).json()["mine"]
    assert client.get("/health").json()["status"] == "degraded"


@pytest.mark.parametrize("roles", [{}, {"shadow": {}}])
def test_the_incumbent_explores_under_its_own_tag(workspace, folder, start, roles):
    hand_to_incumbent(folder, **roles)
    client, request = start(max_multiplier=1), ASKED | OWN | {"step": 5, "spent": 200}
    answer = client.post("/decide", json=request | {"budget": None, "flight": FLIGHT}).json()
    assert (answer["mine"], answer["policy_id"], answer["planned_multiplier"]) == (False, "pid", 37)
    assert 0 < abs(math.log(answer["multiplier"] / 37)) <= 0.1
    (record,) = records(workspace)
    assert (record["policy_id"], record["step"], record["density"]) == ("pid", 5, answer["density"])
    assert client.post("/decide", json=request | {"explore": False}).json()["multiplier"] is None
    assert 'sorl_decisions_total{policy_id="incumbent"} 1' in client.get("/metrics").text


def test_hours_order_values_and_a_flights_times_answer_as_the_library_does(folder, start):
    policy, client = write_policy(folder, "p"), start()
    terms = {
        "hours": "06:00-18:00",
        "conversion_value": 80,
        "roas_target": 4,
        "step": 9,
        "spent": 9,
    }
    timed = FLIGHT | {"start_day": f"{DAY}T08:00"}
    request = ASKED | terms | {"budget": None, "flight": timed}
    flight = Flight(datetime(2026, 3, 2, 8), DAY + timedelta(3), 6e3, 0)
    expected = policy.decide("007", DAY, flight, **terms)
    batch = {"requests": [request, request | {"step": 7}]}
    answer, early = client.post("/decide_many", json=batch).json()["decisions"]
    assert (answer["multiplier"], answer["budget"]) == pytest.approx(
        (expected.multiplier, expected.budget)
    )
    assert (early["multiplier"], early["max_spend"]) == (0, 0)
    refused = client.post("/decide", json=ASKED | {"hours": "9 to 5"})
    assert (refused.status_code, "hours must be like" in refused.text) == (422, True)


def test_tokens_flights_and_caps_answer_as_the_library_does(folder, start):
    policy, client = write_policy(folder, "p"), start(max_bid=0.5, max_change=0.2)
    first = client.post("/decide", json=ASKED).json()
    short = {"step": 1, "spent": STEP.spend, "last_step": STEP._asdict(), "token": first["token"]}
    requests = [
        ASKED | short | {"max_bid": 0.1},
        ASKED | short | {"budget": None, "flight": FLIGHT},
    ]
    flight = Flight(DAY, DAY + timedelta(3), 6e3, 0)
    expected = [
        policy.decide("007", DAY, budget, [STEP], max_bid=cap, max_change=0.2)
        for budget, cap in ((1500, 0.1), (flight, 0.5))
    ]
    answers = client.post("/decide_many", json={"requests": requests}).json()["decisions"]
    answers += [client.post("/decide", json=request).json() for request in requests]
    for answer, decision in zip(answers, expected * 2, strict=True):
        for name in ("multiplier", "budget", "max_bid", "max_spend", "money_left"):
            assert answer[name] == pytest.approx(getattr(decision, name))
    refused = client.post("/decide", json=ASKED | {"flight": FLIGHT})
    assert (refused.status_code, "either a budget or a flight" in refused.text) == (422, True)


def test_a_bidder_shades_locally_by_the_manual(folder, start):
    policy, client = write_policy(folder, "p", shading=random_shading()), start()
    answer = client.post("/decide", json=ASKED | {"max_bid": 2}).json()
    assert answer["shaded"]
    table = client.get("/shading", params={"policy_id": "p", "campaign_id": "007"}).json()

    def bid(value, floor, context):
        level = [context[column] for column in table["columns"]]
        segment = [*table["levels"], level].index(level)
        band = sum(value > edge for edge in table["value_edges"])
        worth, points = answer["multiplier"] * value, table["choice"][segment][band]
        point = math.floor((math.log(worth) - table["log_start"]) / table["log_step"])
        price = table["prices"][points[min(max(point, 0), len(points) - 1)]]
        return min(max(price, floor), worth, answer["max_bid"])

    decision, random = policy.decide("007", DAY, 1500, max_bid=2), np.random.default_rng(0)
    for value, floor in random.lognormal([-4, -2], 3, (200, 2)):
        context = {"x_exchange": random.choice(["a", "né", "other"]), "x_device": "phone"}
        assert bid(value, floor, context) == policy.bids(
            decision, value, floor=floor, context=context
        )
    assert not client.post("/decide", json=ASKED | {"campaign_id": "new"}).json()["shaded"]
    assert (
        client.get("/shading", params={"policy_id": "p", "campaign_id": "new"}).status_code == 404
    )
