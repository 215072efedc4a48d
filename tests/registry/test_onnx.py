import hashlib
import json
import os
import shutil
import subprocess
from dataclasses import replace
from datetime import date, datetime, timedelta

import numpy as np
import onnx
import pytest

from sorl_data.bidding.caps import Caps
from sorl_data.bidding.shading import Segments
from sorl_data.registry import export
from sorl_data.registry.onnx import to_onnx
from sorl_data.registry.onnx.tracing import Tape, Traced
from sorl_data.registry.onnx.vectors import inputs_of, outputs_of
from sorl_data.serving import Flight, Policy, load
from tests.conftest import FIRST_DAY, small_market
from tests.docs.pages import ROOT
from tests.serving.models import (
    STEPS,
    policy_with_terms,
    random_policy,
    random_request,
    random_shading,
    register,
)


def runner(model):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    def run(rows):
        feed = {name: np.array([row[name] for row in rows]) for name in rows[0]}
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names, session.run(None, feed), strict=True))

    return run


def assert_agrees(model, policy, requests):
    outputs = runner(model)([inputs_of(policy, **request) for request in requests])
    wanted = [outputs_of(policy, policy.decide(**request)) for request in requests]
    for name, values in outputs.items():
        expected = [each.get(name, np.inf) for each in wanted]
        absolute = 0 if name in ("multiplier", "planned_multiplier", "density") else 1e-9
        np.testing.assert_allclose(values, expected, rtol=1e-8, atol=absolute, err_msg=name)


@pytest.mark.parametrize("changes", [{}, {"zone": 0}, {"steps": 2}, {"steps": 96, "scale": 0.5}])
def test_onnxruntime_agrees_with_serving(changes):
    policy, random = random_policy(**changes), np.random.default_rng(0)
    requests = [random_request(policy, random) | {"explore": n % 3 > 0} for n in range(150)]
    model = to_onnx(policy)
    onnx.checker.check_model(model, full_check=True)
    assert_agrees(model, policy, requests)


def test_every_term_and_the_exported_caps_agree_with_serving():
    random = np.random.default_rng(0)
    policy = policy_with_terms().within(Caps(max_bid=0.5, max_change=0.6))
    requests = [random_request(policy, random) for _ in range(200)]
    for request in requests:
        usual, step = policy.decide(**request, hours="").planned_multiplier, len(request["history"])
        chances = {
            "max_bid": random.lognormal(),
            "max_multiplier": usual * random.lognormal(0, 0.3),
            "max_change": random.uniform(0, 1.5),
            "roas_target": 2 / usual,
            "conversion_value": random.lognormal(),
            "hours": random.choice(["always", "Sun", "07:20-13:00,22:00-01:00", "Tue-Fri"]).item(),
            "spent": request["budget"] * random.random(),
        }
        request |= {name: chances[name] if random.random() < 0.5 else None for name in chances}
        request["day"] += timedelta(int(random.integers(7)))
        request |= {"step": step, "report_lag": int(random.choice([0, 0, 3]))}
        if random.random() < 0.5:
            start = datetime(2026, 2, 27) + timedelta(hours=int(random.integers(200)))
            end = start + timedelta(hours=int(random.integers(1, 400)))
            budget = request["budget"]
            request["budget"] = Flight(
                start, end, 9 * budget, budget, random.choice([None, budget])
            )
        if request["spent"] is not None:
            request["history"] = request["history"][: random.choice([0, step // 2, step])]
    assert_agrees(to_onnx(policy), policy, requests)


@pytest.mark.parametrize("zone", ["", "America/New_York"])
def test_logged_hours_keep_their_local_times_when_the_clocks_change(zone):
    model, random = policy_with_terms().model, np.random.default_rng(0)
    own = {"hours": ["08:00-18:00", "Sun 06:00-21:30", "", ""], "timezone": [zone, "", zone, ""]}
    profiles = model.profiles._replace(**{name: np.array(each) for name, each in own.items()})
    manifest = {"policy_id": "p", "day": "2026-03-01", "settings": {"timezone": "Europe/Berlin"}}
    policy = Policy(replace(model, profiles=profiles), manifest)
    days = [date(2026, 3, 8), date(2026, 3, 29), date(2026, 11, 1), date(2027, 10, 31)]
    requests = [random_request(policy, random) | {"day": day} for day in days for _ in range(40)]
    requests += [request | {"hours": "always"} for request in requests[::10]]
    assert_agrees(to_onnx(policy), policy, requests)


@pytest.mark.parametrize("lag", [0, 2])
def test_a_day_by_token_agrees_with_serving_through_gaps_and_corrections(lag):
    policy, random = policy_with_terms(), np.random.default_rng(lag)
    whole = random_request(policy, random, "007", STEPS)
    history, token, requests = whole.pop("history"), "", []
    for step in [0, 1, 2, 3, 3, 4, 5, 8, 9, 10, 11, 12, 12, 23]:
        heard = history[: max(step - lag, 0)]
        request = whole | {
            "step": step,
            "report_lag": lag,
            "token": token or None,
            "max_change": 0.2,
        }
        request["spent"] = 1.2 * sum(stats.spend for stats in heard)
        request["last_step"] = heard[-1] if heard and step != 10 else None
        request["corrections"] = {1: history[20]} if step == 11 else None
        requests.append(request)
        token = policy.decide(**request).token
    tomorrow = {"day": whole["day"] + timedelta(1), "step": 0, "spent": 0.0, "last_step": None}
    stale = inputs_of(policy, **requests[-1] | tomorrow) | {
        "token": inputs_of(policy, **request)["token"]
    }
    model = to_onnx(policy)
    assert_agrees(model, policy, requests)
    expected = policy.decide(**requests[-1] | tomorrow).multiplier
    assert runner(model)([stale])["multiplier"] == pytest.approx([expected], rel=1e-8)


def test_no_input_can_be_left_out():
    graph = onnx.load_from_string(to_onnx(random_policy())).graph
    assert {"max_bid", "hours", "days_since_1970"} <= (names := {each.name for each in graph.input})
    assert not names & {constant.name for constant in graph.initializer}


def test_the_shipped_example_passes_the_vectors_in_node(workspace, tmp_path):
    environment = {
        "NODE_PATH": str(ROOT / "node_modules"),
        "ORT_DISABLE_TELEMETRY": "1",
    } | os.environ

    def node(*arguments):
        command = ["node", *arguments]
        return subprocess.run(
            command, env=environment, cwd=tmp_path, capture_output=True, text=True
        )

    if not shutil.which("node") or node("-e", "require('onnxruntime-node')").returncode:
        pytest.skip("needs Node with onnxruntime-node: run `make node`")
    export(workspace, tmp_path, register(workspace, 0, shading=random_shading()))
    ran = node("example.mjs")
    assert (ran.returncode, ran.stdout) == (0, "94 of 94 vectors agree.\n"), ran.stderr

    vectors = json.loads((path := tmp_path / "test_vectors.json").read_bytes())
    vectors["day"][2]["inputs"]["max_bid"] = vectors["day"][2]["inputs"]["max_multiplier"] = 1e-3
    path.write_text(json.dumps(vectors))
    assert "step 2 of the day: wrong multiplier" in node("example.mjs").stderr


@pytest.mark.parametrize("segments", [True, False])
def test_a_shading_policy_exports_its_bids_with_vectors(workspace, tmp_path, segments):
    shading = random_shading(devices=("phone", "tv"), exchanges=("a", "né") if segments else ())
    if not segments:
        shading = replace(shading, segments=Segments())
    export(workspace, tmp_path, register(workspace, 0, shading=shading))
    onnx.checker.check_model(tmp_path / "bids.onnx", full_check=True)
    cases = json.loads((tmp_path / "test_vectors.json").read_bytes())["bid_cases"]
    rows, run = [case["inputs"] for case in cases], runner(str(tmp_path / "bids.onnx"))
    expected = np.array([case["outputs"]["bid"] for case in cases])
    np.testing.assert_allclose(run(rows)["bid"], expected, rtol=1e-8)
    worth = np.array([min(row["multiplier"] * row["value"], row["bid_cap"]) for row in rows])
    assert (expected <= worth).all()
    assert (expected < 0.9 * worth).any()
    bad = run([rows[0] | {"value": np.nan}, rows[0] | {"multiplier": -1.0}])
    assert not bad["valid"].any()
    assert not bad["bid"].any()

    export(workspace, tmp_path, register(workspace, 1))
    assert not (tmp_path / "bids.onnx").exists()


def test_it_agrees_through_a_day_of_a_trained_policy(trained_workspace, tmp_path):
    export(trained_workspace, tmp_path)
    policy, requests = load(tmp_path), []

    class Recorder:
        def decide(self, **request):
            requests.append(request)
            return policy.decide(**request)

    small_market().run_day(FIRST_DAY + timedelta(20), Recorder(), explore=True)
    assert len(requests) > 60
    assert_agrees(str(tmp_path / "policy.onnx"), policy, requests)


@pytest.mark.parametrize("scale", [0.1, 1e80])
def test_extreme_input_and_weights_stay_inside_the_limits(scale):
    policy, random = random_policy(scale=scale), np.random.default_rng(0)
    extremes = [0, 1e-300, 1, 9e49]
    rows = [
        inputs_of(policy, **random_request(policy, random))
        | {
            "history": random.choice(extremes, (STEPS, 7)),
            "uniform": random.choice([0, 1 - 2**-53]),
        }
        | {"budget": random.choice(extremes), "cpa_target": random.choice(extremes)}
        for _ in range(200)
    ]
    outputs = runner(to_onnx(policy))(rows)
    low, high = np.array([policy.limits(row["campaign_id"]) for row in rows]).T
    low[[row["cpa_target"] > 0 for row in rows]] = 1e-200  # A target comes before the limits.
    assert ((low <= outputs["multiplier"]) & (outputs["multiplier"] <= high)).all()
    assert (abs(np.log(outputs["multiplier"] / outputs["planned_multiplier"])) < 0.3 + 1e-12).all()


def test_a_bad_row_is_flagged_and_bids_nothing():
    policy = random_policy()
    good = inputs_of(policy, **random_request(policy, np.random.default_rng(0), "007", 3))
    faults = [{"step": -1}, {"step": STEPS}, {"step": 4}, {"budget": np.nan}, {"budget": -1.0}]
    faults += [{"uniform": 1.0}, {"cpa_target": np.inf}, {"history": -np.array(good["history"])}]
    faults += [{"days_since_1970": -1}, {"flight_end": 3e4}, {"hours": np.full((7, STEPS), 2.0)}]
    outputs = runner(to_onnx(policy))([good, *(good | fault for fault in faults)])
    assert outputs["valid"].tolist() == [True] + [False] * len(faults)
    assert outputs["multiplier"][0] > 0
    assert not outputs["multiplier"][1:].any()


def test_a_port_written_from_the_manual_passes_the_vectors(workspace, tmp_path):
    policy_id = export(workspace, tmp_path / "out", register(workspace, 0))
    vectors = json.loads((tmp_path / "out/test_vectors.json").read_bytes())
    run, tolerance = runner(str(tmp_path / "out/policy.onnx")), vectors["tolerance"]
    stored = onnx.load(tmp_path / "out/policy.onnx").metadata_props
    assert vectors["policy_id"] == policy_id == {p.key: p.value for p in stored}["policy_id"]

    def first_word(text):
        return int(hashlib.sha256(text.encode()).hexdigest()[:16], 16)

    assert len(vectors["cases"]) == 30
    for case in vectors["cases"] + vectors["day"]:
        inputs = case["inputs"]
        seed = first_word(f"{policy_id}|{inputs['campaign_id']}")
        days = (date.fromisoformat(case["day"]) - date(1970, 1, 1)).days
        x = (seed + (days * 65536 + inputs["step"]) * 0x9E3779B97F4A7C15) % 2**64
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        assert (case["campaign_seed"], inputs["uniform"]) == (
            f"{seed:016x}",
            ((x ^ x >> 31) >> 11) / 2**53,
        )
        position = (first_word(f"canary|{policy_id}|{inputs['campaign_id']}") >> 11) / 2**53
        assert case["canary_position"] == position
        outputs = run([inputs])
        for name, expected in case["outputs"].items():
            np.testing.assert_allclose(
                outputs[name][0], expected, tolerance["relative"], tolerance["absolute"]
            )


def test_a_formula_that_cannot_be_traced_fails_loudly():
    value = Traced(Tape(), "x", np.ones(1))
    with pytest.raises(TypeError, match="cannot branch"):
        max(value, 0)
    with pytest.raises(TypeError, match=r"np\.sin"):
        np.sin(value)
