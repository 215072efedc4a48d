"""The joint replay: all campaigns bid at once on the auctions that they share."""

import numpy as np
import polars as pl

from sorl_data.bidding.history import MEAN_PRICE, SPEND, VALUE_WON, WINS
from sorl_data.bidding.shading import Shading
from sorl_data.datasets.episodes import load_episodes
from sorl_data.estimate.prices.model import PriceModel
from sorl_data.replay import clearing
from sorl_data.replay.corrected import CorrectedReplay
from sorl_data.replay.exact import CONVERSIONS, COVERED_VALUE, step_stats
from sorl_data.replay.shared_day import SharedDay
from sorl_data.support.arrays import TINY, Flags, Floats, Ints


class JointReplay:
    """The rows of a step are one or more copies of all its episodes. Each copy is a market apart.

    Campaigns that are not among the episodes bid as they were logged to.
    """

    def __init__(
        self, table: pl.DataFrame, steps: int, prices: PriceModel | None, shading: Shading | None
    ) -> None:
        parts = table.with_row_index("episode").partition_by("day")
        self.episodes = load_episodes(table, steps)
        self.days = [SharedDay.load(part, steps, prices, shading) for part in parts]
        self._places = [
            (part["episode"].to_numpy(), day.seats_of(part))
            for part, day in zip(parts, self.days, strict=True)
        ]
        self.as_logged: Flags | bool = False
        """The rows that make their logged bids, whatever multiplier they are given."""
        self._bid = np.empty((0, steps))
        """By row and step so far, for campaigns in other zones, which meet them later."""

    def step(self, rows: Ints, step: int, multiplier: Floats, money_left: Floats) -> Floats:
        count = len(self.episodes)
        asked = np.where(self.as_logged, np.nan, multiplier)
        if len(self._bid) != len(rows):
            self._bid = np.tile(asked[:, None], self.episodes.steps)
        self._bid[:, step] = asked * (money_left > 0)
        won, logged_bars = np.empty((len(rows), clearing.BARS + 1)), np.empty(count)
        for day, (episodes, seats) in zip(self.days, self._places, strict=True):
            multipliers, money = day.as_logged(), np.full(len(day.members), np.inf)
            earlier = np.full((len(day.members), day.steps), np.nan)
            logged_bars[episodes] = day.logged_bars[seats, step]
            for at in np.arange(0, len(rows), count)[:, None] + episodes:
                multipliers[seats], money[seats] = asked[at], money_left[at]
                earlier[seats] = self._bid[at]
                won[at] = day.play(multipliers, step, money, earlier=earlier)[seats]
        stats = step_stats(self.episodes.logged[rows, step], multiplier, won)
        stats[:, MEAN_PRICE] *= (won[:, clearing.BARS] + TINY) / (logged_bars[rows] + TINY)
        return stats


class CorrectedJointReplay:
    """The joint replay with the corrections of `alone`, which replays the same episodes singly.

    A campaign whose log ends early replays its stand-in steps there, where it moves no price.
    """

    def __init__(self, joint: JointReplay, alone: CorrectedReplay) -> None:
        self.joint, self._alone = joint, alone
        self.episodes, self.logged = joint.episodes, alone.logged

    def step(self, rows: Ints, step: int, multiplier: Floats, money_left: Floats) -> Floats:
        stats = self._alone.step(rows, step, multiplier, money_left)
        uncovered = stats[:, VALUE_WON] - stats[:, COVERED_VALUE]
        is_logged, corrects = (
            self._alone.source_step[rows, step] == step,
            ~np.asarray(self.joint.as_logged),
        )
        spend, value = np.array(self._alone.scales(rows, step, multiplier)) ** corrects
        joint = self.joint.step(rows, step, multiplier * is_logged, money_left / spend)
        joint[:, SPEND] *= spend
        joint[:, [WINS, VALUE_WON, CONVERSIONS]] *= value[:, None]
        joint[:, COVERED_VALUE] = np.maximum(joint[:, VALUE_WON] - uncovered * corrects, 0.0)
        outcome = [WINS, VALUE_WON, SPEND, MEAN_PRICE, CONVERSIONS, COVERED_VALUE]
        stats[:, outcome] = np.where(
            (is_logged | ~corrects)[:, None], joint[:, outcome], stats[:, outcome]
        )
        return stats
