"""What a night's training may see, and what happens when it fails."""

import shutil
from dataclasses import asdict
from datetime import timedelta

import numpy as np
import pytest

from sorl_data.bidding.network import linear_actor
from sorl_data.estimate import summaries
from sorl_data.estimate.response import Response
from sorl_data.nightly.plan import NightPlan
from sorl_data.nightly.scoring import GateDays, score, second_look
from sorl_data.nightly.trials import summarise_past_days, training_set
from sorl_data.registry import Registry
from sorl_data.rollout.gate import judge
from sorl_data.storage.layout import Layout
from sorl_data.workspace import Workspace
from tests.conftest import (
    FIRST_DAY,
    QUICK_SETTINGS,
    TRAINING_SEED,
    small_market,
    workspace_with_logs,
)
from tests.nightly.faults import quick_night
from tests.registry.policies import add_policy

pytestmark = pytest.mark.slow

BRIEF = f"""
steps_per_day = 24
[learn]
seed = {TRAINING_SEED}
seeds = 2
rounds = 1
updates_per_round = 20
replayed_days = 10
"""


def test_the_test_days_leave_no_trace_in_the_weights_or_the_choice_of_seed(tmp_path):
    market, nights, models = small_market(), [], []
    for name, later in [("a", 0), ("b", 700)]:
        workspace = workspace_with_logs(tmp_path / name, market, days=8, settings=BRIEF)
        for offset in (8, 9):
            day = market.run_day(FIRST_DAY + timedelta(offset + later), market.even_pacer())
            earlier = timedelta(later)
            day.impressions.with_columns(ts=day.impressions["ts"] - earlier).write_parquet(
                workspace.inbox / f"log-{offset}.parquet"
            )
            day.campaigns.with_columns(day=day.campaigns["day"] - earlier).write_parquet(
                workspace.inbox / f"budgets-{offset}.parquet"
            )
        nights.append(quick_night(workspace))
        models.append(Registry(workspace).policy(nights[-1].candidate).model)
    assert nights[0].details["days"]["test"] == ["2026-03-09", "2026-03-10"]
    assert nights[0].details["gate"]["gain"] != nights[1].details["gate"]["gain"]
    assert nights[0].details["seeds"] == nights[1].details["seeds"]
    for a, b in zip(*((*model.actor, *model.critic) for model in models), strict=True):
        np.testing.assert_array_equal(a, b)


def test_the_gate_counts_a_reserve_day_that_training_does_not_play(tmp_path):
    workspace = workspace_with_logs(tmp_path / "w", small_market(), days=8, settings=BRIEF)
    night = quick_night(workspace)
    days, (folder,) = night.details["days"], workspace.nights.glob("*/plan.json")
    data = training_set(Layout(workspace.root), folder.parent)
    played = {
        str(day)
        for part in (data.training, data.validation)
        for day in part.replay.episodes.table["day"]
    }
    assert played == {*days["training"], *days["validation"]}
    assert len(set(days["reserve"]) - played) == 1
    assert Registry(workspace).manifest(night.candidate)["days"] == days

    # The night's own candidate may fail a safety check, after which no more days are replayed.
    gate_days = GateDays.of(workspace, NightPlan.read(folder.parent))
    actors = {"paced": linear_actor(), "hasty": linear_actor(0.5)}
    paced, hasty = score(gate_days, actors).values()

    def judged(own, rival):
        look = second_look(gate_days, own, rival)
        return judge(own.scores, rival.scores, workspace.settings.gate, look)

    evidence = judged(paced, hasty)
    assert evidence.passed and evidence.reserve_days == 1
    assert judged(hasty, paced).reserve_days == 0


def test_once_past_days_are_summarised_training_reads_no_auctions(
    trained_workspace, tmp_path, monkeypatch
):
    workspace = Workspace.open(shutil.copytree(trained_workspace.root, tmp_path / "w"))
    folder = next(workspace.nights.glob("*/plan.json")).parent
    monkeypatch.setattr(summaries, "LARGE_DAY", 0)
    summarise_past_days(workspace, folder)
    auctions = list(workspace.derived.rglob("auctions*.parquet"))
    assert auctions
    for path in auctions:
        path.unlink()
    data = training_set(Layout(workspace.root), folder)
    assert len(data.training.replay.episodes.table) > len(data.optimum) > 0


@pytest.fixture
def with_settings(trained_workspace, tmp_path):
    def copy(learn="", more=""):
        shutil.copytree(trained_workspace.root, tmp_path / "w")
        (tmp_path / "w" / "sorl.toml").write_text(
            QUICK_SETTINGS.replace("[learn]", f"[learn]\n{learn}") + more
        )
        return Workspace.open(tmp_path / "w")

    return copy


def test_if_training_diverges_the_champion_stays_and_the_record_says_why(with_settings):
    workspace = with_settings("learning_rate = 1e6")
    champion = Registry(workspace).champion()
    night = quick_night(workspace)
    assert (night.verdict, night.candidate) == ("kept", None)
    assert Registry(workspace).standing().networks_of(night.champion) == champion
    assert "diverged" in night.reason


def test_exploration_can_stay_around_the_first_safe_policy(with_settings):
    workspace = with_settings(more='[exploration]\ncentre = "safe"')
    registry = Registry(workspace)
    safe = next(event["policy_id"] for event in registry.history() if event["event"] == "promoted")
    model = registry.policy(quick_night(workspace).candidate).model
    centre = model.centre.as_network().linear
    np.testing.assert_array_equal(centre, registry.policy(safe).model.actor.as_network().linear)
    assert not np.array_equal(centre, model.actor.linear)


def test_a_night_without_explored_days_keeps_the_champions_correction(with_settings):
    workspace = with_settings("batch_size = 64")
    measured = asdict(Response(volume=1.5, spend=1.0, value=0.9, explored_steps=4000))
    champion = add_policy(workspace, workspace, "corrected", FIRST_DAY, response=measured)
    Registry(workspace).promote(champion, "it had explored days to learn from")
    night = quick_night(workspace)
    assert night.details["response"] == measured
    assert Registry(workspace).manifest(night.candidate)["response"] == measured
