"""First nights against a bidder that is hard to beat, and the nights that refresh a champion."""

import json
import time
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from sorl_data import rollout
from sorl_data.bidding.network import linear_actor
from sorl_data.cli.app import Output
from sorl_data.cli.commands.replay import replay
from sorl_data.datasets.builder import build
from sorl_data.datasets.catalog import read_catalog
from sorl_data.errors import SorlError
from sorl_data.estimate.response import Response
from sorl_data.ingest import ingest_inbox
from sorl_data.market import FixedMultiplier
from sorl_data.nightly import gating, read_nights
from sorl_data.nightly.plan import NightPlan
from sorl_data.nightly.registering import contender
from sorl_data.nightly.scoring import GateDays, score
from sorl_data.nightly.trials import Trial, safe_policy_of
from sorl_data.registry import Registry, export
from sorl_data.replay.scores import score_policies
from sorl_data.replay.window import Window
from sorl_data.report import status
from sorl_data.rollout import ungated
from sorl_data.rollout.decision import Contender, settle_first_night
from sorl_data.rollout.incumbent import LoggedBidder, lead_over_incumbent
from sorl_data.rollout.shadow import compare_shadow
from sorl_data.serving import in_canary
from sorl_data.settings.rollout import GateSettings
from tests.conftest import small_market
from tests.nightly.faults import gate_then, quick_night
from tests.nightly.logs import (
    TINY,
    copy_of,
    day,
    deliver,
    new_workspace,
    only_refreshing,
    outcome,
    with_settings,
)
from tests.registry.policies import add_policy
from tests.serving.models import random_shading

TAGS = '[incumbent]\ntags = ["pid-*"]\n'
CANARY = "[rollout]\ncanary_share = 0.3\n"
ON_DOUBT = '[rollout]\nif_undecided = "promote"\n'


def against(standing, is_incumbent=True):
    finding = "wins 1% more than your own bidder"
    return {"standing": standing, "is_incumbent": is_incumbent, "finding": finding, "tags": ["x"]}


@pytest.mark.parametrize(
    ("settings", "safe", "candidate", "verdict", "live"),
    [
        ("", "worse", "worse", "kept", {}),
        ("", "worse", "unclear", "canary", {"candidate": "canary"}),
        ("", "unclear", None, "canary", {"safe": "canary"}),
        ("", "unclear", "no_worse", "promoted", {"candidate": "champion"}),
        ("", "no_worse", "unclear", "promoted", {"safe": "champion"}),
        (ON_DOUBT, "unclear", None, "promoted", {"safe": "champion"}),
        (ON_DOUBT + TAGS, "unclear", None, "canary", {"safe": "canary"}),
        ("", "no_worse", "worse", "promoted", {"safe": "champion"}),
        (CANARY, "no_worse", "no_worse", "canary", {"safe": "champion", "candidate": "canary"}),
        (TAGS, "unclear", "unclear", "canary", {"candidate": "canary"}),
        (TAGS, "no_worse", "no_worse", "promoted", {"candidate": "champion"}),
        (TAGS + CANARY, "no_worse", None, "canary", {"safe": "canary"}),
        (TAGS + CANARY, "worse", "unclear", "canary", {"candidate": "canary"}),
        (TAGS + CANARY, "worse", "worse", "kept", {}),
        ("[rollout]\nshadow = true", "no_worse", "no_worse", "kept", {"candidate": "shadow"}),
    ],
)
def test_who_bids_after_a_first_night(
    workspace, undisturbed, settings, safe, candidate, verdict, live
):
    workspace = with_settings(workspace, settings)
    first = Contender(add_policy(workspace, undisturbed, "safe", gate=None), against(safe))
    second = candidate and Contender(
        add_policy(workspace, undisturbed, "candidate", parent=first.policy_id), against(candidate)
    )
    settled, history = (
        settle_first_night(workspace, first, [], second, "it passed"),
        outcome(workspace),
    )
    statuses = {id_.split("-")[0]: now for id_, now in Registry(workspace).statuses().items()}
    assert {k: v for k, v in statuses.items() if v not in ("candidate", "retired")} == live
    assert settled.verdict.verdict == verdict
    champion = {"safe": safe, "candidate": candidate}.get(
        str(settled.verdict.champion).split("-")[0]
    )
    assert bool(settled.warnings) == (champion == "unclear")
    assert settle_first_night(workspace, first, [], second, "it passed") == settled
    assert outcome(workspace) == history


def test_after_a_handback_the_next_policy_has_a_trial_whatever_the_replay_says(
    workspace, undisturbed
):
    registry = Registry(workspace)
    registry.promote(add_policy(workspace, undisturbed, "a", day(5)), "the first")
    registry.rollback("CPA doubled", to="incumbent")
    newer = Contender(
        add_policy(workspace, undisturbed, "b", day(6), gate=None), against("no_worse")
    )
    assert settle_first_night(workspace, newer, [], None, "no seeds").verdict.verdict == "canary"
    campaigns = registry.manifest("canary")["campaigns"]
    assert sum(in_canary(name, *registry.live()[1:]) for name in campaigns) >= 2


@pytest.mark.slow
def test_a_first_policy_that_is_worse_is_kept_back_and_can_be_taken_anyway(tmp_path, capsys):
    """The logged bidder held each day's best multiplier in hindsight, which no policy can beat."""
    by_the_mean = TINY.replace("confidence = 0.99", "confidence = 0.5")
    market, workspace = small_market(), new_workspace(tmp_path / "ws", by_the_mean)
    for number in range(1, 6):
        best = market.best_single_multiplier(day(number))
        multipliers = dict(zip(market.campaign_ids, best.multiplier, strict=True))
        deliver(workspace, [day(number)], bidder=FixedMultiplier(multipliers, policy_id="pid-7"))
    night = quick_night(workspace)
    found = night.details["incumbent"]
    assert (night.verdict, night.champion, found["standing"]) == ("kept", None, "worse")
    assert night.reason.startswith(found["finding"])
    assert status(workspace)["incumbent"] == found
    with pytest.raises(SorlError, match=f"shown to be worse.*sorl export {found['policy_id']}"):
        export(workspace, tmp_path / "out")
    with pytest.raises(SorlError, match="--force"):
        rollout.promote(workspace, found["policy_id"])
    assert export(workspace, tmp_path / "out", found["policy_id"]) == found["policy_id"]

    replay(policy="pid-7", output=Output.json, workspace=workspace.root)
    logged = json.loads(capsys.readouterr().out)
    rows = pl.read_parquet(workspace.inbox / "impressions-*.parquet").filter("won")
    assert logged["wins"] == len(rows)
    assert logged["spend"] == pytest.approx(rows["cost"].sum())


@pytest.mark.parametrize("budget_factor", [0.6, 1.7])
def test_the_comparison_is_at_equal_spend_whatever_the_budgets_say(
    undisturbed, tmp_path, budget_factor
):
    workspace = deliver(new_workspace(tmp_path / "ws"), [day(n) for n in range(1, 6)])
    (budgets,) = workspace.inbox.glob("campaigns-*")
    pl.read_parquet(budgets).with_columns(pl.col("budget") * budget_factor).write_parquet(budgets)
    ingest_inbox(workspace)
    actor = linear_actor()

    def measure(own):
        window = Window(read_catalog(build(own)), 24, Response())
        scores = score_policies(window, [day(5)], {"ours": actor}, at_logged_spend=["ours"])
        bidder = LoggedBidder(window, [day(5)], bool)
        found = bidder.compare(scores["ours"], GateSettings())
        return found["budget_spent"], found["gain"]["mean"], bidder.share()

    (spent, *usual), (spent_now, *now) = measure(undisturbed), measure(workspace)
    assert spent_now == pytest.approx(spent / budget_factor)
    assert now == pytest.approx(usual, abs=0.03)


def test_what_exploring_loses_counts_against_a_policy(undisturbed, trained):
    policy = Registry(undisturbed).policy("champion")
    plan = NightPlan.read(undisturbed.nights / policy.manifest["night"])
    window, actor = plan.window(undisturbed, list(plan.builds)), {"": policy.model.actor}
    response = Response(**policy.manifest["response"])
    scores = score_policies(window, plan.test, actor, response, at_logged_spend=actor)[""]
    bidder = LoggedBidder(window, plan.test, bool)
    calm = bidder.compare(scores, plan.settings.gate)
    loss = policy.manifest["safety"]["measured_loss"]
    assert loss != 0  # It was measured. Its size and its sign depend on the weights.
    assert 1 + policy.manifest["incumbent"]["gain"]["mean"] == pytest.approx(
        (1 + calm["gain"]["mean"]) * (1 - max(loss, 0))
    )

    days = GateDays.of(trained, NightPlan.read(trained.nights / policy.manifest["night"]))
    costly = add_policy(trained, undisturbed, "costly", safety={"measured_loss": 0.03})
    found = contender(days, costly, score(days, actor)[""]).incumbent
    assert 1 + found["gain"]["mean"] == pytest.approx((1 + calm["gain"]["mean"]) * 0.97)

    just_ahead = calm | {"gain": {"mean": 0.002, "low": 0.001, "high": 0.003}}
    standings = [bidder.when_exploring(just_ahead, cost)["standing"] for cost in (0, 0.002, 0.05)]
    assert standings == ["no_worse", "unclear", "worse"]
    assert bidder.when_exploring(just_ahead, -0.01)["gain"] == pytest.approx(just_ahead["gain"])


@pytest.mark.parametrize(("low", "lead"), [(0.001, 0.001), (-0.001, 0.005)])
def test_exploring_does_not_spend_the_proof_that_a_policy_is_no_worse(low, lead):
    found = {"gain": {"mean": 0.005, "low": low, "high": 0.01}, "is_incumbent": True}
    assert lead_over_incumbent(found) == lead
    assert lead_over_incumbent(found | {"is_incumbent": False}) == np.inf


@pytest.mark.parametrize(
    ("resolver", "uscb", "chosen"),
    [
        (0.994, 0.995, "resolver"),
        (0.994, 0.997, "uscb"),
        (None, 0.95, "uscb"),
        (None, None, "pacer"),
    ],
)
def test_a_learnt_safe_policy_must_lead_clearly(resolver, uscb, chosen):
    shares = {"pacer": 0.9, "resolver": resolver, "uscb": uscb}
    trials = [Trial(name, 0, share, None, [], {}) for name, share in shares.items()]
    assert safe_policy_of(trials).algorithm == chosen


@pytest.mark.slow
def test_a_shadows_decisions_are_compared_with_what_the_incumbent_bid(ingested, tmp_path):
    workspace = with_settings(copy_of(ingested, tmp_path / "ws"), "[rollout]\nshadow = true")
    first = quick_night(workspace)
    shadow = Registry(workspace).shadow()
    assert (first.verdict, first.champion, first.details["incumbent"]["policy_id"]) == (
        "kept",
        None,
        shadow,
    )
    market = small_market()
    decisions = market.run_day(day(5), market.even_pacer()).decisions
    decisions.with_columns(pl.col("multiplier") * 0.8, policy_id=pl.lit(shadow)).write_parquet(
        workspace.inbox / "decisions.parquet"
    )
    ingest_inbox(workspace)
    found = compare_shadow(workspace, build(workspace))
    assert (found["campaigns"], found["days"], found["median"]) == (4, 1, pytest.approx(0.8, 1e-3))


def test_a_champion_that_stays_gets_new_profiles_once_and_can_be_rolled_back(trained):
    workspace, registry = only_refreshing(trained), Registry(trained)
    before = registry.policy("champion")
    deliver(workspace, [day(6)])
    with pytest.raises(SorlError, match="stopped"):
        quick_night(workspace, gate=gate_then(SorlError("stopped after the refresh")))
    history = outcome(workspace)
    night = quick_night(workspace)
    after = registry.policy("champion")
    assert outcome(workspace) == history
    assert history[-1] == ("refreshed", after.policy_id)
    assert (night.verdict, night.previous_champion) == ("kept", before.policy_id)
    assert night.details["refresh"]["policy_id"] == night.champion == after.policy_id
    assert (after.model.profiles.usual_spend != before.model.profiles.usual_spend)[:-1].all()
    assert type(after.model.actor) is type(before.model.actor)
    assert all(map(np.array_equal, after.model.actor.as_network(), before.model.actor.as_network()))

    registry.rollback("bad profiles", to=before.policy_id)
    next(workspace.nights.glob(f"{day(6)}_*/night.json")).unlink()
    assert quick_night(workspace).champion == before.policy_id


def test_a_champion_stops_shading_when_the_setting_is_off_whatever_that_loses(trained, monkeypatch):
    monkeypatch.setattr(ungated, "_MAX_REFRESH_LOSS", -1.0)
    workspace, registry = only_refreshing(trained), Registry(trained)
    model = replace(registry.policy("champion").model, shading=random_shading())
    about = {"model": model, "settings": {"bidding": {"shading": True}}}
    registry.promote(add_policy(workspace, workspace, "shaded", day(5), **about), "it passed")
    quick_night(deliver(workspace, [day(6)]))
    champion = registry.policy("champion")
    assert champion.model.shading is None
    assert champion.manifest["settings"]["bidding"] == {"shading": False}


@pytest.mark.parametrize(("algorithm", "elasticity"), [("ddpg", 1.5), ("resolver", 0.0)])
def test_only_the_resolver_is_refreshed_with_tonights_correction(
    trained, monkeypatch, algorithm, elasticity
):
    monkeypatch.setattr(ungated, "_MAX_REFRESH_LOSS", 1.0)
    workspace, registry = only_refreshing(trained), Registry(trained)
    stored = add_policy(workspace, workspace, algorithm, day(5), response={"volume": 1.5})
    registry.promote(stored, "it passed")
    quick_night(deliver(workspace, [day(6)]))
    champion = registry.policy("champion")
    assert champion.manifest["networks_from"] == stored
    assert champion.manifest["response"]["volume"] == elasticity
    assert champion.model.profiles.volume_elasticity[0] == pytest.approx(elasticity)


def test_a_refresh_never_starts_shading(trained):
    workspace = only_refreshing(trained, "[bidding]\nshading = true")
    night = quick_night(deliver(workspace, [day(6)]))
    assert night.champion == night.details["refresh"]["policy_id"]
    assert Registry(workspace).policy("champion").model.shading is None


@pytest.mark.slow
def test_a_rollback_just_after_the_verdict_is_not_taken_for_a_lost_history(
    ingested, tmp_path, monkeypatch
):
    workspace, store_outcomes = copy_of(ingested, tmp_path / "ws"), gating.store_outcomes

    def roll_back_meanwhile(*arguments):
        Registry(workspace).rollback("by hand", to="incumbent")
        time.sleep(1)  # Events are timed to the second.
        return store_outcomes(*arguments)

    monkeypatch.setattr(gating, "store_outcomes", roll_back_meanwhile)
    assert quick_night(workspace).champion
    assert quick_night(workspace).verdict == "unchanged"


def test_a_champion_is_scored_with_the_profiles_that_it_holds(trained):
    (first,), model = read_nights(trained), Registry(trained).policy("champion").model
    held_low = model.profiles._replace(log_highest=model.profiles.log_lowest)
    # It claims to know day 6, as a champion built from a delivery that was later corrected does.
    weak = add_policy(trained, trained, "weak", day(6), model=replace(model, profiles=held_low))
    Registry(trained).promote(weak, "its profiles are wrong")
    night = quick_night(deliver(trained, [day(6)]))
    assert night.details["test_ratios"][weak] < first.details["test_ratios"][first.champion] / 2
    assert night.details["gate"]["champion"]["share"] > 0.8
    assert night.champion != weak
