"""Each campaign's own view of the shared auctions, with its rivals held at given multipliers.

An auction of several slots becomes one row for each: winning the last slot, and then each move up,
with the value and the cost that the move adds. So all that replays one campaign works unchanged.
"""

from dataclasses import replace

import numpy as np
import polars as pl

from sorl_data.bidding.history import MEAN_PRICE, MULTIPLIER, SPEND, VALUE_WON, WINS
from sorl_data.bidding.shading import Shading
from sorl_data.datasets.auctions import Auctions, multipliers_to_win, rule_out_forbidden
from sorl_data.datasets.episodes import load_episodes
from sorl_data.estimate.prices.model import PriceModel
from sorl_data.replay import clearing
from sorl_data.replay.exact import ExactReplay
from sorl_data.replay.shared_day import SharedDay
from sorl_data.support.arrays import TINY, Floats, Ints


def load_alone(
    table: pl.DataFrame,
    steps: int,
    prices: PriceModel | None = None,
    shading: Shading | None = None,
    settled: pl.DataFrame | None = None,
    days: list[SharedDay] | None = None,
) -> ExactReplay:
    """`ExactReplay.load` for any batch. In shared auctions, the rivals bid as `settled` says.

    That has rows of `equilibria`. Without one, a campaign bids as logged. `days` are the batch's.
    """
    if not table["shared"].any():
        return ExactReplay.load(table, steps, prices, shading)
    views, counts, dearness = [], [], []
    for number, episodes in enumerate(table.partition_by("day")):
        day = days[number] if days else SharedDay.load(episodes, steps, prices, shading)
        seats, ladders = (
            day.seats_of(episodes),
            np.empty((len(day.lots.value), len(day.usually_shown))),
        )
        bars = day.bars_by_step(multipliers_in(day, settled), ladders)
        dearness.append(((bars + TINY) / (day.logged_bars + TINY))[seats])
        views.append(_view(day, seats, ladders))
        counts.append(day.members["auctions"].to_numpy()[seats] * ladders.shape[1])
    auctions = (
        views[0] if len(views) == 1 else Auctions(*map(np.concatenate, zip(*views, strict=True)))
    )
    rows = table.with_columns(auctions=np.concatenate(counts))
    rule_out_forbidden(rows, auctions)
    replay = ExactReplay.of(load_episodes(rows, steps), auctions, shading)
    if settled is not None:
        _restate_logs(replay, np.concatenate(dearness))
    return replay


def multipliers_in(day: SharedDay, settled: pl.DataFrame | None) -> Floats:
    multipliers = day.as_logged()
    if settled is not None:
        own = settled.filter(day=day.members["day"][0])
        multipliers[day.seats_of(own)] = own["multiplier"].to_numpy()
    return multipliers


def _view(day: SharedDay, seats: Ints, ladders: Floats) -> Auctions:
    lots, slots, sizes = day.lots, ladders.shape[1], day.members["auctions"].to_numpy()
    by_member = np.split(lots.member.argsort(kind="stable"), sizes.cumsum())
    entry = np.concatenate([by_member[seat] for seat in seats])
    lot = np.repeat(np.arange(len(lots.slots)), np.diff(lots.starts))[entry]
    step = np.repeat(np.arange(len(day.step_starts) - 1), np.diff(day.step_starts))[lot]
    step = (step - day.behind[lots.member[entry]]).clip(0, day.steps - 1)
    floor, is_sold = lots.floor[entry, None], np.arange(slots) < lots.slots[lot, None]
    price = np.maximum(ladders[entry], floor)
    paid = price if lots.rivals_set_price else np.maximum(lots.outside[lot], floor)
    shown, weights = day.usually_shown * is_sold, day.weights[:, :4, None][lots.member[entry]]

    def added(by_slot: Floats) -> Floats:
        return np.asarray(-np.diff(by_slot, append=0.0).ravel())

    is_last = np.arange(slots) == lots.slots[lot, None] - 1
    cost = (
        np.where(np.isfinite(price), paid, 0.0)
        * shown
        * lots.charged[entry, None]
        * weights[:, clearing.SPEND]
    )
    value, price = lots.value[entry].repeat(slots), price.ravel()
    return Auctions(
        step=step.repeat(slots),
        arrival=entry.repeat(slots),
        value=value,
        shown=added(shown * lots.shown[entry, None] * weights[:, clearing.VALUE]),
        first_price=lots.first_price[entry].repeat(slots),
        floor=floor.repeat(slots),
        segment=day.segment[entry].repeat(slots),
        price=price,
        cost=np.maximum(added(cost), 0.0),
        multiplier_to_win=multipliers_to_win(price, value),
        conversions=(
            is_last * lots.conversions[entry, None] * weights[:, clearing.CONVERSIONS]
        ).ravel(),
    )


def _restate_logs(replay: ExactReplay, dearness: Floats) -> None:
    """The logged steps, as their multipliers would have fared among the settled rivals."""
    episodes = replay.episodes
    logged, (rows, steps) = episodes.logged.copy(), np.indices(dearness.shape).reshape(2, -1)
    won = replay.outcomes(rows, steps, np.nan_to_num(logged[..., MULTIPLIER]).ravel())
    logged[..., [WINS, SPEND, VALUE_WON]] = won[:, :3].reshape(*dearness.shape, 3)
    logged[..., MEAN_PRICE] *= dearness
    replay.episodes = replace(episodes, logged=logged)
