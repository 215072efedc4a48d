"""The auctions, compiled: the two-stage one with its rivals' pacing, and an open exchange's.

Drawing two values for every advertiser and impression would cost more than the auctions do.
Instead a two-stage market holds long tapes of random factors, and each advertiser reads a step's
impressions from a random place of its own on them.

Everything compiled is in this one file, because numba's cache does not notice a change in another.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from sorl_data.support.compiled import compiled

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Integers = NDArray[np.int64]

TAPE_STARTS = 49_152
MAX_IMPRESSIONS = 16_384
TAPE_LENGTH = TAPE_STARTS + MAX_IMPRESSIONS

# The readers of the tapes in one step of one audience. The rivals follow FIRST_RIVAL.
QUALITY, OWN_TASTE, LUCK, BASKET, FIRST_RIVAL = range(5)
# The sums kept for one step of one campaign.
AUCTIONS, VALUE_OFFERED, WINS, VALUE_WON, SPEND, PRICES, CONVERSIONS, REVENUE = range(8)
SUMS = 8
LOG_COLUMNS = (
    "campaign",
    "impression",
    "position",
    "value",
    "bid",
    "market_price",
    "conversions",
    "revenue",
    "prerank_value",
    "prerank_price",
)

# The rows of the scratch array. The highest rough bids follow _TOP, in falling order.
_CARRY, _FIRST, _SECOND, _LEADER, _LAST_BID, _LAST, _TOP = range(7)
_VECTOR = 32
# Chosen by hand. The cushion keeps a rival's pacing calm in the last steps, when both sides of
# its ratio near zero.
_PACING_CUSHION = 0.03
_LOWEST_PACE, _HIGHEST_PACE = 0.25, 2.0

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _compiled(function: _Function) -> _Function:
    return compiled(function, error_model="numpy")


class Rules(NamedTuple):
    """What never changes in a market. The tapes' factors have mean 1; `luck` is uniform."""

    quality: Singles
    taste: Singles
    rough_taste: Singles
    luck: Singles
    shortlist: int
    rival_reaction: float
    max_bid: float
    max_value: float


class Conditions(NamedTuple):
    """One day of every audience, before anyone bids. The first axis is the campaign."""

    impressions: Integers  # by step
    tape_starts: Integers  # by step and reader
    price_level: Floats  # by step
    value_level: Floats  # by step
    rival_plan_left: Floats  # by step: the share of a rival's budget meant for this step onwards
    rival_level: Floats  # by rival: its bid over the price level, when on plan
    rival_budget: Floats  # by rival; zero pads an audience that has fewer
    budget: Floats
    reserve_price: Floats
    rough_bias: Floats
    order_value: Floats


@_compiled
def new_scratch(shortlist: int, impressions: int) -> Singles:
    return np.empty((_TOP + shortlist, impressions + _VECTOR), np.float32)


@_compiled
def _rank_rivals(
    rules: Rules, starts: Integers, levels: Singles, impressions: int, scratch: Singles
) -> None:
    """Runs both stages among the rivals alone, for all of a step's impressions.

    The rival in the shortlist's last place is kept apart, as it drops out where we pass. The
    loops are short, branch-free and padded to whole vectors so that they compile to SIMD.
    """
    count = -(-impressions // _VECTOR) * _VECTOR
    zero = np.float32(0)
    for row in range(len(scratch)):
        for i in range(count):
            scratch[row, i] = zero
    carry, first, second = scratch[_CARRY], scratch[_FIRST], scratch[_SECOND]
    leader, last_bid, last = scratch[_LEADER], scratch[_LAST_BID], scratch[_LAST]

    for rival, level in enumerate(levels):
        rough = rules.rough_taste[starts[rival] :]
        for i in range(count):
            carry[i] = level * rough[i]
        for place in range(min(rules.shortlist, rival + 1)):
            top = scratch[_TOP + place]
            for i in range(count):
                held, new = top[i], carry[i]
                top[i] = new if new > held else held
                carry[i] = held if new > held else new

    cut = scratch[-1]
    for rival, level in enumerate(levels):
        rough, taste = rules.rough_taste[starts[rival] :], rules.taste[starts[rival] :]
        name = np.float32(rival)
        for i in range(count):
            bid = level * taste[i]
            carry[i] = bid if level * rough[i] > cut[i] else zero
        for i in range(count):
            held, new, runner_up = first[i], carry[i], second[i]
            beaten = held if new > held else new
            second[i] = beaten if beaten > runner_up else runner_up
            first[i] = new if new > held else held
            leader[i] += (name - leader[i]) * np.float32(new > held)
        for i in range(count):
            is_last = np.float32(level * rough[i] == cut[i])
            last_bid[i] += (level * taste[i] - last_bid[i]) * is_last
            last[i] += (name - last[i]) * is_last


@_compiled
def _pace_rivals(budgets: Floats, spend: Floats, plan_left: float, reaction: float) -> Floats:
    pace = np.zeros(len(budgets))
    for rival, budget in enumerate(budgets):
        if spend[rival] < budget:
            ratio = (1 - spend[rival] / budget + _PACING_CUSHION) / (plan_left + _PACING_CUSHION)
            pace[rival] = min(max(ratio**reaction, _LOWEST_PACE), _HIGHEST_PACE)
    return pace


@_compiled
def _run_audience(
    rules: Rules,
    day: Conditions,
    campaign: int,
    step: int,
    multiplier: float,
    money_left: float,
    rival_spend: Floats,
    scratch: Singles,
    sums: Floats,
    log: Floats,
) -> float:
    """One step of one audience. Adds to `rival_spend`, fills `sums` and returns the money left.

    Unless `log` is empty, its first rows receive the auctions that we reached at stage 2.
    """
    impressions, starts = day.impressions[campaign, step], day.tape_starts[campaign, step]
    plan_left = day.rival_plan_left[campaign, step]
    pace = _pace_rivals(day.rival_budget[campaign], rival_spend, plan_left, rules.rival_reaction)
    levels = (pace * day.rival_level[campaign]).astype(np.float32)
    _rank_rivals(rules, starts[FIRST_RIVAL:], levels, impressions, scratch)

    quality, luck = rules.quality[starts[QUALITY] :], rules.luck[starts[LUCK] :]
    taste, rough_taste = rules.taste[starts[OWN_TASTE] :], rules.rough_taste[starts[OWN_TASTE] :]
    basket = rules.quality[starts[BASKET] :]
    price_level, value_level = day.price_level[campaign, step], day.value_level[campaign, step]
    reserve, rough_level = day.reserve_price[campaign], value_level * day.rough_bias[campaign]
    earlier = day.impressions[campaign, :step].sum()
    cut = scratch[-1]

    sums[:] = 0
    reached = 0
    for i in range(impressions):
        scale = price_level * quality[i]
        first, second = scale * scratch[_FIRST, i], scale * scratch[_SECOND, i]
        winner = int(scratch[_LEADER, i])
        rough_value = min(rough_level * quality[i] * rough_taste[i], rules.max_value)
        rough_price = max(min(scale * cut[i], rules.max_bid), reserve)
        if min(multiplier * rough_value, money_left) >= rough_price:
            value = min(value_level * quality[i] * taste[i], rules.max_value)
            bid = min(multiplier * value, money_left, rules.max_bid)
            price = max(min(first, rules.max_bid), reserve)
            conversions = revenue = 0.0
            if bid >= price:
                money_left -= price
                conversions = np.floor(value + luck[i])
                revenue = conversions * day.order_value[campaign] * basket[i]
                sums[WINS] += 1
                sums[VALUE_WON] += value
                sums[SPEND] += price
                sums[CONVERSIONS] += conversions
                sums[REVENUE] += revenue
                first = 0.0
            second = max(second, bid)
            sums[VALUE_OFFERED] += value
            sums[PRICES] += price
            if len(log):
                position = step + (i + 0.5) / impressions
                seen = (float(campaign), float(earlier + i), position, value, bid, price)
                outcome = (conversions, revenue, rough_value, rough_price)
                for column, cell in enumerate(seen + outcome):
                    log[reached, column] = cell
            reached += 1
        else:
            last_bid = scale * scratch[_LAST_BID, i]
            winner += (int(scratch[_LAST, i]) - winner) * (last_bid > first)
            first, second = max(first, last_bid), max(second, min(first, last_bid))
        rival_spend[winner] += max(min(second, rules.max_bid), reserve) * (first >= reserve)
    sums[AUCTIONS] = reached
    return money_left


@_compiled
def run_step(
    rules: Rules,
    day: Conditions,
    step: int,
    multipliers: Floats,
    money_left: Floats,
    rival_spend: Floats,
    sums: Floats,
    log: Floats,
) -> int:
    """One step of every audience, in place. Returns how many auctions our campaigns reached."""
    scratch = new_scratch(rules.shortlist, day.impressions[:, step].max())
    reached = 0
    for campaign, multiplier in enumerate(multipliers):
        money_left[campaign] = _run_audience(
            rules,
            day,
            campaign,
            step,
            multiplier,
            money_left[campaign],
            rival_spend[campaign],
            scratch,
            sums[campaign],
            log[reached:],
        )
        reached += int(sums[campaign, AUCTIONS])
    return reached


@_compiled
def hold_multipliers(rules: Rules, day: Conditions, campaign: int, multipliers: Floats) -> Floats:
    """Plays a campaign's whole day once per multiplier, and returns each day's sums."""
    scratch = new_scratch(rules.shortlist, day.impressions[campaign].max())
    totals = np.zeros((len(multipliers), SUMS))
    sums, no_log = np.zeros(SUMS), np.empty((0, 0))
    for trial, multiplier in enumerate(multipliers):
        money_left, rival_spend = day.budget[campaign], np.zeros(day.rival_budget.shape[1])
        for step in range(day.impressions.shape[1]):
            if money_left < day.reserve_price[campaign]:
                break
            money_left = _run_audience(
                rules,
                day,
                campaign,
                step,
                multiplier,
                money_left,
                rival_spend,
                scratch,
                sums,
                no_log,
            )
            totals[trial] += sums
    return totals


class Lots(NamedTuple):
    """An open exchange's auctions of one day, in order of campaign and then time."""

    starts: Integers  # where each step of each campaign begins, and where the last one ends
    steps: int
    value: Floats
    price: Floats
    first_price: NDArray[np.bool_]
    lost_downstream: NDArray[np.bool_]
    reported: NDArray[np.bool_]  # by outcome: lost, won
    conversions: Floats
    revenue: Floats
    max_bid: float


@_compiled
def _cost(lots: Lots, i: int, bid: float) -> float:
    """What the bid pays in auction `i`, or -1 if it loses."""
    if bid < lots.price[i] or lots.lost_downstream[i]:
        return -1.0
    return bid if lots.first_price[i] else float(lots.price[i])


@_compiled
def clear_step(
    lots: Lots,
    step: int,
    multipliers: Floats,
    max_bids: Floats,
    reserve_prices: Floats,
    money_left: Floats,
    bids: Floats,
    won: NDArray[np.bool_],
) -> tuple[Floats, Floats]:
    """One step of every campaign, in place. Returns its sums and mean reported prices.

    Where `bids` is NaN, the bid is multiplier × value within the campaign's cap.
    """
    sums, mean_price = np.zeros((len(multipliers), SUMS)), np.full(len(multipliers), np.nan)
    for campaign, multiplier in enumerate(multipliers):
        place, own, reports = campaign * lots.steps + step, sums[campaign], 0
        for i in range(lots.starts[place], lots.starts[place + 1]):
            if money_left[campaign] < reserve_prices[campaign]:
                bids[i] = np.nan
                continue
            if np.isnan(bids[i]):
                bids[i] = min(multiplier * lots.value[i], max_bids[campaign])
            bids[i] = min(bids[i], money_left[campaign], lots.max_bid)
            cost = _cost(lots, i, bids[i])
            won[i] = cost >= 0
            own[AUCTIONS] += 1
            own[VALUE_OFFERED] += lots.value[i]
            if won[i]:
                money_left[campaign] -= cost
                own[WINS] += 1
                own[VALUE_WON] += lots.value[i]
                own[SPEND] += cost
                own[CONVERSIONS] += lots.conversions[i]
                own[REVENUE] += lots.revenue[i]
            if lots.reported[i, int(cost >= 0)]:
                own[PRICES] += lots.price[i]
                reports += 1
        if reports:
            mean_price[campaign] = own[PRICES] / reports
    return sums, mean_price


@_compiled
def clear_days(
    lots: Lots,
    campaign: int,
    multipliers: Floats,
    max_bid: float,
    reserve_price: float,
    budget: float,
) -> Floats:
    """Plays a campaign's whole day once per multiplier, and sums each day's value and spend."""
    totals = np.zeros((len(multipliers), SUMS))
    first, end = lots.starts[campaign * lots.steps], lots.starts[(campaign + 1) * lots.steps]
    for trial, multiplier in enumerate(multipliers):
        money_left, value = budget, 0.0
        for i in range(first, end):
            if money_left < reserve_price:
                break
            cost = _cost(
                lots, i, min(multiplier * lots.value[i], max_bid, money_left, lots.max_bid)
            )
            if cost >= 0:
                money_left -= cost
                value += lots.value[i]
        totals[trial, VALUE_WON], totals[trial, SPEND] = value, budget - money_left
    return totals
