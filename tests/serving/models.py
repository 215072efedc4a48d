"""Policies with random weights, and days for them to decide on."""

from dataclasses import replace
from datetime import date

import numpy as np

from sorl_data.bidding.exploration import Exploration
from sorl_data.bidding.features import FEATURES
from sorl_data.bidding.network import Network
from sorl_data.bidding.profiles import LOG_RANGE, Profiles
from sorl_data.bidding.shading import Segments, Shading, ShadingTable
from sorl_data.registry import Registry
from sorl_data.serving import Policy, StepStats
from sorl_data.serving.model import Model

DAY = date(2026, 3, 2)
STEPS = 24
CAMPAIGNS = ("007", "cents", "millions")
EVERYONE = (*CAMPAIGNS, "new")


def random_network(random, outputs, scale=0.1, width=16):
    inputs = len(FEATURES)
    shapes = [(inputs, outputs), (inputs, width), width, (width, width), width, (width, outputs)]
    return Network(*(random.normal(0, scale, shape) for shape in [*shapes, outputs]))


def random_profiles(random, steps):
    def curve():
        values = random.uniform(0.5, 1.5, (3, steps))
        return values / values.sum(axis=1, keepdims=True)

    reference, spend_share = np.log([40, 0.02, 3e6]), curve()
    format_1 = {
        "known": np.ones(3),
        "log_reference": reference,
        "log_lowest": reference - LOG_RANGE,
        "log_highest": reference + LOG_RANGE,
        "usual_spend": np.array([1500, 0.75, 1e8]),
        "inertia": np.array([0.01, 0.6, 1e-4]),
        "elasticity": random.uniform(1, 3, 3),
        "bend": np.array([0.3, -0.4, 0.0]),
        "volume_elasticity": np.full(3, 0.3),
        "cost_ratio": random.uniform(0.5, 1, 3),
        "cpa_target": np.array([0, 0.01, 0]),
        "spend_share": spend_share,
        "spend_share_left": spend_share[:, ::-1].cumsum(axis=1)[:, ::-1],
        "auction_share": curve(),
        "per_auction": np.full(3, 1 / (300 * steps)),
        "per_price": curve() * steps,
        "per_value": curve() * steps * 50,
    }
    return Profiles.from_arrays(format_1).with_cold_start()


def random_shading(seed=0, exchanges=("a", "b", "né"), devices=("phone",)):
    """Tables for every campaign but the last. They bid from 0.3 to 0.9 of the worth."""
    random, points, bands = np.random.default_rng(seed), 128, 8
    levels = tuple((exchange, device) for exchange in exchanges for device in devices)
    typical = np.array([40, 0.02])[:, None] * 0.02
    worth = typical * np.geomspace(0.01, 100, points)
    prices = typical * np.geomspace(0.003, 90, 96)
    share = random.uniform(0.3, 0.9, (2, len(levels) + 1, bands, 1))
    choice = [np.searchsorted(prices[row], share[row] * worth[row]) for row in range(2)]
    tables = ShadingTable(
        value_edges=np.tile(np.geomspace(0.005, 0.08, bands - 1), (2, 1)),
        log_start=np.log(worth[:, 0]),
        log_step=np.log(worth[:, 1] / worth[:, 0]),
        prices=prices,
        choice=np.array(choice, np.uint8),
    )
    return Shading(Segments(("x_exchange", "x_device"), levels), CAMPAIGNS[:2], tables)


def random_model(seed=0, steps=STEPS, scale=0.1, zone=0.3, width=16, shading=None):
    random = np.random.default_rng(seed)
    actor, critic, centre = (random_network(random, n, scale, width) for n in (1, 3, 1))
    exploration = Exploration(zone, 0.15, 0.05, 32, first_step=0, last_step=steps * 9 // 10)
    profiles = random_profiles(random, steps)
    return Model(actor, critic, centre, exploration, CAMPAIGNS, profiles, shading=shading)


def random_policy(seed=0, **changes):
    return Policy(random_model(seed, **changes), {"policy_id": f"random-{seed}"})


def policy_with_terms():
    """Its weekends differ. The logs gave its first campaign a bid cap, and its second hours."""
    model = random_model()
    profiles = model.profiles._replace(
        weekend_levels=np.full((len(EVERYONE), 4), 0.3),
        max_bid=np.array([0.4, 0, 0, 0]),
        hours=np.array(["", "Mon-Sat 06:00-21:30", "", ""]),
    )
    return Policy(replace(model, profiles=profiles), {"policy_id": "with-terms"})


def register(workspace, seed, **changes):
    about = {"parent": None, "gate": None, "test_ratio": None}
    return Registry(workspace).register(random_model(seed, **changes), "vcql", DAY, about)


def random_request(policy, random, campaign_id=None, step=None):
    """The arguments of `decide`, in the campaign's own units."""
    campaign_id = campaign_id or EVERYONE[random.integers(len(EVERYONE))]
    step = random.integers(policy.steps_per_day) if step is None else step
    usual = policy.model.profiles.single(policy.model.row_of(campaign_id))
    multiplier, spend = np.exp(usual.log_reference), usual.usual_spend / policy.steps_per_day
    typical = [multiplier, 300, 6, 30, 1.5 * spend / multiplier, spend, 1]
    history = [StepStats(*row) for row in (typical * random.lognormal(0, 0.3, (step, 7))).tolist()]
    return {
        "campaign_id": campaign_id,
        "day": DAY,
        "budget": usual.usual_spend * random.lognormal(0, 0.5),
        "history": [
            s if random.random() < 0.8 else s._replace(mean_market_price=None) for s in history
        ],
        "cpa_target": [None, 0.0, float(multiplier / 2)][random.integers(3)],
    }
