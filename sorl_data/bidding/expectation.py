"""What each step should have spent, going by its bid and by what its auctions showed at once.

Those show three scales on the campaign's usual day: of `value`, of prices and of their number.
A step that was not bid or had no auctions is a missing observation. A campaign without logs has
wide priors, and takes its units from its first auctions.
"""

from typing import NamedTuple

import numpy as np

from sorl_data.bidding import spend_table
from sorl_data.bidding.arithmetic import Arithmetic, Value
from sorl_data.bidding.history import Reports, saturation
from sorl_data.bidding.profiles import Profiles
from sorl_data.bidding.scales import MOMENT, Scale, Tracked
from sorl_data.bidding.timeline import Timeline
from sorl_data.support.arrays import TINY, clip

_VALUE, _PRICE = Scale(0.015, 0.002, 1.0), Scale(0.04, 0.01, 1.0)
_VOLUME = Scale(0.06, 0.012, 0.17)
# A step's log mean price has this variance over its auctions.
PRICE_NOISE = 3.5
# A step with under this share of a mean step's auctions on a usual day has no usual price or value.
_CLOSED = 0.005
# A new campaign's multiplier is guessed to bid this share of the mean price. Behind a first stage,
# the guess waits for this many auctions, and is at most so many times the bid that brought them.
_BID_PER_PRICE, _ENOUGH_AUCTIONS, _ABOVE_FIRST_STAGE = 0.67, 10, 2.7
# In logs. It only keeps a power finite.
_ANY_SHIFT = 35.0


class Activity(NamedTuple):
    """Each is 1 or 0 for a step, unless it says otherwise."""

    bid: Value
    active: Value
    """It was bid and had auctions."""
    silent: Value
    """It was bid and had none."""
    awaited: Value
    """The share of a usual day's spend that has fallen into a silence which still lasts."""
    backlog: Value
    """That share in the first step after the silence, which may bring what was held back."""
    staged: Value
    """Whether the bid may decide how many auctions are seen."""
    has_units: Value = 1.0
    gives_units: Value = 0.0
    """It is the first to show a new campaign's scale."""


class Expectation(NamedTuple):
    """For each step."""

    activity: Activity
    steady: Value
    """`active`, but near 0 where values jumped: such a step is bid far off plan, and cut short."""
    value: Tracked
    price: Tracked
    volume: Tracked
    passing_value: Value
    passing_price: Value
    counts_volume: Value
    """Whether `volume` is followed. If not, the level of spend has to stand for it."""
    log_reference: Value
    """The log multiplier that does today what the profile's reference does on a usual day."""
    shift: Value
    """How far above that the step was bid."""
    usual_spend: Value
    """Of a whole day at that multiplier and today's prices, before `volume`."""
    win_cost: Value
    """The usual one, at today's prices."""
    spend: Value
    spend_by_auctions: Value
    """The same, but in proportion to the step's own auctions even behind a first stage."""


def expect(
    ops: Arithmetic, timeline: Timeline, reports: Reports, budget: Value, profiles: Profiles
) -> Expectation:
    """Only a new campaign's depends on the `budget`."""
    steps, new, share = profiles.steps, 1 - profiles.known, timeline.usual(profiles.spend_share)
    activity = _activity(ops, timeline, reports, profiles)
    usual_volume, chance = map(timeline.usual, (profiles.auction_share, profiles.active_chance))
    usual_volume = ops.where(usual_volume > 0, usual_volume, share)
    # Logs of wins alone do not say how many auctions there usually are, nor of what kind.
    comparable = activity.active * (profiles.per_auction > 0) * (usual_volume * steps > _CLOSED)
    value, price = _value_and_price(timeline, reports, comparable, profiles)
    steady, noise = activity.active * np.exp(value.log_kept), 1 / np.maximum(reports.auctions, 1.0)
    volume_ratio = reports.auctions * profiles.per_auction * chance / usual_volume
    counts = ops.where(activity.staged, 0.0, 1.0) * (profiles.per_auction > 0)
    counted = comparable * counts * steady * (share / (share + activity.backlog)) ** 2
    volume = _VOLUME.track(
        timeline, steps, np.log(volume_ratio + TINY) - noise, noise, counted, new
    )

    reference, usual_spend, win_cost = (
        profiles.log_reference,
        profiles.usual_spend,
        profiles.win_cost,
    )
    if ops.may_hold(new > 0):
        guess = _guess(ops, reports, budget * share, activity.staged, profiles) + value.mean
        guess, first_volume = (
            timeline.fading().running(activity.gives_units * each) for each in (guess, volume.mean)
        )
        reference = ops.where(new * activity.has_units > 0, guess, reference)
        usual_spend = ops.where(new > 0, budget * np.exp(-first_volume) + TINY, usual_spend)
        win_cost = ops.where(new > 0, budget * win_cost + TINY, win_cost)
    reference, dearness = reference + price.mean - value.mean, np.exp(price.mean)
    shift = np.log(reports.multiplier + TINY) - reference

    usual = (
        usual_spend * dearness * share / chance * steady * _response(ops, timeline, shift, profiles)
    )
    flooded = 1 + clip(volume_ratio - 1, 0.0, activity.backlog / share)
    spend = usual * ops.where(counts > 0, volume_ratio, flooded)
    reach = np.exp(-profiles.volume_elasticity * clip(shift, -1.0, 1.0))
    by_auctions = ops.where(
        profiles.per_auction * profiles.known > 0, usual * volume_ratio * reach, spend
    )
    # A step that won nearly everything shows neither a poor market nor wins still to be heard.
    if ops.may_hold((saturated := saturation(reports) * (profiles.per_auction > 0)) > 0):
        spend, by_auctions = (
            due * np.minimum((reports.spend + TINY) / (due + TINY), 1.0) ** saturated
            for due in (spend, by_auctions)
        )
    return Expectation(
        *(activity, steady, value, price, volume),
        passing_value=_VALUE.passing(value, profiles.value_swing),
        passing_price=_PRICE.passing(price, profiles.price_swing),
        counts_volume=counts,
        log_reference=reference,
        shift=shift,
        usual_spend=usual_spend * dearness,
        win_cost=win_cost * dearness,
        spend=spend,
        spend_by_auctions=by_auctions,
    )


def _activity(
    ops: Arithmetic, timeline: Timeline, reports: Reports, profiles: Profiles
) -> Activity:
    day, new, staged = timeline.fading(), profiles.known < 1, profiles.volume_elasticity > 0
    bid = ops.where(reports.multiplier > 0, 1.0, 0.0)
    active, has_units, gives_units = bid * (reports.auctions + reports.spend > 0), 1.0, 0.0
    if ops.may_hold(new):
        began_silent = day.running((bid - active) * (day.running(active) < 0.5)) > 0
        staged = staged | (new & began_silent & profiles.may_search)
        shows = active * (reports.auctions >= ops.where(staged & new, _ENOUGH_AUCTIONS, 0.0))
        shown = day.running(shows)
        has_units, gives_units = ops.where(new & (shown < 0.5), 0.0, 1.0), shows * (shown < 1.5)
    active, silent = active * has_units, (bid - active) * has_units
    # A silence ends within a step or two of auctions.
    ending = min(10 / (MOMENT * profiles.steps), 30.0)
    awaited = timeline.fading(-ending * active).running(
        silent * timeline.usual(profiles.spend_share)
    )
    backlog = active * awaited * np.exp(ending)
    return Activity(bid, active, silent, awaited, backlog, staged, has_units, gives_units)


def _value_and_price(
    timeline: Timeline, reports: Reports, comparable: Value, profiles: Profiles
) -> tuple[Tracked, Tracked]:
    steps, auctions = profiles.steps, np.maximum(reports.auctions, 1.0)
    value = reports.value_offered / auctions * timeline.usual(profiles.per_value)
    price = np.fmax(reports.mean_market_price, 0.0) * timeline.usual(profiles.per_price)
    valued, priced = comparable * (value > 0), comparable * (price > 0) * profiles.known
    noise, new = profiles.value_noise**2 / auctions, 1 - profiles.known
    return (
        _VALUE.track(timeline, steps, np.log(value + TINY), noise, valued, new),
        _PRICE.track(timeline, steps, np.log(price + TINY), PRICE_NOISE / auctions, priced, 0.0),
    )


def _response(ops: Arithmetic, timeline: Timeline, shift: Value, profiles: Profiles) -> Value:
    part = spend_table.part_of_day(timeline.step, profiles.steps)
    response = spend_table.response(ops, profiles.step_response, part, shift)
    if not ops.may_hold(profiles.known < 1):
        return response
    # A new campaign's guess may be further off than a table reaches.
    power_law = np.exp(profiles.elasticity * clip(shift, -_ANY_SHIFT, _ANY_SHIFT))
    return ops.where(profiles.known > 0, response, power_law)


def _guess(
    ops: Arithmetic, reports: Reports, planned: Value, staged: Value, profiles: Profiles
) -> Value:
    """A new campaign's log multiplier, from one step that was `planned` to spend so much.

    At most, its bids add up to as many times the budget as other campaigns' do.
    """
    offered = reports.value_offered + TINY
    guess = profiles.bids_per_spend * planned / offered
    by_price = _BID_PER_PRICE * np.fmax(reports.mean_market_price, 0.0) * reports.auctions / offered
    guess = ops.where(by_price > 0, np.minimum(guess, by_price), guess)
    blind = staged | (reports.value_offered <= 0)
    guess = ops.where(blind, np.minimum(guess, _ABOVE_FIRST_STAGE * reports.multiplier), guess)
    return np.log(guess + TINY)
