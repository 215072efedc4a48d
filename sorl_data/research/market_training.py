"""The live market behind the replay's interface, so that any learner can be trained in it."""

from dataclasses import dataclass, field, replace

import numpy as np

from sorl_data.learn.experience import Days
from sorl_data.market import Market, auction
from sorl_data.replay import landscapes
from sorl_data.replay.curves import SHIFTS, CurveReplay
from sorl_data.replay.exact import step_stats
from sorl_data.simulation.live import LiveEpisodes
from sorl_data.support.arrays import Floats, Ints

_OUTCOMES = {
    landscapes.WINS: auction.WINS,
    landscapes.SPEND: auction.SPEND,
    landscapes.VALUE: auction.VALUE_WON,
    landscapes.CONVERSIONS: auction.CONVERSIONS,
}
_COLUMNS = [_OUTCOMES[column] for column in sorted(_OUTCOMES)]


class _Play:
    """A learner tries several bids in a step. The rivals go on from the last, which it takes."""

    def __init__(self, episodes: LiveEpisodes) -> None:
        self._all = episodes

    def step(self, rows: Ints, step: int, multiplier: Floats, money_left: Floats) -> Floats:
        if step == 0:
            self._live = self._all.take(rows)
            self._rivals = {0: np.zeros_like(self._live.conditions.rival_budget)}
        rivals = self._rivals[step + 1] = self._rivals[step].copy()
        sums = self._live.step(step, multiplier, money_left, rivals)
        return step_stats(self._live.stats(multiplier, sums), multiplier, sums[:, _COLUMNS])


@dataclass(frozen=True)
class _LiveReplay(CurveReplay):
    play: _Play = field(kw_only=True)

    def step(self, rows: Ints, step: int, multiplier: Floats, money_left: Floats) -> Floats:
        return self.play.step(rows, step, multiplier, money_left)


def in_the_market(days: Days, market: Market) -> Days:
    """The same campaign-days, with every step played live and hindsight measured live too."""
    replay = days.replay
    live = LiveEpisodes.of(market, replay.episodes.table.select("day", "campaign_id").iter_rows())
    endless, curves = np.full(len(replay.episodes), np.inf), np.empty_like(replay.curves)
    for knot, shift in enumerate(SHIFTS):
        multiplier, rivals = np.exp(replay.log_centre + shift), 0 * live.conditions.rival_budget
        for step in range(replay.episodes.steps):
            curves[:, step, knot] = live.step(step, multiplier, endless, rivals)[:, _COLUMNS[:3]]
    # Rivals who react can make a step at a higher bid win less, and hindsight needs a rising curve.
    rising = np.maximum.accumulate(curves, axis=2)
    parts = replay.episodes, replay.logged, replay.log_centre, rising, replay.volume_response
    return replace(days, replay=_LiveReplay(*parts, play=_Play(live)))
