"""A day of the market, played one step at a time."""

import math
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sorl_data.bidding.terms import OPTIONAL
from sorl_data.errors import SorlError
from sorl_data.market import auction
from sorl_data.market.auction import Floats
from sorl_data.market.result import DayResult, Truth, decisions_frame, score
from sorl_data.market.step_auctions import ListsAuctions, StepAuctions
from sorl_data.market.world import BidRule, World
from sorl_data.serving import StepStats


class LiveDay:
    """Made by `Market.start_day`. Arrays and lists are in the order of `campaign_ids`."""

    def __init__(
        self, world: World, day: date, rows: Sequence[int], log: bool, budget: Floats | None = None
    ) -> None:
        self._steps = world.config.steps_per_day
        self._auctions = world.auctions(day, rows, log, budget)
        by_campaign = (world.value_bias, world.max_cpa, world.roas_target, world.max_bid)
        self._truth = Truth._make(column[list(rows)] for column in by_campaign)
        self.day = day
        self.campaign_ids = tuple(world.campaign_ids[row] for row in rows)
        self.budget: Floats = self._auctions.budget
        self.cpa_target: Floats = world.cpa_target[list(rows)]
        self.roas_target, self.max_bid = self._truth.roas_target, self._truth.max_bid
        self.max_cpa = self._truth.max_cpa
        self.money_left: Floats = self.budget.copy()
        self.histories: list[list[StepStats]] = [[] for _ in rows]
        self.steps_done = 0

        self._totals = np.zeros((len(rows), auction.SUMS))
        self._keeps_log = log
        self._policy_ids: list[str] = []

    @property
    def done(self) -> bool:
        return self.steps_done == self._steps

    @property
    def can_bid(self) -> NDArray[np.bool_]:
        """False once a campaign's budget is gone: what is left is under the reserve price."""
        return self.money_left >= self._auctions.reserve_price

    @property
    def score(self) -> Floats:
        """The day's score if it ended now."""
        return self.score_of(self._totals[:, auction.VALUE_WON], self._totals[:, auction.SPEND])

    def score_of(self, value: Floats, spend: Floats) -> Floats:
        return score(value / self._truth.value_bias, spend, self.max_cpa)

    def last_auctions(self) -> StepAuctions:
        """Those of the latest step. Behind a first stage, the day must keep a log."""
        if not isinstance(self._auctions, ListsAuctions):
            raise SorlError("This market cannot be played with late notices or other trouble.")
        return self._auctions.last_step()

    def terms(self, row: int) -> dict[str, Any]:
        """A campaign's budget, targets and cap, as arguments of a bidder's `decide`."""
        optional = {name: getattr(self, name)[row] for name in OPTIONAL if hasattr(self, name)}
        given = {name: float(term) for name, term in optional.items() if not math.isnan(term)}
        return {"budget": float(self.budget[row]), "cpa_target": None} | given

    def step(
        self,
        multipliers: ArrayLike,
        policy_ids: str | Sequence[str] = "untagged",
        bids: Mapping[str, BidRule] | None = None,
    ) -> list[StepStats]:
        """Bids a multiplier per campaign through the next step, and returns what each saw.

        On an open exchange, a campaign that is named in `bids` bids what its function gives:
        `partial(policy.bids, decision)`, for one. Others bid multiplier × value within `max_bid`.
        """
        if self.done:
            raise SorlError(f"{self.day} is over. Start another day.")
        chosen, count = np.array(multipliers, dtype=np.float64, ndmin=1), len(self.campaign_ids)
        tags = [policy_ids] * count if isinstance(policy_ids, str) else policy_ids
        if chosen.shape != (count,) or len(tags) != count:
            raise SorlError(f"A step takes a multiplier and a tag for each of {count} campaigns.")
        if not (valid := np.isfinite(chosen) & (chosen >= 0)).all():
            row = int(valid.argmin())
            raise SorlError(
                f"Campaign {self.campaign_ids[row]} was given the multiplier {chosen[row]} at step "
                f"{self.steps_done} of {self.day}. It must be finite and not negative."
            )

        rules = {
            row: bids[name] for row, name in enumerate(self.campaign_ids) if bids and name in bids
        }
        sums, prices = self._auctions.run_step(self.steps_done, chosen, self.money_left, rules)
        self._totals += sums
        self._policy_ids += tags
        self.steps_done += 1

        for history, multiplier, seen, mean_price in zip(
            self.histories, chosen.tolist(), sums.tolist(), prices.tolist(), strict=True
        ):
            auctions, offered, wins, won, spend = seen[: auction.PRICES]
            price = None if math.isnan(mean_price) else mean_price
            history.append(
                StepStats(multiplier, int(auctions), offered, int(wins), won, spend, price)
            )
        return [history[-1] for history in self.histories]

    def result(self, decisions: Sequence[dict[str, Any]] = ()) -> DayResult:
        """The day so far. `decisions` are the bidders' records, for the table of that name."""
        logs = self._auctions.logs(self._policy_ids) if self._keeps_log else (None, None)
        impressions, conversion_events = logs
        totals = self._totals.T.copy()
        return DayResult(
            day=self.day,
            campaign_ids=self.campaign_ids,
            budget=self.budget,
            cpa_target=self.cpa_target,
            wins=totals[auction.WINS],
            spend=totals[auction.SPEND],
            value=totals[auction.VALUE_WON],
            conversions=totals[auction.CONVERSIONS],
            revenue=totals[auction.REVENUE],
            _impressions=impressions,
            _decisions=decisions_frame(decisions) if self._keeps_log else None,
            _conversion_events=conversion_events,
            _truth=self._truth,
        )
