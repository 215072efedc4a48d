"""The paper's market: a two-stage second-price auction among rivals who pace their budgets."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime, time

import numpy as np
import polars as pl

from sorl_data.market import auction
from sorl_data.market.auction import Conditions, Floats, Rules, Singles
from sorl_data.market.config import MarketConfig
from sorl_data.market.step_auctions import StepAuctions
from sorl_data.market.world import DAY, TAPES, BidRule, World, lognormal

# Enough, by trial, for every preset's shares of spend to stop moving.
_SETTLING_ROUNDS, _SETTLING_IMPRESSIONS = 60, 4_096


class TwoStageWorld(World):
    def auctions(
        self, day: date, rows: Sequence[int], log: bool = False, budget: Floats | None = None
    ) -> "TwoStageAuctions":
        conditions = Conditions._make(part[list(rows)] for part in self.conditions(day))
        if budget is not None:
            conditions = conditions._replace(budget=budget)
        return TwoStageAuctions(self, day, rows, conditions, log)

    def conditions(self, day: date) -> Conditions:
        random = self._random(DAY, day.toordinal())
        volume, price_level, value_level, budget = self.levels(day, random)
        # A price shock is a change in demand, so the rivals' budgets move with it. They plan for
        # the usual volume, and meet any other by pacing.
        plan_left = np.cumsum((price_level * self._volume)[:, ::-1], axis=1)[:, ::-1]
        readers = auction.FIRST_RIVAL + self._rival_share.shape[1]
        return Conditions(
            impressions=np.minimum(volume.round(), auction.MAX_IMPRESSIONS).astype(np.int64),
            tape_starts=random.integers(auction.TAPE_STARTS, size=(*volume.shape, readers)),
            price_level=price_level,
            value_level=value_level,
            rival_plan_left=plan_left / plan_left[:, :1],
            rival_level=self._rival_level,
            rival_budget=self._rival_share * plan_left[:, :1],
            budget=budget,
            reserve_price=self.config.reserve_price * self._price,
            rough_bias=self._rough_bias,
            order_value=self.order_value,
        )

    def _usual_bidding(
        self, own_share: Floats, random: np.random.Generator
    ) -> tuple[Floats, Floats]:
        self.rules = _make_rules(self.config, self._random(TAPES))
        self._rival_share = _rival_shares(self.config, random) * (1 - own_share[:, None])
        self._rival_level, own_level, cpa = self._settle(own_share, random)
        return own_level * self._price / self._value, cpa * self._price / self._value

    def _settle(
        self, own_share: Floats, random: np.random.Generator
    ) -> tuple[Floats, Floats, Floats]:
        """The bid levels at which everyone spends their share, as after a long run of calm days.

        Returns the rivals' levels, ours and our CPA, where the usual price and value are 1.
        """
        campaigns, rivals = self._rival_share.shape
        ones, unlimited = np.ones((campaigns, 1)), np.full(campaigns, np.inf)
        shares = np.column_stack([self._rival_share, own_share])
        levels = np.where(shares > 0, 0.6, 0.0)
        rules = self.rules._replace(max_bid=np.inf, max_value=np.inf)
        # The more alike the advertisers' values, the more sharply shares answer to bids.
        gain = np.clip(0.25 * self.config.taste_noise, 0.01, 0.15)
        readers = (campaigns, 1, auction.FIRST_RIVAL + rivals)
        tried, outcomes = [], []
        for _ in range(_SETTLING_ROUNDS):
            calm = Conditions(
                impressions=np.full((campaigns, 1), _SETTLING_IMPRESSIONS),
                tape_starts=random.integers(auction.TAPE_STARTS, size=readers),
                price_level=ones,
                value_level=ones,
                rival_plan_left=ones,
                rival_level=levels[:, :-1].copy(),
                rival_budget=self._rival_share,
                budget=unlimited,
                reserve_price=np.full(campaigns, float(self.config.reserve_price)),
                rough_bias=self._rough_bias,
                order_value=np.ones(campaigns),
            )
            spend, sums = np.zeros((campaigns, rivals)), np.zeros((campaigns, auction.SUMS))
            own = levels[:, -1].copy()
            auction.run_step(rules, calm, 0, own, unlimited, spend, sums, np.empty((0, 0)))
            tried.append(levels)
            outcomes.append(sums)
            # One impression's worth each, so that nobody's spend is zero.
            spend = np.column_stack([spend, sums[:, auction.SPEND]]) + 1
            total = spend.sum(axis=1, keepdims=True)
            levels = levels * (shares * total / spend) ** gain * (_SETTLING_IMPRESSIONS / total)
        settled = np.mean(tried[_SETTLING_ROUNDS // 2 :], axis=0)
        sums = np.sum(outcomes[_SETTLING_ROUNDS // 2 :], axis=0) + 1
        cpa = sums[:, auction.SPEND] / sums[:, auction.VALUE_WON]
        return settled[:, :-1].copy(), settled[:, -1].copy(), cpa


class TwoStageAuctions:
    """See `Auctions`. Both stages rank on multiplier × value, so no bid rule is asked."""

    def __init__(
        self,
        world: TwoStageWorld,
        day: date,
        rows: Sequence[int],
        conditions: Conditions,
        log: bool,
    ) -> None:
        self._config, self._rules, self._conditions = world.config, world.rules, conditions
        self._day, self._campaign_ids = day, [world.campaign_ids[row] for row in rows]
        self.budget, self.reserve_price = conditions.budget, conditions.reserve_price
        self.rival_spend = np.zeros_like(conditions.rival_budget)
        capacity = conditions.impressions.sum() if log else 0
        self._log = np.empty((capacity, len(auction.LOG_COLUMNS)))
        self._reached = self._reached_earlier = 0

    def run_step(
        self, step: int, multipliers: Floats, money_left: Floats, rules: Mapping[int, BidRule]
    ) -> tuple[Floats, Floats]:
        sums = np.empty((len(multipliers), auction.SUMS))
        self._reached_earlier = self._reached
        self._reached += auction.run_step(
            self._rules,
            self._conditions,
            step,
            multipliers,
            money_left,
            self.rival_spend,
            sums,
            self._log[self._reached :],
        )
        priced = sums[:, auction.AUCTIONS] * self._config.log_losing_prices
        return sums, sums[:, auction.PRICES] / np.where(priced > 0, priced, np.nan)

    def last_step(self) -> StepAuctions:
        """It needs the log."""
        logged = self._log[self._reached_earlier : self._reached]
        log = dict(zip(auction.LOG_COLUMNS, logged.T, strict=True))
        price, count = log["market_price"], len(logged)
        won = log["bid"] >= price
        return StepAuctions(
            row=log["campaign"].astype(np.int64),
            value=log["value"],
            price=price,
            floor=np.zeros(count),
            first_price=np.zeros(count, np.bool_),
            exchange=np.full(count, ""),
            lost_downstream=np.zeros(count, np.bool_),
            reported=np.tile([self._config.log_losing_prices, True], (count, 1)),
            won=won,
            cost=price * won,
        )

    def hold(self, row: int, multipliers: Floats) -> Floats:
        return auction.hold_multipliers(self._rules, self._conditions, row, multipliers)

    def logs(self, policy_ids: Sequence[str]) -> tuple[pl.DataFrame, None]:
        config, campaign_ids = self._config, self._campaign_ids
        raw = pl.DataFrame(
            dict(zip(auction.LOG_COLUMNS, self._log[: self._reached].T, strict=True))
        )
        campaign = raw["campaign"].cast(pl.UInt32)
        decision = raw["position"].cast(pl.UInt32) * len(campaign_ids) + campaign
        milliseconds = (pl.col("position") * (86_400_000 / config.steps_per_day)).cast(pl.Int64)
        price = pl.col("market_price")
        won = pl.col("bid") >= price
        impressions = raw.select(
            (datetime.combine(self._day, time()) + pl.duration(milliseconds=milliseconds)).alias(
                "ts"
            ),
            pl.Series("campaign_id", campaign_ids).gather(campaign),
            pl.col("impression").cast(pl.Int64).cast(pl.String).alias("impression_id"),
            "value",
            "bid",
            price if config.log_losing_prices else pl.when(won).then(price),
            won.alias("won"),
            (price * won).alias("cost"),
            pl.col("conversions").cast(pl.Int64),
            "revenue",
            pl.Series("policy_id", policy_ids, pl.String).gather(decision),
            *(["prerank_value", "prerank_price"] if config.log_prerank else []),
        )
        return impressions, None


def _make_rules(config: MarketConfig, random: np.random.Generator) -> Rules:
    def tape(noise: float) -> Singles:
        return lognormal(random.standard_normal(auction.TAPE_LENGTH), noise).astype(np.float32)

    taste = tape(config.taste_noise)
    return Rules(
        quality=tape(config.quality_noise),
        taste=taste,
        rough_taste=taste * tape(config.rough_noise),
        luck=random.permutation(
            (np.arange(auction.TAPE_LENGTH, dtype=np.float32) + 0.5) / auction.TAPE_LENGTH
        ).astype(np.float32),
        shortlist=config.shortlist,
        rival_reaction=float(config.rival_reaction),
        max_bid=float(config.max_bid),
        max_value=float(config.max_value),
    )


def _rival_shares(config: MarketConfig, random: np.random.Generator) -> Floats:
    """Each rival's share of its audience's rival money, dealing the rivals out in turn."""
    rivals = config.advertisers - config.campaigns
    seats = np.zeros(-(-rivals // config.campaigns) * config.campaigns)
    seats[:rivals] = lognormal(random.standard_normal(rivals), config.rival_budget_noise)
    shares = np.ascontiguousarray(seats.reshape(-1, config.campaigns).T)
    return np.asarray(shares / shares.sum(axis=1, keepdims=True))
