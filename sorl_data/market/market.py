"""The simulated live market."""

from collections.abc import Mapping, Sequence
from datetime import date
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from sorl_data.errors import SorlError
from sorl_data.market.auction import SPEND, VALUE_WON, Floats
from sorl_data.market.bidders import Bidder, EvenPacer
from sorl_data.market.config import PRESETS, MarketConfig
from sorl_data.market.exchange import ExchangeWorld
from sorl_data.market.hindsight import BestSingleMultiplier, best_single_multiplier
from sorl_data.market.live import LiveDay
from sorl_data.market.platform import PlatformWorld
from sorl_data.market.recorded import RecordedWorld
from sorl_data.market.result import DayResult
from sorl_data.market.two_stage import TwoStageWorld
from sorl_data.market.world import World


class Market:
    """A live market: a two-stage auction among rivals who pace, an open exchange, or a platform.

    On a platform our campaigns share their auctions. Elsewhere each has its own audience and
    rivals, and none changes the day of another. A day's random numbers depend on the seed and the
    date alone.

    Args:
        config: A preset's name, or a `MarketConfig`.
        seed: Which market of that kind.

    Raises:
        SorlError: There is no such preset, or the seed is negative.
    """

    def __init__(self, config: str | MarketConfig = "default", seed: int = 0) -> None:
        config = _checked(config, seed)
        if config.slots:
            self._open(PlatformWorld(config, seed), seed)
        else:
            self._open((ExchangeWorld if config.exchanges else TwoStageWorld)(config, seed), seed)

    @classmethod
    def from_auctions(
        cls,
        auctions: Mapping[str, tuple[ArrayLike, ArrayLike]],
        first_day: date,
        days: int,
        config: str | MarketConfig = "exchange",
        seed: int = 0,
    ) -> Self:
        """An open exchange that plays real auctions, cut in their order into equal days.

        Args:
            auctions: By campaign, its auctions' values and least winning bids.
            first_day: The date of the first of the days.
            days: How many days to cut them into. Only those can be played.
            config: Gives the auction types, reports, downstream losses and times of day. A usual
                budget is `budget_share` of a day's summed prices.
            seed: Fixes all that is drawn.

        Raises:
            SorlError: The arrays do not pair up or hold a negative or missing number, or the
                config is not an exchange's.
        """
        market = cls.__new__(cls)
        market._open(RecordedWorld(auctions, first_day, days, _checked(config, seed), seed), seed)
        return market

    def _open(self, world: World, seed: int) -> None:
        self._world, self.config, self.seed = world, world.config, seed
        self.campaign_ids = world.campaign_ids
        self._best: dict[date, BestSingleMultiplier] = {}

    @property
    def usual_budgets(self) -> dict[str, float]:
        """By campaign, the budget around which each day's is drawn."""
        return dict(zip(self.campaign_ids, self._world.usual_budget.tolist(), strict=True))

    @property
    def usual_multipliers(self) -> dict[str, float]:
        """By campaign, the level that spends the usual budget on a day without waves or shocks."""
        return dict(zip(self.campaign_ids, self._world.usual_multiplier.tolist(), strict=True))

    @property
    def usual_values(self) -> dict[str, float]:
        """By campaign, the value won on such a day: a scale for adding up unlike campaigns."""
        values = self._world.usual_budget / self._world.usual_cpa
        return dict(zip(self.campaign_ids, values.tolist(), strict=True))

    def even_pacer(self) -> EvenPacer:
        """A pacer that starts each day from the level that a long history would have given it."""
        return EvenPacer(self.usual_multipliers, steps_per_day=self.config.steps_per_day)

    def start_day(
        self,
        day: date,
        campaign_ids: Sequence[str] | None = None,
        log: bool = False,
        budgets: Mapping[str, float] | None = None,
    ) -> LiveDay:
        """A day to play step by step, for all campaigns or those given, in the market's order.

        `budgets` has a budget for each of those campaigns, in place of the market's own. On a
        platform, the campaigns that are left out hold their multipliers of `equilibrium`.
        """
        chosen = self.campaign_ids if campaign_ids is None else campaign_ids
        rows = {campaign_id: row for row, campaign_id in enumerate(self.campaign_ids)}
        if not chosen or not rows.keys() >= set(chosen) or len(set(chosen)) < len(chosen):
            raise SorlError(
                f"Expected one or more different campaigns from {self.campaign_ids[0]} to "
                f"{self.campaign_ids[-1]}, not {chosen!r}."
            )
        ordered = sorted(chosen, key=rows.__getitem__)
        budget = _budgets_of(ordered, budgets)
        return LiveDay(self._world, day, [rows[name] for name in ordered], log, budget)

    def run_day(
        self,
        day: date,
        bidder: Bidder | Mapping[str, Bidder],
        explore: bool = False,
        log: bool = True,
        budgets: Mapping[str, float] | None = None,
    ) -> DayResult:
        """Plays a day with one bidder for all campaigns, or one for each campaign that is named.

        A bidder is not asked again once its campaign's budget is gone. `explore` is passed on to
        it, `log=False` skips the logs, and `budgets` is as in `start_day`.
        """
        bidders = (
            bidder if isinstance(bidder, Mapping) else dict.fromkeys(self.campaign_ids, bidder)
        )
        live = self.start_day(day, list(bidders), log, budgets)
        terms = [live.terms(row) for row in range(len(bidders))]
        records = []
        while not live.done:
            multipliers, tags, rules = [0.0] * len(bidders), [""] * len(bidders), {}
            for row in live.can_bid.nonzero()[0].tolist():
                campaign_id = live.campaign_ids[row]
                decision = bidders[campaign_id].decide(
                    campaign_id=campaign_id,
                    day=day,
                    history=live.histories[row].copy(),
                    explore=explore,
                    **terms[row],
                )
                multipliers[row], tags[row] = decision.multiplier, decision.policy_id
                if bids := getattr(bidders[campaign_id], "bids", None):
                    rules[campaign_id] = partial(bids, decision)
                if log:
                    records.append(decision.to_record())
            live.step(multipliers, tags, rules)
        return live.result(records)

    def best_single_multiplier(
        self, day: date, budgets: Mapping[str, float] | None = None
    ) -> BestSingleMultiplier:
        """Each campaign's best constant multiplier in hindsight, and what it would have won.

        Every candidate plays the whole live day, with any first stage and reacting rivals, and
        bids multiplier × value within the campaign's cap, unshaded. `budgets` has one for every
        campaign. Without it days are remembered, so asking again costs nothing.

        On a platform a campaign's best depends on the others' bids, so this is `equilibrium`.
        """
        return self.equilibrium(day, budgets)

    def equilibrium(
        self, day: date, budgets: Mapping[str, float] | None = None
    ) -> BestSingleMultiplier:
        """The constant multipliers with which all campaigns spend their budgets at once.

        A campaign whose target binds first meets that instead. The values and spends are those of
        the live day on which all hold them, unshaded. Where no auctions are shared, each campaign
        simply has its `best_single_multiplier`.
        """
        if budgets is not None:
            return self._hindsight(day, _budgets_of(self.campaign_ids, budgets))
        if day not in self._best:
            self._best[day] = self._hindsight(day, None)
        return self._best[day]

    def _hindsight(self, day: date, budget: Floats | None) -> BestSingleMultiplier:
        if isinstance(self._world, PlatformWorld):
            return self._world.equilibrium(day, budget)
        return best_single_multiplier(self._world, day, budget)

    def hold(
        self, day: date, multipliers: Floats, budgets: Mapping[str, float]
    ) -> tuple[Floats, Floats]:
        """The spend and value of holding each multiplier all day. Each has a row per campaign."""
        rows = range(len(self.campaign_ids))
        auctions = self._world.auctions(day, rows, budget=_budgets_of(self.campaign_ids, budgets))
        totals = np.array([auctions.hold(row, multipliers[row]) for row in rows])
        return totals[..., SPEND], totals[..., VALUE_WON]


def _checked(config: str | MarketConfig, seed: int) -> MarketConfig:
    if isinstance(config, str) and config not in PRESETS:
        raise SorlError(f"No market is called {config!r}. Choose: {', '.join(PRESETS)}.")
    if seed < 0:
        raise SorlError(f"The market's seed must not be negative, and is {seed}.")
    return PRESETS[config] if isinstance(config, str) else config


def _budgets_of(campaign_ids: Sequence[str], budgets: Mapping[str, float] | None) -> Floats | None:
    if budgets is None:
        return None
    for name in campaign_ids:
        if not 0 <= budgets.get(name, np.nan) < np.inf:
            raise SorlError(f"Campaign {name} needs a finite budget that is not negative.")
    return np.array([budgets[name] for name in campaign_ids], np.float64)
