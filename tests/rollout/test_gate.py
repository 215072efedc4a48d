from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from sorl_data.rollout.gate import SecondLook, judge
from sorl_data.rollout.intervals import pair, paired_gain
from sorl_data.rollout.split import Split
from sorl_data.settings.rollout import GateSettings
from tests.rollout.synthetic_scores import Noise, nightly_promotions, promotion_rate, score_frame


def scores(share=0.9, money=100.0, campaigns=8, days=4, **columns):
    """`share` and `money` are one number, one for each campaign, or (days, campaigns)."""
    share, money = (np.broadcast_to(x, (days, campaigns)) for x in (share, money))
    return score_frame(share, money).with_columns(**columns)


def noise(sd, campaigns=8, days=4, seed=0):
    values = np.random.default_rng(seed).normal(0, sd, (days, campaigns))
    return values - values.mean()


def failed(candidate, champion=None):
    evidence = judge(candidate, scores() if champion is None else champion, GateSettings())
    names = [check.name for check in evidence.checks if not check.passed]
    assert evidence.passed == (not names)
    return names


def test_a_clear_gain_passes():
    assert failed(scores(0.92 + noise(0.01))) == []


def test_the_pairing_sees_a_small_gain_through_large_differences_between_days():
    luck = noise(0.04)
    assert failed(scores(0.853 + luck + noise(0.001, seed=1)), scores(0.85 + luck)) == []


@pytest.mark.parametrize(
    ("candidate", "champion", "check"),
    [
        (scores(0.902 + noise(0.02)), None, "gain"),
        (scores(0.95, covered_share=0.89), None, "coverage"),
        (scores(0.69), scores(0.6), "ratio"),
        (scores(0.95, missed=0.3), None, "early_spend"),
        (scores(0.95, unspent=0.2), None, "unspent"),
        (scores(0.95, over_target=0.1), scores(over_target=0.05), "targets"),
        (scores([0.8] + [0.95] * 7), None, "worst_campaign"),
    ],
)
def test_each_check_can_stop_a_candidate_alone(candidate, champion, check):
    assert failed(candidate, champion) == [check]


def test_earlier_days_show_how_much_a_gain_varies_and_do_not_count_in_it():
    gains = np.array([0.05, 0.052, 0.048, 0.051, 0.049, 0.05, 0.046, 0.054])[:, None] - 0.04
    gains[:6] -= 0.002
    own, other = (scores(0.9 + each, days=8) for each in (gains, 0 * gains))
    tested = pl.col("day").cast(pl.Int32) >= 6
    earlier = pair(own, other).filter(~tested).with_columns(held_out=False)
    alone, helped = (
        paired_gain(own.filter(tested), other.filter(tested), 0.9, earlier=days)
        for days in (None, earlier)
    )
    assert alone.mean == helped.mean == pytest.approx(0.01)
    assert alone.low < 0
    # A t interval with seven degrees of freedom, for a mean of two days.
    assert helped.mean - helped.low == pytest.approx(1.415 * gains.std(ddof=1) / 2**0.5, rel=0.02)


def verdict(reserve, test, others=0.5, days=28, **columns):
    """The evidence on these daily gains, and the days that the gate asked to have replayed."""
    dates = [date(1970, 1, 1) + timedelta(number) for number in range(days)]
    split, asked = Split.of(dict.fromkeys(dates, 8), GateSettings()), []
    gains = dict(zip(split.reserve + split.test, reserve + test, strict=True))
    by_day = np.array([[gains.get(day, others)] for day in dates])
    both = scores(0.9 + by_day, days=days, **columns), scores(days=days)

    def on(days):
        return [each.filter(pl.col("day").is_in(days)) for each in both]

    def pair_on(days):
        asked.extend(days)
        return pair(*on(days))

    return judge(*on(split.test), GateSettings(), SecondLook(split, pair_on)), asked


CLOSE = [0.012, -0.002, 0.009, 0.001]


def test_a_close_call_is_decided_by_the_test_and_reserve_days_together():
    evidence, asked = verdict(CLOSE, CLOSE)
    assert evidence.passed and evidence.reserve_days == len(asked) == 4
    assert "with 4 reserve days" in evidence.reason
    # A t interval with seven degrees of freedom. The four test days alone do not pass.
    margin = 1.415 * np.std(CLOSE * 2, ddof=1) / 8**0.5
    assert evidence.gain.mean == pytest.approx(0.005)
    assert evidence.gain.high - 0.005 == pytest.approx(margin, rel=0.02)
    assert failed(scores(0.9 + np.array(CLOSE)[:, None])) == ["gain"]


def test_a_gain_that_just_passes_on_the_test_days_can_fail_on_the_reserve_days():
    lucky = [0.012, 0.002, 0.009, 0.001]
    assert failed(scores(0.9 + np.array(lucky)[:, None])) == []
    assert not verdict([-0.004] * 4, lucky)[0].passed


@pytest.mark.parametrize(
    ("test", "columns", "passed"),
    [
        ([0.02, 0.021, 0.019, 0.022], {}, True),
        ([-gain for gain in CLOSE], {}, False),
        (CLOSE, {"missed": 0.3}, False),
    ],
)
def test_no_earlier_day_is_replayed_once_the_test_days_have_settled_it(test, columns, passed):
    evidence, asked = verdict([0.05] * 4, test, **columns)
    assert (evidence.passed, evidence.reserve_days, asked) == (passed, 0, [])


def test_a_short_log_looks_back_before_any_promotion_and_counts_no_day_that_the_candidate_saw():
    evidence, asked = verdict([0.01, 0.02], [0.03, 0.04], days=14)
    assert (len(asked), evidence.reserve_days) == (6, 2)
    assert evidence.gain.mean == pytest.approx(0.025)
    assert verdict([0.01, 0.02], [-0.03, 0.02], days=14)[1] == []


def test_an_identical_policy_is_not_promoted():
    assert "gain" in failed(scores())


def test_small_gains_do_not_outvote_a_loss_on_half_the_money():
    terms = {"money": [99.0] + [1.0] * 99, "campaigns": 100}
    evidence = judge(scores([0.855] + [0.905] * 99, **terms), scores(**terms), GateSettings())
    assert evidence.gain.mean == pytest.approx(-0.02)
    assert not evidence.passed


def test_a_campaign_that_spent_cents_cannot_veto_but_is_mentioned():
    money = [0.53] + [30.0] * 7
    evidence = judge(scores([0.3] + [0.91] * 7, money), scores(money=money), GateSettings())
    assert evidence.passed
    assert "leaving aside 1 " in evidence.checks[-1].finding


@pytest.mark.parametrize(("wins", "checks"), [(1, []), (100, ["worst_campaign"])])
def test_a_campaign_that_misses_its_one_win_a_day_may_be_unlucky(wins, checks):
    money = [20.0] + [100.0] * 7
    candidate = scores([0.4] + [0.95] * 7, money, wins=wins)
    assert failed(candidate, scores(money=money, wins=wins)) == checks


def test_a_budget_that_no_policy_could_spend_gives_no_weight():
    terms = {"money": [1.0] + [100.0] * 7, "budget": pl.lit(1e9)}
    assert paired_gain(scores([1.0] + [0.9] * 7, **terms), scores(**terms), 0.9).mean < 0.0002


@pytest.mark.parametrize(("harm", "checks"), [(0, []), (0.3, ["worst_campaign"])])
def test_among_thousands_of_campaigns_harm_is_told_from_bad_luck(harm, checks):
    share = 0.91 + noise(0.025, 2000)
    share[:, 7] -= harm
    assert failed(scores(share, campaigns=2000), scores(campaigns=2000)) == checks


def test_a_shock_that_a_day_shares_gives_the_t_interval_over_days():
    by_day = np.array([[0.01], [0.02], [0.03], [0.06]])
    gain = paired_gain(scores(0.9 + by_day, campaigns=500), scores(campaigns=500), 0.9)
    margin = 1.638 * by_day.std(ddof=1) / 2
    assert gain == pytest.approx((0.03, 0.03 - margin, 0.03 + margin), abs=1e-5)


def test_one_test_day_assumes_a_shock_and_says_so():
    evidence = judge(scores(0.905, days=1), scores(days=1), GateSettings())
    assert evidence.gain.low == pytest.approx(0.005 - 1.2816 * 0.005, abs=1e-6)
    assert "one test day" in evidence.reason


def test_price_models_that_disagree_on_the_gain_widen_the_interval():
    spread = np.array([-0.02, -0.01, 0.0, 0.01, 0.02])

    def drawn(share):
        return scores(share, share_draws=pl.Series(np.tile(share + spread, (32, 1))))

    assert failed(drawn(0.91), drawn(0.9)) == [], "a doubt that both policies share cancels"
    assert failed(drawn(0.91)) == ["gain"]
    low = paired_gain(drawn(0.91), scores(), 0.9).low
    assert low == pytest.approx(0.01 - 1.533 * spread.std(ddof=1), abs=1e-5)


@pytest.mark.slow
def test_with_no_true_gain_it_promotes_at_its_stated_rate():
    # Three binomial deviations either side of 10%.
    assert 0.045 < promotion_rate(Noise(100, 0.008, 0.005, giant=True), 0.0, 250) < 0.157


@pytest.mark.slow
def test_it_rejects_a_loss_of_one_percent_and_passes_a_gain_of_half_that():
    assert promotion_rate(Noise(100, 0.008, 0.005, giant=True), -0.01, 100) <= 0.02
    assert promotion_rate(Noise(100, 0.008, 0.005), 0.005, 200) >= 0.8


@pytest.mark.slow
def test_thirty_nights_on_overlapping_days_do_not_raise_the_rate():
    assert 0.03 < nightly_promotions(Noise(100, 0.008, 0.005), 0.0, 30, runs=7).mean() < 0.16


def test_against_a_policy_that_never_served_a_lead_on_the_validation_days_is_enough():
    def passes(candidate, lead):
        return judge(candidate, scores(), GateSettings(), validation_lead=lead).passed

    unclear = scores(0.9 + noise(0.02))
    assert passes(unclear, 0.001)
    assert not passes(unclear, -0.001)
    assert not passes(scores(0.88), 0.001)
    assert not passes(scores(0.95, unspent=0.2), 0.001)
