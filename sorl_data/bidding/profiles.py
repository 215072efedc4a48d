"""Each campaign's usual day: the scaling that lets one network serve campaigns of any unit."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sorl_data.bidding.arithmetic import ARRAYS, Arithmetic, Value
from sorl_data.bidding.notices import ages_of
from sorl_data.bidding.own_curve import wave_variances
from sorl_data.bidding.shared_rows import from_stored, joined, to_stored
from sorl_data.bidding.spend_table import power_law_table
from sorl_data.bidding.terms import NONE, OPTIONAL, TEXTS, MeasuredRates, Terms
from sorl_data.support.arrays import TINY, Floats, Ints, NamedArrays

LOG_RANGE = 4.0
"""A policy stays within this distance, in logs, of a known campaign's reference multiplier.

That is over fiftyfold either way. Like the other constants here, it was chosen by hand.
"""

COLD_LOG_MARGIN = float(np.log(1e4))
"""An unknown campaign stays within this distance of the known ones."""

PAID_SHARE_RANGE = (0.05, 1.5)
"""What a `cost_ratio` is held within. Fees may take it above 1."""

# A first step that is too low loses only that step. One that is too high can spend the day.
_COLD_START_DISCOUNT = float(np.log(20))
# So that one campaign's odd hours do not starve a new campaign in the others.
_EVEN_PART_OF_POOLED_CURVE = 0.05
_COLD_ELASTICITY_RANGE = (1.2, 3.0)
# A target may have been rounded to single precision on its way to the bidder.
_SAME_LIMIT = 1e-6
_FIRST_PRICE_COST_RATIO = 0.8
_UNMEASURED_BIDS_PER_SPEND = 5.0
_UNMEASURED_VALUE_NOISE, _UNMEASURED_WINS = 1.2, 1000
SATURDAY = 5
"""The first day of the weekend, counting from 0 for Monday."""

_RENAMED = {"bend": "elasticity_kink", "heard_chance": "active_chance"}
_DROPPED = "guarded"
# A closed step keeps this much of its share, so that no curve is zero.
_CLOSED = 1e-5


class Profiles(NamedTuple):
    """One row per campaign. The curves have a column per step.

    It describes a whole day from Monday to Friday, until `on` has chosen the day and `within` its
    hours. In a model, the curves may be `SharedRows`, which `take` and `single` make plain.
    """

    known: Floats
    """1, or 0 in the row that stands for every campaign without logs."""
    log_reference: Floats
    """Log of the multiplier that was best on a usual day."""
    log_lowest: Floats
    log_highest: Floats
    usual_spend: Floats
    """A usual day's spend at the reference multiplier."""
    inertia: Floats
    """A usual day counts as this share of a day's evidence about today."""
    elasticity: Floats
    """Slope of log spend in log multiplier."""
    elasticity_kink: Floats
    """What that slope gains above the reference, and loses below it."""
    volume_elasticity: Floats
    """Slope of log auctions in log multiplier: the mark of a first auction stage."""
    cost_ratio: Floats
    """Usual cost per unit of value, over the multiplier: 1 at first price, less at second."""
    cpa_target: Floats
    """The latest target in the logs; 0 for none."""
    spend_share: Floats
    """Curve: the step's share of `usual_spend`."""
    spend_share_left: Floats
    """Curve: the share of this step and the later ones."""
    auction_share: Floats
    """Curve: the step's share of a day's auctions. Zero where the logs hold only wins."""
    per_auction: Floats
    """One over a usual day's auctions; zero likewise."""
    per_price: Floats
    """Curve: one over the usual mean market price, or 0 where the logs have none."""
    per_value: Floats
    """Curve: one over the usual mean value."""
    roas_target: Floats
    """The latest target in the logs; 0 for none."""
    max_bid: Floats
    """The latest cap in the logs; 0 for none."""
    conversion_value: Floats
    hours: NDArray[np.str_]
    timezone: NDArray[np.str_]
    conversion_ratio: Floats
    """This and the next four are the `MeasuredRates`."""
    revenue_per_conversion: Floats
    own_revenue: Floats
    prior_weight: Floats
    paid_per_value: Floats
    steering: Floats
    """The factor on the cost limit that would end the campaign's flight on its target."""
    steered_limit: Floats
    """The limit that it is a factor on, which the flight's own targets give; 0 for none."""
    steered_from: Floats
    """The first day on which it holds, in days since 1970."""
    steered_until: Floats
    weekly_spend: Floats
    """(campaigns, 7), from Monday: what each day spends at one multiplier. The mean is 1."""
    weekend_levels: Floats
    """(campaigns, 4): the log of a weekend's spend, auctions, price and value over a weekday's."""
    weekend_spend_share: Floats
    weekend_auction_share: Floats
    step_response: Floats
    """Table (see `spend_table`): how a step's spend responds to the multiplier."""
    rest_response: Floats
    """Table: how the spend of the rest of the day does."""
    active_chance: Floats
    """Curve: the chance that the step has any auction."""
    value_noise: Floats
    """The log of a step's mean value scatters by this over the root of its auctions."""
    win_cost: Floats
    """What a win usually costs. For the cold start, as a share of the budget."""
    bids_per_spend: Floats
    """The sum of a usual day's `multiplier × value` over its spend; 0 if only wins are logged."""
    wave_variances: Floats
    """(campaigns, 4): the prior of `own_curve`. Only the cold start's row is read."""
    value_swing: Floats
    """The variance of the log mean value of a few hours, around the day's and the usual curve."""
    price_swing: Floats
    notice_delay: Floats
    """(campaigns, `notices.ages_of`): so many wins are taken to have been heard of at each age.
    All are 0 where the logs do not time their notices."""
    open_share: Floats
    """Curve: how much of the step the campaign may bid in. This and the next are not stored."""
    open_steps_left: Floats
    """Curve: the sum of that over this step and the later ones."""

    @classmethod
    def from_arrays(cls, arrays: NamedArrays) -> "Profiles":
        """Profiles of any format. A field that they lack gets what is assumed without logs."""
        fields = {_RENAMED.get(name, name): array for name, array in from_stored(arrays).items()}
        fields.pop(_DROPPED, None)
        known, ones = fields["known"] > 0, np.ones(len(fields["known"]))
        if "notice_delay" not in fields:  # Formats 1 and 2.
            fields["per_price"] = fields["per_price"] * (fields["per_price"] != 1)
            unmeasured: dict[str, Value] = {
                "value_noise": _UNMEASURED_VALUE_NOISE,
                "win_cost": fields["usual_spend"] / _UNMEASURED_WINS,
                "bids_per_spend": _UNMEASURED_BIDS_PER_SPEND * ~known,
            }
            for name, assumed in unmeasured.items():
                has_own = known | (name == "bids_per_spend")
                fields[name] = np.where(has_own, fields.setdefault(name, assumed), assumed)
        if "step_response" not in fields:
            table = power_law_table(fields["elasticity"], fields["elasticity_kink"])
            fields |= {"step_response": table, "rest_response": table}
        rows, steps = fields["spend_share"].shape
        neutral = {
            **_no_terms(len(ones)),
            **always_open(rows, steps),
            **no_steering(len(ones)),
            "weekly_spend": np.ones((len(ones), 7)),
            "weekend_levels": np.zeros((len(ones), 4)),
            "weekend_spend_share": fields["spend_share"],
            "weekend_auction_share": fields["auction_share"],
            "active_chance": np.broadcast_to(1.0, (rows, steps)),
            "notice_delay": np.broadcast_to(0.0, (rows, ages_of(steps))),
            "wave_variances": np.ones((len(ones), 4)),
            "value_swing": 0 * ones,
            "price_swing": 0 * ones,
        }
        return cls(**neutral | fields)

    def to_arrays(self) -> NamedArrays:
        derived = always_open(0, 0)
        return to_stored({name: own for name, own in self._asdict().items() if name not in derived})

    @property
    def steps(self) -> int:
        return int(self.spend_share.shape[-1])

    @property
    def spend_swing(self) -> Value:
        """The variance that the swings give to log spend at one multiplier."""
        return self.elasticity**2 * (self.value_swing + self.price_swing)

    @property
    def may_search(self) -> Value:
        """Whether a new campaign without auctions bids higher, to find out if a first stage hides
        them. Where the logs show none and bids are paid in full, that would be too dear."""
        return (self.volume_elasticity > 0) | (self.cost_ratio < _FIRST_PRICE_COST_RATIO)

    def take(self, rows: Ints | slice) -> "Profiles":
        return Profiles._make(column[rows] for column in self)

    def single(self, row: int) -> "Profiles":
        """One campaign, as plain numbers and one-dimensional curves."""
        return Profiles._make(
            column[row] if column.ndim > 1 else column.item(row) for column in self
        )

    def join(self, other: "Profiles") -> "Profiles":
        return Profiles._make(map(joined, self, other))

    def on(self, weekday: Value, ops: Arithmetic = ARRAYS) -> "Profiles":
        """The profiles for a day of the week, from 0 for Monday: one for all rows, or one each.

        The result is the same on every day, so a second call changes nothing.
        """
        weekend, levels = weekday >= SATURDAY, self.weekend_levels.T
        spend, auctions, price, value = (ops.exp(levels[each] * weekend) for each in range(4))
        spend_share = ops.where(weekend, self.weekend_spend_share.T, self.spend_share.T).T
        auction_share = ops.where(weekend, self.weekend_auction_share.T, self.auction_share.T).T
        return self._replace(
            usual_spend=self.usual_spend * spend,
            spend_share=spend_share,
            spend_share_left=ops.mix(_this_and_later(self.steps), spend_share.T).T,
            auction_share=auction_share,
            per_auction=self.per_auction / auctions,
            per_price=(self.per_price.T / price).T,
            per_value=(self.per_value.T / value).T,
            weekend_levels=0.0 * self.weekend_levels,
            weekend_spend_share=spend_share,
            weekend_auction_share=auction_share,
        )

    def within(self, open_share: Value, ops: Arithmetic = ARRAYS) -> "Profiles":
        """Of only a part of the day. `open_share` is (steps, rows), from 0 for a closed step."""
        if not ops.may_hold(open_share.sum(0) < self.steps):
            return self
        weight, later = np.maximum(open_share, _CLOSED), _this_and_later(self.steps)
        spend, auctions = (curve.T * weight for curve in (self.spend_share, self.auction_share))
        kept, kept_auctions = (
            (part.sum(0) + TINY) / (whole.T.sum(0) + TINY)
            for part, whole in ((spend, self.spend_share), (auctions, self.auction_share))
        )
        return self._replace(
            usual_spend=self.usual_spend * kept,
            spend_share=(spend / kept).T,
            spend_share_left=ops.mix(later, spend / kept).T,
            auction_share=(auctions / kept_auctions).T,
            per_auction=self.per_auction / kept_auctions,
            open_share=open_share.T,
            open_steps_left=ops.mix(later, weight).T,
        )

    def open_steps(self, ops: Arithmetic, step: Value) -> tuple[Value, Value]:
        """How many come before `step`, and how many the day has."""
        left, whole = (ops.pick(self.open_steps_left.T, at) for at in (step, 0))
        return whole - left, whole

    def has_opened(self, ops: Arithmetic, step: Value) -> Value:
        """Whether the campaign could bid before `step`."""
        return self.open_steps(ops, step)[0] > 2 * _CLOSED * self.steps

    def logged_terms(self, ops: Arithmetic = ARRAYS) -> Terms:
        """The latest terms in the logs, with a usual day's spend as the budget."""
        stored = ((getattr(self, name), none) for name, none in OPTIONAL.items())
        numbers = [ops.where(own > 0, own, none) for own, none in stored]
        return Terms._make([self.usual_spend, *numbers, *[getattr(self, name) for name in TEXTS]])

    def steered_cost(self, terms: Terms, day: Value, ops: Arithmetic = ARRAYS) -> Value:
        """`Terms.max_cost_per_value` as it is served on `day`, which is in days since 1970.

        A flight's steering holds only on the days, and for the targets, that it was worked out for.
        """
        limit = terms.max_cost_per_value(self, ops)
        in_time = (day >= self.steered_from) & (day <= self.steered_until)
        same_targets = abs(limit - self.steered_limit) < _SAME_LIMIT * limit
        return ops.where(in_time & same_targets, limit * self.steering, limit)

    def unsteered(self) -> "Profiles":
        return self._replace(**no_steering(len(self.known)))

    def with_cold_start(self) -> "Profiles":
        """Adds a last row for unknown campaigns, with the known ones' mean daily curves.

        It starts below every known campaign's multiplier, and each of its usual levels is 1.
        """
        lowest, highest = self.log_reference.min(), self.log_reference.max()
        one, flat = np.ones(1), np.ones((1, self.steps))

        def pooled(shares: Floats) -> Floats:
            even = _EVEN_PART_OF_POOLED_CURVE
            return np.asarray((1 - even) * shares.mean(axis=0) + even * flat / self.steps)

        elasticity = np.clip(np.median(self.elasticity), *_COLD_ELASTICITY_RANGE) * one
        table = power_law_table(elasticity, 0 * one)
        measured = self.bids_per_spend[self.bids_per_spend > 0]
        bids_per_spend = np.median(measured) if len(measured) else _UNMEASURED_BIDS_PER_SPEND
        pooled_rates = {
            name: np.median(getattr(self, name)) * one
            for name in ("conversion_ratio", "revenue_per_conversion")
        }
        return self.join(
            Profiles(
                known=0 * one,
                log_reference=(lowest - _COLD_START_DISCOUNT) * one,
                log_lowest=(lowest - COLD_LOG_MARGIN) * one,
                log_highest=(highest + COLD_LOG_MARGIN) * one,
                usual_spend=one,
                inertia=0.25 * one,
                elasticity=elasticity,
                elasticity_kink=0 * one,
                volume_elasticity=np.median(self.volume_elasticity) * one,
                cost_ratio=np.median(self.cost_ratio) * one,
                spend_share=pooled(self.spend_share),
                spend_share_left=shares_left(pooled(self.spend_share)),
                auction_share=0 * flat,
                per_auction=one,
                per_price=flat,
                per_value=flat,
                **_no_terms(1) | pooled_rates,
                **always_open(1, self.steps),
                **no_steering(1),
                weekly_spend=self.weekly_spend.mean(axis=0, keepdims=True),
                weekend_levels=np.zeros((1, 4)),
                weekend_spend_share=pooled(self.weekend_spend_share),
                weekend_auction_share=0 * flat,
                step_response=table,
                rest_response=table,
                active_chance=flat,
                value_noise=_UNMEASURED_VALUE_NOISE * one,
                win_cost=one / _UNMEASURED_WINS,
                value_swing=0 * one,
                price_swing=0 * one,
                notice_delay=self.notice_delay.mean(axis=0, keepdims=True),
                bids_per_spend=bids_per_spend * one,
                wave_variances=wave_variances(
                    self.spend_share, self.auction_share, pooled(self.spend_share)
                )[None],
            )
        )


def no_steering(rows: int) -> NamedArrays:
    """The fields of profiles that steer no flight."""
    unset = ("steered_limit", "steered_from", "steered_until")
    return {"steering": np.ones(rows)} | {name: np.zeros(rows) for name in unset}


def always_open(rows: int, steps: int) -> NamedArrays:
    """The fields of profiles for whole days."""
    curves = {"open_share": np.ones(steps), "open_steps_left": np.arange(steps, 0.0, -1)}
    return {name: np.broadcast_to(curve, (rows, steps)) for name, curve in curves.items()}


def _no_terms(rows: int) -> NamedArrays:
    """The fields of profiles whose logs have neither terms nor outcomes."""
    stored = NONE | dict.fromkeys(OPTIONAL, 0.0) | MeasuredRates._field_defaults
    return {name: np.full(rows, none) for name, none in stored.items()}


@cache
def _this_and_later(steps: int) -> Floats:
    return np.triu(np.ones((steps, steps)))


def shares_left(shares: Floats) -> Floats:
    """For each step of a curve, the share of that step and the later ones."""
    return shares[:, ::-1].cumsum(axis=1)[:, ::-1].copy()


STORED_FIELDS = (*Profiles._fields, *_RENAMED, _DROPPED)
"""The names that a field has in this format or had in an earlier one."""
