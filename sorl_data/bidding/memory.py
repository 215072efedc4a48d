"""Folds the steps of a day into a fixed number of sums, from which the state is read.

Each step adds a few named amounts (see `summands`) to spans that forget at different rates. The
sums are linear, so a whole history is one matrix product and one more step is one addition.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from sorl_data.bidding import own_curve, spend_table
from sorl_data.bidding.arithmetic import ARRAYS, Arithmetic, Value
from sorl_data.bidding.history import (
    AUCTIONS,
    MEAN_PRICE,
    MULTIPLIER,
    SPEND,
    VALUE_OFFERED,
    VALUE_WON,
    WINS,
)
from sorl_data.bidding.profiles import LOG_RANGE, Profiles
from sorl_data.support.arrays import TINY, Floats, clip

# About two hours; chosen by hand on the simulated market.
_RECENT_SHARE_OF_DAY = 0.08
# The planner's 16 steps of 96.
_RESOLVER_SHARE_OF_DAY = 1 / 6
# All but the latest step that adds anything are as good as forgotten.
_LATEST_FADING = 1e-3
_NEVER_BID = 1e-290
# A step that should spend more than this many usual ones counts ever less: it may have been capped.
_MAX_EVIDENCE = 2.0
PROBE = 0.5
"""The planner also sums what bids this far below and above its own, in logs, usually spend."""

COMPARED = (
    ("spend_share", "even_expected"),
    ("spend_share", "curve_expected"),
    ("volume", "volume_expected"),
    ("relative_price", "priced_volume"),
    ("relative_value", "volume"),
)
"""Pairs of sums: what was seen, and what a usual day would have given. Their ratios are levels."""

_OF_LEVELS = tuple(dict.fromkeys(name for pair in COMPARED for name in pair))


class Sums(NamedTuple):
    """A memory's entries, by span and name."""

    day: dict[str, Value]
    recent: dict[str, Value]
    last: dict[str, Value]
    """Of the latest step alone."""
    resolver: dict[str, Value]
    latest: dict[str, Value]
    """Where steps add nothing, a ratio of two of these stays that of the last step that did."""

    @classmethod
    def of(cls, entries: Value) -> "Sums":
        """From a memory with its entries first: a list for one row, or `memory.T`."""
        rest = iter(entries)
        return cls._make([dict(zip(names, rest, strict=False)) for names in _KEPT])

    def entries(self) -> list[Value]:
        return [self[span][name] for span, name in ENTRIES]

    @property
    def spent(self) -> Value:
        return self.day["spend"] + self.day["unreported_spend"]

    def last_log_multiplier(self, ops: Arithmetic, profiles: Profiles) -> Value:
        """Of the latest step that had a multiplier above 0; the reference if none had."""
        weight = self.latest["bidding"]
        mean = self.latest["bidding_log_multiplier"] / ops.maximum(weight, _NEVER_BID)
        last = self.last["log_multiplier"]
        earlier = ops.where(weight > _NEVER_BID, mean, profiles.log_reference)
        return ops.where(self.last["bidding"] > 0, last, earlier)

    def caught_up(self, ops: Arithmetic, step: Value, spent: Value, profiles: Profiles) -> "Sums":
        """`catch_up` in any arithmetic."""
        skipped = ops.maximum(step - self.last["steps_done"], 0.0)
        missing = spent - self.spent
        # With no step skipped, the missing spend is that of steps whose wins were billed late.
        late = ops.where(skipped > 0, 0.0, ops.maximum(missing, 0.0))
        share = late / profiles.usual_spend
        added = {
            "spend": late,
            "spend_share": share,
            "rescaled_spend": share,
            "unreported_spend": missing - late,
            "unseen_steps": skipped,
            "steps_done": skipped,
        }
        return Sums._make(
            {name: old + added[name] if name in added else old for name, old in span.items()}
            for span in self
        )


# The names that each span of `Sums` keeps.
_KEPT = (
    (
        *(*_OF_LEVELS, "valued_volume", "spend", "wins", "value_won", "winning_bids"),
        *("active_share", "silent_share", "silent_expected", "unreported_spend", "unseen_steps"),
        *own_curve.SUMS,
    ),
    (*_OF_LEVELS, "valued_volume", "spend"),
    (
        *("volume", "valued_volume", "relative_value", "spend", "wins", "winning_bids"),
        *("active_share", "silent_share", "bidding", "log_multiplier", "steps_done"),
    ),
    (
        *("spend_share", "table_expected", "rescaled_spend", "rescaled_expected"),
        *("expected_below", "expected_above"),
        *("volume", "active_volume_expected", "silent_share", "winning_share"),
    ),
    ("bidding", "bidding_log_multiplier"),
)
ENTRIES = tuple((span, name) for span, names in enumerate(_KEPT) for name in names)
MEMORY_SIZE = len(ENTRIES)
_NAMES = tuple(dict.fromkeys(name for _, name in ENTRIES))
_SPAN_OF = np.array([span for span, _ in ENTRIES])
_NAME_OF = np.array([_NAMES.index(name) for _, name in ENTRIES])


def recent_fading(steps_per_day: int) -> float:
    """What the recent span keeps of its sums from one step to the next."""
    return math.exp(-1 / (_RECENT_SHARE_OF_DAY * steps_per_day))


@cache
def _fadings(steps_per_day: int) -> Floats:
    resolver = math.exp(-1 / (_RESOLVER_SHARE_OF_DAY * steps_per_day))
    return np.array([1.0, recent_fading(steps_per_day), 0.0, resolver, _LATEST_FADING])


@cache
def memory_weights(steps_per_day: int) -> Floats:
    """(spans, steps): what each span keeps of a step. The last column is the latest step."""
    age = np.arange(steps_per_day)[::-1]
    with np.errstate(under="ignore"):
        weights = np.stack([fading**age for fading in _fadings(steps_per_day).tolist()])
    # Subnormal numbers would slow every product with them.
    return np.where(weights > _NEVER_BID, weights, 0.0)


def empty_memory(rows: int) -> Floats:
    """The memory, (rows, MEMORY_SIZE), at the start of a day."""
    return np.zeros((MEMORY_SIZE, rows)).T


def remember(history: Floats, profiles: Profiles) -> Floats:
    """The memory of a day's first steps, (rows, steps so far, StepStats).

    For a single row, the history, the profiles and the memory may all lack the first axis.
    """
    done = history.shape[-2]
    weights = memory_weights(profiles.steps)[:, profiles.steps - done :]
    steps = np.arange(done) if history.ndim == 2 else np.arange(done)[:, None]
    stats = np.ascontiguousarray(history.T)
    added = summands(ARRAYS, stats, steps, profiles, lambda curve: curve.T[:done])
    if history.ndim == 2:
        sums = np.array([added[name] for name in _NAMES]).dot(weights.T)
    else:
        sums = np.array([weights @ added[name] for name in _NAMES])
    return np.asarray(sums[_NAME_OF, _SPAN_OF].T)


def advance(memory: Floats, stats: Floats, profiles: Profiles, step: int) -> Floats:
    """`memory` after one more step, (rows, StepStats). It equals `remember` of all the steps.

    For a single row, the memory, the step and the profiles may all lack the first axis.
    """
    added = summands(ARRAYS, stats.T, step, profiles, lambda curve: curve.T[step])
    kept = memory * _fadings(profiles.steps)[_SPAN_OF]
    return np.asarray(kept + np.array([added[name] for _, name in ENTRIES]).T)


def catch_up(memory: Floats, step: Value, spent: Value, profiles: Profiles) -> Floats:
    """`memory` at the start of `step`, when all that is known besides is the day's spend so far.

    From an empty memory this is a restart. If no step is missing, it corrects the total of steps
    whose spend was reported late. For a single row, all may lack the first axis.
    """
    return np.array(Sums.of(memory.T).caught_up(ARRAYS, step, spent, profiles).entries()).T


def spend_and_level(ops: Arithmetic, memory: Value, profiles: Profiles) -> tuple[Value, Value]:
    """Today's spend, and the log of its ratio to a usual day's at the same multipliers.

    The memory has its entries first. The ratio leans to 1 while the day has shown little.
    """
    sums, inertia = Sums.of(memory), ops.maximum(profiles.inertia, TINY)
    ratio = (sums.day["spend_share"] + inertia) / (sums.day["curve_expected"] + inertia)
    return sums.spent, ops.log(ratio) * profiles.known


def summands(
    ops: Arithmetic, stats: Value, step: Value, profiles: Profiles, usual: Callable[[Floats], Value]
) -> dict[str, Value]:
    """What steps add to each sum. `stats` has StepStats first and the rows last.

    `step` holds their numbers, and `usual` takes them out of one of the profiles' curves.
    """
    multiplier, spend = stats[MULTIPLIER], stats[SPEND]
    price, value_won = stats[MEAN_PRICE], stats[VALUE_WON]
    log_multiplier = np.log(np.maximum(multiplier, TINY))
    distance = log_multiplier - profiles.log_reference
    shift = clip(distance, -LOG_RANGE, LOG_RANGE)
    kink = profiles.elasticity_kink * abs(shift)
    response = np.exp(profiles.elasticity * shift + kink)
    share, spend_share = usual(profiles.spend_share), spend * (1 / profiles.usual_spend)
    volume = stats[AUCTIONS] * profiles.per_auction
    volume_expected = np.exp(profiles.volume_elasticity * shift) * usual(profiles.auction_share)
    relative_value = stats[VALUE_OFFERED] * profiles.per_auction * usual(profiles.per_value)
    valued_volume = volume * (relative_value > 0)

    # The planner learns nothing from an empty step, and expects that much more of the others.
    active_chance, heard = usual(profiles.active_chance), stats[AUCTIONS] + spend > 0
    active_share, bidding = share * heard, ops.where(multiplier > 0, 1.0, 0.0)
    expected_share = active_share / active_chance
    part, table = spend_table.part_of_day(step, profiles.steps), profiles.step_response
    log_value = np.log(np.maximum(relative_value, TINY) / np.maximum(valued_volume, TINY))
    rescaled = spend_table.response(ops, table, part, distance + log_value)
    evidence = (_MAX_EVIDENCE / np.maximum(rescaled, _MAX_EVIDENCE)) ** 2
    nothing = 0 * spend
    of_new_campaigns = dict.fromkeys(own_curve.SUMS, nothing)
    if ops.may_hold(profiles.known < 1):
        log_auctions, log_spend = (
            np.log(np.maximum(seen, TINY) / share) - elasticity * log_multiplier
            for seen, elasticity in (
                (stats[AUCTIONS], profiles.volume_elasticity),
                (spend, profiles.elasticity),
            )
        )
        paid_wins = stats[WINS] * (spend > 0) * (1 - profiles.known)
        of_new_campaigns = own_curve.summands(
            step, profiles.steps, log_auctions, log_spend, paid_wins, stats[AUCTIONS]
        )
    return of_new_campaigns | {
        # Spend as a share of a usual day's, and what this multiplier would usually have spent in
        # an average step and in this one.
        "spend_share": spend_share,
        "even_expected": response * (1 / profiles.steps),
        "curve_expected": response * share,
        # The same by the spend table, for other bids, and for one scaled by the step's mean value.
        "table_expected": spend_table.response(ops, table, part, shift) * expected_share,
        "expected_below": spend_table.response(ops, table, part, shift - PROBE) * expected_share,
        "expected_above": spend_table.response(ops, table, part, shift + PROBE) * expected_share,
        "rescaled_spend": evidence * spend_share,
        "rescaled_expected": evidence * rescaled * expected_share,
        # Auctions as a share of a usual day's, and that share times the step's mean price or mean
        # value over the usual one.
        "volume": volume,
        "volume_expected": volume_expected,
        "active_volume_expected": volume_expected * heard / active_chance,
        "priced_volume": volume * (price >= 0.0),
        "relative_price": volume * np.fmax(price, 0.0) * usual(profiles.per_price),
        "valued_volume": valued_volume,
        "relative_value": relative_value,
        # The step's share of a usual day's spend, if it had auctions, had none, or spent anything.
        "active_share": active_share,
        "silent_share": share - active_share,
        "silent_expected": share * (1 - active_chance),
        "winning_share": share * (spend > 0),
        # In the campaign's own units.
        "spend": spend,
        "wins": stats[WINS],
        "value_won": value_won,
        "winning_bids": multiplier * value_won,
        "log_multiplier": log_multiplier,
        "bidding": bidding,
        "bidding_log_multiplier": bidding * log_multiplier,
        # Only `catch_up` adds to the last two.
        "steps_done": nothing + (step + 1),
        "unreported_spend": nothing,
        "unseen_steps": nothing,
    }
