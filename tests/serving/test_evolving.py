"""A stored policy keeps its networks as the state and the kinds of policy grow."""

import tarfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from sorl_data.bidding.actor import ACTOR_KINDS
from sorl_data.bidding.arithmetic import ARRAYS
from sorl_data.bidding.features import FEATURES, FORMAT_1_FEATURES
from sorl_data.bidding.network import Network, linear_actor
from sorl_data.registry.onnx.graph import to_onnx
from sorl_data.registry.onnx.vectors import inputs_of
from sorl_data.serving import load
from sorl_data.serving.artifact import pack_arrays, read_artifact, unpack_arrays, write_artifact
from sorl_data.serving.model import WEIGHTS
from tests.serving.models import DAY, random_model, random_policy, random_request


def stored(model, folder):
    manifest, files = model.to_artifact()
    write_artifact(folder, manifest | {"policy_id": "p"}, files)
    return load(folder)


def run_onnx(policy, cases):
    inputs = {name: np.array([case[name] for case in cases]) for name in cases[0]}
    inputs["campaign_id"] = inputs["campaign_id"].astype(object)
    inputs["history"] = inputs["history"].astype(float)
    return onnxruntime.InferenceSession(to_onnx(policy)).run(["multiplier", "state"], inputs)


def test_a_format_1_network_acts_as_it_did_on_the_same_features(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "formats" / "format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    old = load(tmp_path / "policy")
    again = stored(old.model, tmp_path / "again")
    assert (old.manifest["format_version"], again.manifest["format_version"]) == (1, 3)
    arrays = unpack_arrays(read_artifact(tmp_path / "policy").files[WEIGHTS])
    weights = {name[6:]: array for name, array in arrays.items() if name.startswith("actor.")}
    features = np.random.default_rng(0).normal(size=(5, len(FEATURES)))
    over_even_pacer = Network.from_arrays(weights, FORMAT_1_FEATURES)(features)[:, 0]
    for policy in (old, again):
        over_planner = policy.model.actor(features)[:, 0]
        assert over_planner + features[:, FEATURES.index("resolver")] == pytest.approx(
            over_even_pacer
        )


def test_half_of_a_correction_to_the_earlier_planner_is_kept():
    features = np.random.default_rng(0).normal(size=(5, len(FEATURES)))
    moved = linear_actor(0.2, resolver=1, day_price=0.4).from_earlier_planner()
    assert moved(features)[:, 0] == pytest.approx(
        0.1 + 0.2 * features[:, FEATURES.index("day_price")]
    )


def test_features_are_matched_by_name_and_the_others_get_no_weight(tmp_path):
    own = ("urgency", "time_left", "day_price")
    rows = [FEATURES.index(name) for name in own]
    manifest, files = random_model().to_artifact()
    arrays = unpack_arrays(files[WEIGHTS])
    arrays |= {name: arrays[name][rows] for name in arrays if name.endswith(("linear", "weight_1"))}
    write_artifact(
        tmp_path, manifest | {"policy_id": "p", "features": own}, {WEIGHTS: pack_arrays(arrays)}
    )
    policy = load(tmp_path)
    features = np.random.default_rng(0).normal(size=(5, len(FEATURES)))
    only_own = features * np.isin(FEATURES, own)
    np.testing.assert_allclose(policy.model.actor(features), random_model().actor(only_own))
    request = random_request(policy, np.random.default_rng(0), "007", 5)
    whole = random_policy().decide(**request).state
    assert policy.decide(**request).state == tuple(whole[row] for row in rows)
    with pytest.raises(ValueError, match="reads a feature"):
        replace(policy.model, actor=random_model().actor).to_artifact()


@dataclass(frozen=True)
class Markup:
    """A kind of actor that is no network: the usual multiplier, times a stored factor."""

    log_factor: float

    def act(self, state, profiles, ops=ARRAYS):
        return profiles.log_reference + self.log_factor - state.anchor

    def as_network(self):
        return linear_actor(self.log_factor, even_gap=-1, day_even_spend=1).over_planner()

    def to_arrays(self, features):
        return {"log_factor": np.array(self.log_factor)}

    @classmethod
    def from_arrays(cls, arrays, features):
        return cls(float(arrays["log_factor"]))


def test_another_kind_of_actor_is_stored_served_and_exported(tmp_path, monkeypatch):
    monkeypatch.setitem(ACTOR_KINDS, "markup", Markup)
    policy = stored(replace(random_model(), actor=Markup(np.log(1.25))), tmp_path)
    assert policy.decide("007", DAY, 1500, explore=False).multiplier == pytest.approx(50)
    case = inputs_of(policy, "007", DAY, 1500, explore=False)
    assert run_onnx(policy, [case])[0] == pytest.approx([50])
