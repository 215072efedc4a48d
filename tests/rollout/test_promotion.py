from dataclasses import replace
from datetime import date, timedelta

import pytest

from sorl_data.errors import SorlError
from sorl_data.nightly.gating import decide
from sorl_data.registry import Registry
from sorl_data.rollout import promote
from sorl_data.rollout.promotion import advance
from tests.conftest import FIRST_DAY, small_market
from tests.nightly.faults import quick_night
from tests.registry.policies import add_champions, add_policy, copy_of, damage, with_settings

NEXT_DAY = date(2026, 3, 11)


@pytest.mark.parametrize(("force", "reason"), [(False, None), (True, " "), (False, "why not")])
def test_going_against_the_gate_needs_force_and_a_reason(
    workspace, trained_workspace, force, reason
):
    (a,) = add_champions(workspace, trained_workspace, "a")
    b = add_policy(workspace, trained_workspace, "b", passed=False)
    for share in (None, 0.2):
        with pytest.raises(SorlError, match="failed the gate: the gain is small"):
            promote(workspace, b, reason, force, share)
    assert Registry(workspace).live() == (a, None, 0)
    event = promote(workspace, b, "a drill", force=True)
    assert event["reason"] == "a drill (forced: it failed the gate: the gain is small)"


def test_a_pass_against_an_earlier_champion_is_no_pass(workspace, trained_workspace):
    (a,) = add_champions(workspace, trained_workspace, "a")
    stale = add_policy(workspace, trained_workspace, "stale")
    add_champions(workspace, trained_workspace, "b")
    assert "has not met the champion" in advance(workspace, stale, "it passed", a)
    with pytest.raises(SorlError, match="no longer the champion"):
        promote(workspace, stale)
    assert promote(workspace, a)["by"] == "hand"
    assert promote(workspace, a) is None


@pytest.mark.parametrize("share", [0, 1, 20, -0.1, float("nan")])
def test_a_share_lies_between_none_and_all(workspace, trained_workspace, share):
    add_champions(workspace, trained_workspace, "a")
    with pytest.raises(SorlError, match="between 0 and 1"):
        promote(workspace, add_policy(workspace, trained_workspace, "b"), canary_share=share)


def test_only_newer_days_promote_after_a_rollback(workspace, trained_workspace):
    a, b = add_champions(workspace, trained_workspace, "a", "b")
    registry = Registry(workspace)
    registry.rollback("bad")
    twin = add_policy(workspace, trained_workspace, "twin")
    newer = add_policy(workspace, trained_workspace, "newer", NEXT_DAY)
    assert "since been rolled back" in advance(workspace, b, "it passed", a)
    assert "no newer day" in advance(workspace, twin, "it passed", a)
    assert f"trained from {b}" in advance(workspace, newer, "it passed", b)
    assert registry.champion() == a
    damage(registry.folder(b) / "manifest.json")
    assert advance(workspace, newer, "it passed", a) == "it passed"
    assert registry.champion() == newer


def test_one_canary_at_a_time(workspace, trained_workspace):
    workspace = with_settings(workspace, "[rollout]\ncanary_share = 0.25")
    (a,) = add_champions(workspace, trained_workspace, "a")
    b, c = (add_policy(workspace, trained_workspace, name) for name in "bc")
    registry = Registry(workspace)
    assert [advance(workspace, b, "it passed", a) for _ in range(2)] == ["it passed"] * 2
    assert [event["event"] for event in registry.history()].count("canary_started") == 1
    assert "still on trial" in advance(workspace, c, "it passed", a)
    assert registry.live() == (a, b, 0.25)
    promote(workspace, c)
    assert registry.statuses() == {a: "retired", b: "retired", c: "champion"}
    assert registry.live() == (c, None, 0)


@pytest.mark.parametrize(("share", "verdict"), [(0, "promoted"), (0.5, "canary")])
def test_a_resumed_night_ends_as_it_did_and_undoes_no_rollback(
    workspace, trained_workspace, share, verdict
):
    settings = f"[gate]\nconfidence = 0.5\nmax_campaign_loss = 1\n[rollout]\ncanary_share = {share}"
    workspace = copy_of(trained_workspace, workspace, settings)
    registry, market = Registry(workspace), small_market()
    weak = add_weak_champion(workspace, trained_workspace)
    market.run_day(FIRST_DAY + timedelta(10), market.even_pacer()).write(workspace.inbox)
    night = quick_night(workspace)
    assert (night.verdict, night.previous_champion) == (verdict, weak), night.reason

    (folder,) = workspace.nights.glob(f"{NEXT_DAY}_*")
    history, again = registry.history(), decide(workspace, folder)
    for name in ("verdict", "reason", "champion", "candidate", "previous_champion"):
        assert getattr(again, name) == getattr(night, name)
    assert registry.history() == history

    registry.rollback("bad")
    assert decide(workspace, folder).verdict == "kept"
    champion, canary, _ = registry.live()
    assert (registry.standing().networks_of(champion), canary) == (weak, None)


def add_weak_champion(workspace, trained):
    """Its actor bids too low, which no refresh of its profiles can mend."""
    model = Registry(trained).policy("latest").model
    actor = model.actor._replace(bias_3=model.actor.bias_3 - 0.6)
    weak = add_policy(workspace, trained, "weak", model=replace(model, actor=actor))
    Registry(workspace).promote(weak, "to be beaten")
    return weak
