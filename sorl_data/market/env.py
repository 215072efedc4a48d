"""One campaign's day in the live market, as a Gymnasium environment."""

from datetime import date, timedelta
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from sorl_data.market.live import LiveDay
from sorl_data.market.market import Market

Vector = NDArray[np.float32]

_FIRST_DAY, _DAYS = date(2030, 1, 1), 100_000


class MarketEnv(gymnasium.Env[Vector, Vector]):
    """An episode is one campaign's day. It ends at midnight, or when the budget is gone.

    The observation is the paper's state in shares: money left, steps left, money spent. An action
    in [-1, 1] bids the campaign's usual multiplier times `reach` to that power. The reward is the
    step's gain in score over the value of a usual day, so a return is near 1 for any campaign.

    `reset` draws a day and a campaign, unless `options` gives `day` or `campaign_id`. The `info`
    holds the arguments of a serving policy's `decide`, for agents that want a richer state.
    """

    def __init__(self, market: Market | None = None, reach: float = 4.0) -> None:
        self.market, self.reach = market or Market(), reach
        self.observation_space = gymnasium.spaces.Box(0.0, 1.0, (3,), np.float32)
        self.action_space = gymnasium.spaces.Box(-1.0, 1.0, (1,), np.float32)
        self._live: LiveDay | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Vector, dict[str, Any]]:
        super().reset(seed=seed)
        day = _FIRST_DAY + timedelta(int(self.np_random.integers(_DAYS)))
        campaign_id = str(self.np_random.choice(self.market.campaign_ids))
        if options:
            day, campaign_id = options.get("day", day), options.get("campaign_id", campaign_id)
        self._live = self.market.start_day(day, [campaign_id])
        self._usual_multiplier = self.market.usual_multipliers[campaign_id]
        self._usual_value = self.market.usual_values[campaign_id]
        return self._observe(self._live)

    def step(self, action: Vector) -> tuple[Vector, float, bool, bool, dict[str, Any]]:
        live = self._live
        if live is None:
            raise gymnasium.error.ResetNeeded("Call reset() before step().")
        before = live.score[0]
        power = np.clip(np.asarray(action, np.float64), -1, 1)
        live.step(self._usual_multiplier * self.reach**power)
        reward = float(live.score[0] - before) / self._usual_value
        observation, info = self._observe(live)
        return observation, reward, live.done or not live.can_bid[0], False, info

    def _observe(self, live: LiveDay) -> tuple[Vector, dict[str, Any]]:
        money_left = live.money_left[0] / live.budget[0]
        steps_left = 1 - live.steps_done / self.market.config.steps_per_day
        info = {
            "campaign_id": live.campaign_ids[0],
            "day": live.day,
            "history": live.histories[0].copy(),
            **live.terms(0),
        }
        return np.array([money_left, steps_left, 1 - money_left], np.float32), info
