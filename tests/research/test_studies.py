from types import SimpleNamespace
from typing import get_args

import numpy as np
import pytest

from sorl_data.replay.playing import actor_bidder, play
from sorl_data.research import gate_rates
from sorl_data.research.market_training import in_the_market
from sorl_data.research.study import TRUE_SHARE, Finding, Study, run_study
from sorl_data.settings.learn import Algorithm
from sorl_data.simulation import Scenario
from sorl_data.simulation.live import LiveEpisodes
from tests.simulation.tiny import MARKET, shared_lab, sorl_json

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return shared_lab(tmp_path_factory.getbasetemp())[0]


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    return shared_lab(tmp_path_factory.getbasetemp())[1]


def experiment(home, name, *options):
    """The study's rows by (measure, series, case), from the same market as `lab`."""
    arguments = ["experiment", name, "-w", home.root, "--seeds", 1]
    arguments += ["--first-seed", 3, "--nights", 2, "--warm-days", 4, "--fresh-days", 4]
    arguments += ["--market", home.root.parent / "market.toml", *options]
    rows = sorl_json(*arguments)
    assert (home.reports / f"{name}.png").read_bytes().startswith(b"\x89PNG")
    return {(r["measure"], r["series"], r["case"]): r for r in rows}


def test_intervals_worked_out_by_hand():
    shares = [Finding("share", "", "a", value) for value in (0.1, 0.2, 0.3)]
    counts = [Finding("count", "", "a", 0, 60), Finding("count", "", "a", 0, 40)]
    share, count = Study([shares[0], *counts, *shares[1:]]).rows()
    margin = 4.303 * 0.1 / 3**0.5
    assert [share[key] for key in ("mean", "low", "high", "least", "most")] == pytest.approx(
        [0.2, 0.2 - margin, 0.2 + margin, 0.1, 0.3], abs=1e-4
    )
    assert (count["count"], count["out_of"], count["low"]) == (0, 100, 0)
    assert count["high"] == pytest.approx(1 - 0.025**0.01)


def test_a_study_goes_on_where_it_stopped_unless_its_inputs_changed(workspace):
    measured = []

    def seed_of(lab):
        measured.append(lab.scenario.seed)
        return [Finding("seed", "", "", lab.scenario.seed)]

    run_study(seed_of, workspace, Scenario(seed=4), seeds=2)
    assert run_study(seed_of, workspace, Scenario(seed=4), seeds=3).rows()[0]["mean"] == 5
    run_study(seed_of, workspace, Scenario(seed=4, warm_days=5), seeds=1)
    assert measured == [4, 5, 6, 4]


def test_iterations_report_the_simulation(home, lab):
    rows = experiment(home, "iterations")
    first, last = (night.outcome for night in lab.nights)
    uscb = lab.simulation.references["uscb"]

    def mean(measure, series=""):
        return rows[measure, series, "night 2"]["mean"]

    assert mean(TRUE_SHARE, "live") == last.share
    assert mean(TRUE_SHARE, "candidate") == lab.nights[-1].candidate_value
    assert mean("Value over USCB's") == pytest.approx(last.share / uscb.share - 1)
    assert mean("Champion over the one before") == pytest.approx(last.share / first.share - 1)
    count, cpa, spend = (1 + mean("Totals over USCB's", m) for m in ("BuyCnt", "CPA", "ConBdg"))
    assert count * cpa == pytest.approx(spend)
    assert not any(home.inbox.iterdir())


def test_the_ablation_trains_every_algorithm(home):
    rows = experiment(home, "ablation", "--training-seeds", 2)
    shares = {key[1:]: row["mean"] for key, row in rows.items() if key[0] == TRUE_SHARE}
    replayed = {share for (series, _), share in shares.items() if series == "replay"}
    assert len(replayed) == len(get_args(Algorithm))
    conditions = ("replay", "fixed log", "fixed log, raw reward")
    assert len({shares[series, "vcql"] for series in conditions}) == 3
    for series in conditions:
        lead = shares[series, "vcql"] / shares[series, "bc"] - 1
        assert rows["V-CQL's lead", series, "bc"]["mean"] == pytest.approx(lead)
    assert rows["Standard deviation between training seeds", "replay", "cql_h"]["mean"] > 0


def test_training_in_the_market_meets_the_live_auction(lab):
    days, market = lab.training_set(lab.window).training, lab.fresh.market
    episodes = days.replay.episodes.table.select("day", "campaign_id")
    live, bidder = (
        LiveEpisodes.of(market, episodes.iter_rows()),
        actor_bidder(lab.model(lab.safe).actor),
    )
    replay = in_the_market(days, market).replay

    def after_a_trial(state, profiles, step):
        planned = bidder(state, profiles, step)
        replay.step(np.arange(len(episodes)), step, 3 * np.exp(planned), state.plan.money_left)
        return planned

    truth = live.score(live.play(bidder, days.profiles))
    assert play(replay, after_a_trial, days.profiles).score == pytest.approx(truth)
    assert play(days.replay, bidder, days.profiles).score != pytest.approx(truth, rel=1e-3)


def test_iboo_finds_wide_gaps_mostly_ranked_rightly(home):
    # Two tiny nights explore too little to correct the replay, and stage 1's columns do at once.
    market = home.root.parent / "with-stage-1.toml"
    market.write_text(MARKET + "log_prerank = true\n")
    rows = experiment(home, "iboo", "--market", market, "--warm-days", 5, "--nights", 1)
    assert rows[TRUE_SHARE, "", "DDPG, market"]["mean"] > 0.8
    measure = "Pairs of policies ranked wrongly, by their true gap"
    assert rows[measure, "corrected replay", "over 1%"]["mean"] < 0.25


def test_wider_noise_costs_more(home):
    rows = experiment(home, "ser", "--explored-days", 3)
    narrow, wide = (rows["Loss with a poor Q", "Gaussian", f"σ {s}"]["mean"] for s in (0.04, 0.32))
    assert wide > narrow + 0.01
    assert rows["Loss with a good Q", "Gaussian", "σ 0.32"]["mean"] == pytest.approx(wide)


def test_the_gate_study_counts_the_verdicts_on_worse_and_better_candidates(home, monkeypatch):
    """The real gate errs at its stated rate, which tests/rollout checks on hundreds of trials. On
    a handful, only a gate that goes by the mean, and a very wide gap, give certain verdicts."""
    judge = gate_rates.judge_scored
    monkeypatch.setattr(
        gate_rates, "judge_scored", lambda *all_: SimpleNamespace(passed=judge(*all_).gain.mean > 0)
    )
    monkeypatch.setattr(gate_rates, "_CLEARLY", (0.1, 0.4))
    rows = experiment(home, "gate", "--candidates", 3)

    def tally(kind, night, case):
        row = rows.get((f"{kind} candidates promoted", night, case))
        return np.array([row["count"], row["out_of"]] if row else [0, 0])

    for night in ("first night", "last night"):
        assert tally("Worse", night, "1.5% to 5% worse").tolist() == [0, 1]
        assert tally("Better", night, "1.5% to 5% better").tolist() == [1, 1]
        # The same pair meets in both roles, and this gate passes exactly one of the two.
        worse = tally("Worse", night, "1% to 1.25% worse")
        better = tally("Better", night, "1% to 1.25% better")
        assert worse[0] + better[0] == worse[1] == better[1]
        cases = ("1% to 1.25% worse", "1.5% to 5% worse", "plain-replay trained")
        in_all = sum(tally("Worse", night, case) for case in cases)
        assert tally("Worse", night, "all").tolist() == in_all.tolist()
