"""The forms in which a bidder says how far the day has come."""

import base64
import struct
import zlib
from datetime import timedelta

import numpy as np
import pytest

from sorl_data.serving import Flight, RequestError, StepStats
from tests.serving.models import DAY, EVERYONE, STEPS, random_policy, random_request

POLICY = random_policy()
STEP = StepStats(41.0, 310, 4.2, 28, 0.61, 17.9, 0.83)


def day_of(campaign_id):
    request = random_request(POLICY, np.random.default_rng(0), campaign_id, STEPS - 1)
    return request["budget"], request["history"]


def short_form(history, step, token, lag=0):
    reported = history[: max(step - lag, 0)]
    return {
        "step": step,
        "spent": sum(stats.spend for stats in reported),
        "last_step": reported[-1] if reported else None,
        "token": token,
        "report_lag": lag,
    }


@pytest.mark.parametrize("campaign_id", EVERYONE)
@pytest.mark.parametrize("lag", [0, 3])
def test_tokens_decide_as_the_whole_history_does(campaign_id, lag):
    (budget, history), token = day_of(campaign_id), None
    for step in range(STEPS):
        whole = POLICY.decide(campaign_id, DAY, budget, history[:step], report_lag=lag)
        short = POLICY.decide(campaign_id, DAY, budget, **short_form(history, step, token, lag))
        again = POLICY.decide(
            campaign_id, DAY, budget, **short_form(history, step, short.token, lag)
        )
        assert short.step == step
        assert short.multiplier == pytest.approx(whole.multiplier, rel=1e-9)
        assert again.multiplier == pytest.approx(short.multiplier, rel=1e-9)
        token = short.token


def test_a_batch_takes_each_campaign_in_its_own_form():
    budget, history = day_of("007")
    token = POLICY.decide_many(["007"], DAY, [budget], [history[:7]]).token[0]
    flight = Flight(DAY, DAY + timedelta(3), 4 * budget, 0)
    forms = [
        {"history": history[:8]},
        short_form(history, 8, token),
        short_form(history, 10, token, lag=2),
        short_form(history, 8, None),
        {"step": 8, "spent": 100.0},
        {"step": 8, "spent": 100.0, "budget": flight},
    ]
    forms = [{"budget": budget, "history": []} | form for form in forms]
    names = ("budget", "history", "step", "spent", "last_step", "token", "report_lag")
    columns = {name: [form.get(name) for form in forms] for name in names}
    many = POLICY.decide_many(
        ["007"] * len(forms), DAY, columns.pop("budget"), columns.pop("history"), **columns
    )
    for form, batched in zip(forms, many, strict=True):
        alone = POLICY.decide("007", DAY, **form)
        for name in ("step", "budget", "multiplier", "density", "money_left", "max_spend"):
            assert getattr(batched, name) == pytest.approx(getattr(alone, name))
    assert many[0].multiplier == pytest.approx(many[1].multiplier)


def test_the_step_and_the_spend_alone_are_not_taken_for_midnight():
    ahead, behind = (
        POLICY.decide("007", DAY, 1500, explore=False, step=12, spent=spent)
        for spent in (1200, 300)
    )
    assert (ahead.step, ahead.money_left) == (12, 300)
    assert ahead.multiplier < behind.multiplier


def test_a_token_outlives_a_swap_of_policy():
    budget, history = day_of("007")
    token = random_policy(1).decide("007", DAY, budget, history[:7]).token
    swapped = POLICY.decide("007", DAY, budget, **short_form(history, 8, token))
    assert swapped.state == pytest.approx(POLICY.decide("007", DAY, budget, history[:8]).state)


def test_corrections_with_a_token_decide_as_the_corrected_history_does():
    budget, history = day_of("007")
    early = [*history[:5], *(step._replace(wins=0, spend=0.0) for step in history[5:7])]
    form = short_form(history, 8, POLICY.decide("007", DAY, budget, early).token)
    corrections, whole = (
        {5: history[5], 6: history[6]},
        POLICY.decide("007", DAY, budget, history[:8]),
    )
    alone = POLICY.decide("007", DAY, budget, **form, corrections=corrections)
    (batched,) = POLICY.decide_many(["007"], DAY, [budget], **form, corrections=corrections)
    assert alone.state == pytest.approx(whole.state) == batched.state
    assert POLICY.decide("007", DAY, budget, **form).state != pytest.approx(whole.state)


def rewritten(token, change):
    """With a checksum that fits its changed content."""
    version, coded = token.split(".")
    content = change(base64.urlsafe_b64decode(coded)[:-4])
    return (
        f"{version}.{base64.urlsafe_b64encode(content + zlib.crc32(content).to_bytes(4)).decode()}"
    )


@pytest.mark.parametrize(
    "change",
    [
        lambda content: content[:-8],
        lambda content: content[:10],
        lambda content: content + content[-64:],
        lambda content: content[:-8] + struct.pack("<d", np.nan),
        lambda content: content[:-24] + struct.pack("<d", -1) + content[-16:],
        lambda content: content[:16] + struct.pack("<d", np.inf) + content[24:],
    ],
)
def test_a_token_with_impossible_contents_is_refused(change):
    token = POLICY.decide("007", DAY, 1500, [STEP] * 3).token
    assert rewritten(token, bytes) == token
    with pytest.raises(RequestError, match="token is damaged"):
        POLICY.decide("007", DAY, 1500, step=4, spent=70, token=rewritten(token, change))


def test_a_token_of_another_day_or_version_counts_as_none():
    budget, history = day_of("007")
    without = POLICY.decide("007", DAY, budget, **short_form(history, 8, None))
    later = "9" + POLICY.decide("007", DAY, budget, history[:7]).token
    for token in (later, POLICY.decide("007", DAY - timedelta(1), budget, history[:7]).token):
        assert POLICY.decide("007", DAY, budget, **short_form(history, 8, token)) == without
    midnight = POLICY.decide("007", DAY, budget, step=0, spent=0, last_step=STEP, token=token)
    assert midnight == POLICY.decide("007", DAY, budget)


def test_with_late_reports_a_change_is_capped_from_the_last_decision():
    budget, history = day_of("007")
    last = POLICY.decide("007", DAY, budget / 50, history[:9], report_lag=4)
    arguments = {"max_change": 0.1, "explore": False}
    new = POLICY.decide("007", DAY, budget, **short_form(history, 10, last.token, 4), **arguments)
    again = POLICY.decide("007", DAY, budget, **short_form(history, 10, new.token, 4), **arguments)
    assert new.multiplier == again.multiplier == pytest.approx(1.1 * last.multiplier)


def test_a_flight_gives_each_day_its_share_of_what_is_left():
    def budget(day, **changes):
        terms = {"budget": 7000, "spent_before_today": 1000} | changes
        return POLICY.decide("007", day, Flight(DAY, DAY + timedelta(4), **terms)).budget

    assert budget(DAY + timedelta(1)) == pytest.approx(1500)
    assert budget(DAY + timedelta(1), daily_cap=1200) == 1200
    assert budget(DAY + timedelta(4)) == 6000
    assert budget(DAY - timedelta(1)) == budget(DAY + timedelta(5)) == 0
    assert budget(DAY, spent_before_today=7001) == 0


def test_a_roas_target_is_a_cost_per_value():
    by_roas = POLICY.decide("007", DAY, 1500, roas_target=0.2)
    assert by_roas == POLICY.decide("007", DAY, 1500, cpa_target=5)
    assert by_roas.multiplier < POLICY.decide("007", DAY, 1500).multiplier


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"spent": 100}, "say which step"),
        ({"step": 3}, "spent is needed"),
        ({"step": 3, "history": [STEP]}, "has 1 of 3 steps"),
        ({"step": 1, "history": [STEP] * 2}, "step 1 has 1 before it"),
        ({"step": STEPS, "spent": 1}, "a day of 24 is over"),
        ({"step": 1.5, "spent": 1}, "step must be a whole number"),
        ({"step": 3, "spent": -1}, "spent must be finite"),
        ({"step": 3, "spent": 1, "report_lag": -1}, "report_lag must be a whole number"),
        ({"step": 3, "spent": 1, "last_step": STEP._replace(wins=-1)}, "last_step.wins"),
        ({"step": 3, "spent": 1, "last_step": [1, 2]}, "last_step must be a StepStats"),
        ({"history": [STEP], "last_step": STEP}, "not both"),
        ({"history": [STEP], "corrections": {1: STEP}}, "step 1 cannot be corrected"),
        ({"history": [STEP], "corrections": [STEP]}, "corrections must map"),
        ({"history": [STEP], "corrections": {0: STEP._replace(wins=-1)}}, r"corrections\[0\].wins"),
        ({"step": 3, "spent": 1, "token": "né"}, "token is damaged"),
        ({"step": 3, "spent": 1, "token": 7}, "token is damaged"),
        ({"step": 3, "spent": 1, "token": POLICY.decide("007", DAY, 1).token[:-8]}, "damaged"),
        ({"step": 3, "spent": 1, "token": POLICY.decide("new", DAY, 1).token}, "another campaign"),
        ({"budget": Flight(DAY, DAY - timedelta(1), 1, 0)}, "ends before it starts"),
        ({"budget": Flight(DAY, DAY, 1, np.nan)}, "spent_before_today"),
    ],
)
def test_a_form_that_makes_no_sense_is_named(arguments, message):
    with pytest.raises(RequestError, match=message):
        POLICY.decide("007", DAY, **{"budget": 1500} | arguments)
