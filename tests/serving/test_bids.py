from dataclasses import replace

import numpy as np
import pytest

from sorl_data.bidding.caps import Caps
from sorl_data.serving import Incumbent, RequestError, load
from sorl_data.serving.artifact import write_artifact
from tests.serving.models import DAY, random_model, random_policy, random_shading

POLICY = random_policy()
DECISION = POLICY.decide("007", DAY, 1500)


def test_without_shading_a_bid_is_the_multiplier_times_the_value():
    values, types = [0.0, 0.01, 0.5], ["first_price", "second_price", "first_price"]
    bids = POLICY.bids(DECISION, values, types, [None, 0.1, 99], {"x_exchange": ["a", "b", None]})
    assert bids.tolist() == [DECISION.multiplier * value for value in values]
    assert POLICY.bids(DECISION, 0.5) == DECISION.multiplier * 0.5
    assert isinstance(POLICY.bids(DECISION, 0.5), float)
    assert POLICY.bids(DECISION, 0.5, types).shape == (3,)
    assert POLICY.bids(DECISION, [], []).shape == (0,)


def test_no_bid_exceeds_max_bid():
    values = np.geomspace(1e-6, 1, 50)
    many = POLICY.decide_many(["007"] * 3, DAY, [1500] * 3, [[]] * 3, max_bid=[0.02, None, 0])
    assert POLICY.bids(POLICY.decide("007", DAY, 1500, max_bid=0.02), values).max() == 0.02
    highest = [POLICY.bids(decision, values).max() for decision in many]
    assert highest == [0.02, many.multiplier[1], 0]


def test_a_stored_policy_shades_first_price_bids_by_segment(tmp_path):
    manifest, files = random_model(shading=random_shading()).to_artifact()
    write_artifact(tmp_path, manifest | {"policy_id": "shaded"}, files)
    policy = load(tmp_path)
    decision = replace(policy.decide("007", DAY, 1500), multiplier=32.0)
    values, context = [0.025] * 3, {"x_exchange": ["a", "né", "unknown"], "x_device": "phone"}
    table, worth = random_shading().table_of("007"), 0.8
    band, point = 4, 63
    shaded = table.prices[table.choice[[0, 2, 3], band, point]].tolist()
    assert len(set(shaded)) == 3
    assert policy.bids(decision, values, context=context).tolist() == shaded
    assert policy.bids(decision, 0.025) == shaded[2]
    assert policy.bids(decision, 0.025, "second_price") == worth
    assert policy.bids(decision, 0.025, floor=[0.79, 0.81]).tolist() == [0.79, worth]
    assert policy.bids(replace(decision, max_bid=0.1), 0.025, floor=0.79) == 0.1
    assert policy.bids(replace(decision, campaign_id="millions"), 0.025) == worth


def test_only_the_policy_that_decided_bids():
    own = Incumbent("pid", 37.0)
    others = [
        random_policy(1, shading=random_shading()).decide("007", DAY, 1500),
        own.explore("007", DAY, 1500),
        POLICY.decide("007", DAY, 1500, incumbent=own),
    ]
    for decision in others:
        with pytest.raises(RequestError, match=f"{decision.policy_id}'s, so random-0 cannot"):
            POLICY.bids(decision, 0.5)
    assert POLICY.within(Caps(max_change=0.2)).bids(DECISION, 0.5) == POLICY.bids(DECISION, 0.5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"values": [1, -1]}, "value must be finite and not negative, not -1.0"),
        ({"values": [1, None]}, "value must be finite and not negative, not nan"),
        ({"values": ["high"]}, "value must be a number"),
        ({"values": 1, "floor": np.inf}, "floor must be finite"),
        ({"values": 1, "auction_type": "first"}, "not 'first'"),
        ({"values": [1, 1], "auction_type": [1, 2]}, "not 1"),
        ({"values": [1, 1], "context": {"x_geo": ["FR"]}}, "values has 2, x_geo has 1"),
        ({"values": 1, "context": ["FR"]}, "context must map"),
    ],
)
def test_bad_auctions_are_named(arguments, message):
    with pytest.raises(RequestError, match=message):
        POLICY.bids(DECISION, **arguments)
