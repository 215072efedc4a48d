import hashlib
import json
import os
from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import onnx
import pytest

from sorl_data.bidding.caps import Caps
from sorl_data.bidding.exploration import campaign_seed, seeded_uniform
from sorl_data.bidding.shading import Segments
from sorl_data.registry import export
from sorl_data.registry.onnx import to_onnx
from sorl_data.registry.onnx.tracing import Tape, Traced
from sorl_data.serving import load
from sorl_data.serving.requests import epoch_day, history_array
from tests.conftest import FIRST_DAY, small_market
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


def as_inputs(policy, campaign_id, day, budget, history, cpa_target, explore=True, **optional):
    padded = np.full((policy.steps_per_day, 7), np.nan)
    padded[: len(history)] = history_array(history)
    seed, step = campaign_seed(policy.policy_id, campaign_id), optional.pop("step", len(history))
    if optional:
        optional = {name: -1.0 if given is None else given for name, given in optional.items()}
        optional["history_steps"] = len(history)
    return optional | {
        "day_of_week": day.weekday(),
        "campaign_id": campaign_id,
        "step": step,
        "budget": float(budget),
        "cpa_target": np.nan if cpa_target is None else cpa_target,
        "history": padded,
        "explore": explore,
        "uniform": seeded_uniform(seed, epoch_day(day), step),
    }


def assert_agrees(model, policy, requests):
    outputs = runner(model)([as_inputs(policy, **request) for request in requests])
    decisions = [policy.decide(**request) for request in requests]
    assert outputs.pop("valid").all()
    outputs["max_bid"] = outputs.pop("bid_cap")
    for name, values in outputs.items():
        expected = [getattr(decision, name) or 0 for decision in decisions]
        absolute = 1e-9 if name in ("state", "money_left", "max_spend") else 0
        np.testing.assert_allclose(values, expected, rtol=1e-8, atol=absolute, err_msg=name)


@pytest.mark.parametrize("changes", [{}, {"zone": 0}, {"steps": 2}, {"steps": 96, "scale": 0.5}])
def test_onnxruntime_agrees_with_serving(changes):
    policy, random = random_policy(**changes), np.random.default_rng(0)
    requests = [random_request(policy, random) | {"explore": n % 3 > 0} for n in range(150)]
    model = to_onnx(policy)
    onnx.checker.check_model(model, full_check=True)
    assert_agrees(model, policy, requests)


def test_the_optional_inputs_and_the_exported_caps_agree_with_serving():
    random = np.random.default_rng(0)
    policy = policy_with_terms().within(Caps(max_bid=0.5, max_change=0.6))
    requests = [random_request(policy, random) for _ in range(200)]
    for request in requests:
        usual, step = policy.decide(**request).planned_multiplier, len(request["history"])
        chances = {
            "max_bid": random.lognormal(),
            "max_multiplier": usual * random.lognormal(0, 0.3),
            "max_change": random.uniform(0, 1.5),
            "roas_target": 2 / usual,
            "spent": request["budget"] * random.random(),
        }
        request |= {name: chances[name] if random.random() < 0.5 else None for name in chances}
        request["day"] += timedelta(int(random.integers(7)))
        request |= {"step": step, "report_lag": int(random.choice([0, 0, 3]))}
        if request["spent"] is not None:
            request["history"] = request["history"][: random.choice([0, step // 2, step])]
    assert_agrees(to_onnx(policy), policy, requests)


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
        as_inputs(policy, **random_request(policy, random))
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
    good = as_inputs(policy, **random_request(policy, np.random.default_rng(0), "007", 3))
    faults = [{"step": -1}, {"step": STEPS}, {"step": 4}, {"budget": np.nan}, {"budget": -1.0}]
    faults += [{"uniform": 1.0}, {"cpa_target": np.inf}, {"history": -good["history"]}]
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

    assert len(vectors["cases"]) == 18
    for case in vectors["cases"] + vectors["optional_cases"]:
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
        outputs = run([inputs | {"history": np.array(inputs["history"], float)}])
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
