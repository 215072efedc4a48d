from datetime import date

import numpy as np
import pytest

from sorl_data.bidding.state import ACTION_LIMIT
from sorl_data.errors import SorlError
from sorl_data.replay import export_transitions
from tests.logs import auction, budget, deliver, workspace_with


def deliver_day(workspace, number, scale=1):
    """`a` changes policy at noon, `007` runs dry in its second step, and `idle` can win nothing."""
    day, at = f"2026-03-0{number + 1}", 24 * number
    rows = [
        auction(at + 1, 1, 3 * scale, 10 * scale, policy_id="old"),
        auction(at + 2, 3, 50 * scale, 30 * scale, policy_id="old"),
        auction(at + 13, 2, 5 * scale, 16 * scale, policy_id="new"),
        auction(at + 1, 1, 4, 5, "007", policy_id="old"),
        auction(at + 7, 3, 6, 6, "007", policy_id="old"),
        auction(at + 1, 1, None, 1, "idle"),
    ]
    deliver(workspace, "impressions", rows)
    deliver(workspace, "campaigns", [budget(33 * scale, day=day), budget(10, "007", day)])


@pytest.fixture
def workspace(tmp_path):
    workspace = workspace_with(tmp_path / "workspace")
    deliver_day(workspace, 0)
    return workspace


def test_episodes_follow_one_another_with_states_actions_rewards_and_tags(sorl, tmp_path):
    counts = sorl.json("dataset", tmp_path / "out.npz")
    assert (counts["episodes"], counts["transitions"], counts["episodes_left_out"]) == (2, 6, 1)
    data = np.load(tmp_path / "out.npz", allow_pickle=False)
    assert data["campaign_id"].tolist() == ["007"] * 2 + ["a"] * 4
    assert data["day"].tolist() == [date(2026, 3, 1)] * 6
    assert data["terminals"].tolist() == [0, 1, 0, 0, 0, 1]
    assert data["policy_id"][[2, 4]].tolist() == ["old", "new"]
    state = dict(zip(data["features"], data["observations"].T, strict=True))
    assert state["time_left"].tolist() == [1, 0.75, 1, 0.75, 0.5, 0.25]
    as_heard = np.array([1, 0.6, 1, 30 / 33, 30 / 33, 25 / 33])
    assert state["money_left"] == pytest.approx(as_heard * (1 - state["unheard"]))
    # The optimum of `a` is its two wins and half of the auction that it lost.
    assert data["rewards"] == pytest.approx([1 / 4, 3 / 4, 1 / 4.5, 0, 2 / 4.5, 0])
    np.testing.assert_equal(data["multiplier"], [5, 2, 10, np.nan, 8, np.nan])
    wanted = np.nan_to_num(np.log(data["multiplier"]) - data["anchor"])
    assert data["actions"][:, 0] == pytest.approx(wanted.clip(-ACTION_LIMIT, ACTION_LIMIT))
    assert counts["clipped_actions"] == (abs(wanted) > ACTION_LIMIT).sum()
    for name in ("observations", "actions", "rewards", "terminals"):
        assert data[name].dtype == np.float32
        assert np.isfinite(data[name]).all()


def test_a_day_after_the_last_one_changes_nothing(workspace, tmp_path):
    export_transitions(workspace, tmp_path / "before.npz")
    deliver_day(workspace, 1, scale=3)
    export_transitions(workspace, tmp_path / "after.npz", last_day=date(2026, 3, 1))
    np.testing.assert_equal(*(dict(np.load(tmp_path / f"{n}.npz")) for n in ("before", "after")))


def test_a_file_of_another_kind_is_not_overwritten(workspace, tmp_path):
    (tmp_path / "log.csv").write_text("mine")
    with pytest.raises(SorlError, match=r"\.npz"):
        export_transitions(workspace, tmp_path / "log.csv")
    assert (tmp_path / "log.csv").read_text() == "mine"


def test_a_day_that_is_cut_off_at_noon_is_left_out_and_counted(tmp_path):
    workspace = workspace_with(tmp_path / "cut")
    deliver(workspace, "impressions", [auction(n / 8, 1, 1, 2) for n in range(8 * (3 * 24 + 12))])
    counts = export_transitions(workspace, tmp_path / "out.npz")
    assert (counts["episodes"], counts["episodes_left_out"], counts["incomplete_days"]) == (3, 1, 1)
    assert date(2026, 3, 4) not in np.load(tmp_path / "out.npz")["day"]
