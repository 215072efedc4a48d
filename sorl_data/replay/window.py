"""A run of built days, ready to be replayed with what they show about the market."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from datetime import date, timedelta
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import numpy as np
import polars as pl

from sorl_data.bidding.profiles import Profiles
from sorl_data.bidding.shading import Shading
from sorl_data.datasets.auctions import UNCERTAIN, WINS_ONLY
from sorl_data.datasets.catalog import batch_tables, over_batches
from sorl_data.datasets.thin_campaigns import lots_of
from sorl_data.estimate.conversions.rates import learn_rates
from sorl_data.estimate.pooled_days import PooledSummaries, thin_rows
from sorl_data.estimate.prices.model import PriceModel
from sorl_data.estimate.prices.sample import prices_if_needed, refitted_prices
from sorl_data.estimate.response import Response
from sorl_data.estimate.summaries import LOG_TARGET, SummaryStore, price_knowledge
from sorl_data.estimate.targets import conversion_counts, with_rates
from sorl_data.estimate.usual_days import DaySummaries
from sorl_data.replay.corrected import CorrectedReplay, with_closing_steps
from sorl_data.replay.curves import CurveReplay
from sorl_data.replay.day_summaries import summary_rows
from sorl_data.replay.equilibrium import equilibria, with_equilibria
from sorl_data.replay.explored_steps import measure_response
from sorl_data.replay.hindsight import outdated_optimum, with_optima
from sorl_data.replay.joint import CorrectedJointReplay, JointReplay
from sorl_data.replay.repricing import load_alone
from sorl_data.replay.shared_day import SharedDay
from sorl_data.support.allocators import release_unused_memory
from sorl_data.support.progress import track

Result = TypeVar("Result")
_RowsOf = Callable[[CurveReplay], pl.DataFrame]

_WHOLE = ~pl.col("partly_logged")
USABLE = (pl.col("attainable_value") > 0) & (pl.col("optimal_multiplier") > 0) & _WHOLE
"""An episode says nothing about a policy if money could buy nothing, or its logs are not all in."""


# Chosen by hand: responses whose elasticities differ by less than this share their profiles.
_SAME_RESPONSE = 0.1


class Window:
    """Knows the episodes of `catalog`, and nothing later."""

    def __init__(
        self,
        catalog: pl.DataFrame,
        steps: int,
        response: Response | None = None,
        prices: PriceModel | None = None,
        shading: Shading | None = None,
        store: SummaryStore = SummaryStore(),  # noqa: B008
        unreplayed: pl.DataFrame | None = None,
    ) -> None:
        """Without a `response`, or `prices` that the logs need, those are fitted to `catalog`.

        `unreplayed` has the `thin_rows` of campaigns that only need a profile.
        """
        self.steps, self.shading, self._store = steps, shading, store
        self.prices = prices or prices_if_needed(catalog, steps)
        self._unreplayed = thin_rows(catalog.clear()) if unreplayed is None else unreplayed
        self._as_built = thin_rows(
            catalog.filter(USABLE) if len(self._unreplayed) else catalog.clear()
        )
        if "conversion_ratio" not in catalog:
            counts = conversion_counts(self._with_unreplayed(catalog))
            rates = learn_rates(counts, through=max(catalog["day"]))
            catalog, self._unreplayed = (with_rates(e, rates) for e in (catalog, self._unreplayed))
        outdated = outdated_optimum(self.prices) & ~pl.col("shared")
        catalog = with_optima(catalog, steps, self.prices, outdated, store)
        self._markets = catalog.filter("shared", _WHOLE)
        self._settled: dict[bool, pl.DataFrame] = {}
        if (settled := self.settled(None)) is not None:
            catalog = with_equilibria(catalog, settled)
        if self.prices:
            # The model stands in for the prices of losses, but not for losses that were not logged.
            catalog = catalog.with_columns(
                censored=pl.when(UNCERTAIN).then(WINS_ONLY).otherwise("censored")
            )
        self.catalog = with_closing_steps(catalog.filter(USABLE), steps)
        self.response = response or measure_response(self.catalog, steps, self.prices, store)
        self._summaries: dict[Response, DaySummaries] = {}
        self._notice_delay: Sequence[float] = ()

    @classmethod
    def of(
        cls,
        catalog: pl.DataFrame,
        steps: int,
        correct: bool = True,
        inherited: Response | None = None,
        prices: PriceModel | None = None,
        shading: Shading | None = None,
        store: SummaryStore = SummaryStore(),  # noqa: B008
        unreplayed: pl.DataFrame | None = None,
    ) -> "Window":
        """A measured, `inherited` response stands in if these episodes cannot measure their own.

        A plain replay flatters policies that were trained in one, and would crown them.
        """
        response = None if correct else Response()
        window = cls(catalog, steps, response, prices, shading, store, unreplayed)
        if correct and inherited and inherited.measured and not window.response.measured:
            window.response = replace(inherited, no_first_stage=window.response.no_first_stage)
        return window

    def with_shading(self, shading: Shading | None) -> "Window":
        """The same days for a policy that shades by other tables, or does not."""
        other = copy(self)
        other.shading = shading
        # A shaded multiplier is on another scale, and so is a profile that is made for it.
        if (shading and shading.campaigns) != (self.shading and self.shading.campaigns):
            other._summaries = {}
        return other

    def settled(self, shading: Shading | None) -> pl.DataFrame | None:
        """The `equilibria` of the campaigns that share auctions, if there are any."""
        if self._markets.is_empty():
            return None
        if bool(shading) not in self._settled:
            found = equilibria(self._markets, self.steps, self.prices, shading, self._store)
            self._settled[bool(shading)] = found
        return self._settled[bool(shading)]

    def hearing(self, notice_delay: Sequence[float]) -> "Window":
        """The same days, on a platform whose notices come as `Profiles.notice_delay` says."""
        other = copy(self)
        other._notice_delay, other._summaries = notice_delay, {}
        return other

    def without_refits(self) -> "Window":
        """The same days, for scores that need not show the price model's uncertainty."""
        other = copy(self)
        vars(other)["refitted_prices"] = []
        return other

    @cached_property
    def refitted_prices(self) -> list[PriceModel]:
        """Models that the logs support about as well as `prices`; none if no price is unknown."""
        if self.prices is None or not self.catalog.select(UNCERTAIN.any()).item():
            return []
        return list(refitted_prices(self.catalog, self.steps, self.prices))

    def summaries(self, response: Response | None = None) -> DaySummaries:
        """The days as a policy trained with `response`, by default ours, understands them."""
        response = response or self.response
        for known, summaries in self._summaries.items():
            gap = max(abs(known.spend - response.spend), abs(known.volume - response.volume))
            if gap <= _SAME_RESPONSE:
                return summaries
        rows = self._from_curves("statistics", summary_rows, self.catalog, response)
        release_unused_memory()  # The batches' arrays make room for a copy of all the rows.
        summaries = DaySummaries.from_rows(self.catalog, rows, response.volume, self._notice_delay)
        summaries = PooledSummaries.of(summaries, self.catalog, self._unreplayed, self._as_built)
        return self._summaries.setdefault(response, summaries)

    def spending(self) -> pl.DataFrame:
        """The day, campaign, folder and spend of every episode, replayed or not."""
        return self._with_unreplayed(self.catalog)

    def _with_unreplayed(self, catalog: pl.DataFrame) -> pl.DataFrame:
        columns = "day", "campaign_id", "folder", "spend"
        return pl.concat(each.select(columns) for each in (catalog, self._unreplayed))

    def on(self, days: list[date]) -> pl.DataFrame:
        return self.catalog.filter(pl.col("day").is_in(days))

    def optima(self, episodes: pl.DataFrame) -> pl.DataFrame:
        """R* and what a multiplier can attain, raised where the corrected replay offers more."""
        best = self._of_summaries(episodes, "best_score")
        return episodes.select(
            pl.max_horizontal(name, best) for name in ("optimal_value", "attainable_value")
        )

    def best_spend(self, episodes: pl.DataFrame) -> pl.Series:
        """What the best single multiplier spends."""
        return self._of_summaries(episodes, "log_spend").exp().clip(None, episodes["budget"])

    def attainable_for_logged_spend(self, episodes: pl.DataFrame) -> pl.Series:
        """What a multiplier can attain with the money that the logged bidder spent."""
        share = self._of_summaries(episodes, "share_for_logged_spend")
        return self.optima(episodes)["attainable_value"] * share

    def replays(self, episodes: pl.DataFrame) -> Iterator[CorrectedReplay]:
        """A batch at a time, in this process. Our other campaigns hold their `settled` bids."""
        for table in track(batch_tables(episodes), "Replaying"):
            yield self._loader(self.response, self.prices)(table)

    def over_replays(
        self,
        work: Callable[[CorrectedReplay | CorrectedJointReplay, Any], Result],
        episodes: pl.DataFrame,
        about: Callable[[slice], Any],
        prices: PriceModel | None = None,
    ) -> Iterator[Result]:
        """Runs `work` on each batch's replay, as a shard, with what `about` gives for its rows.

        Campaigns that share auctions bid together. Unknown prices are drawn from `prices`, or else
        from the window's own.
        """
        tables = batch_tables(episodes, whole_markets=True)
        load = partial(_load_jointly, *self._loader(self.response, prices or self.prices).args)
        spans = pairwise(accumulate(map(len, tables), initial=0))
        more = [about(slice(*span)) for span in spans]
        return over_batches(partial(_with_replay, load, work), tables, "Replaying", more)

    def curves(self, days: list[date], max_episodes: int) -> CurveReplay:
        """The episodes of `days`, or a fixed sample of them, as curves."""
        episodes = self.on(days)
        if len(episodes) > max_episodes:
            lots = lots_of(episodes.select(pl.format("{}|{}", "day", "campaign_id")).to_series())
            episodes = episodes[np.sort(lots.argsort()[:max_episodes])]
        rows = self._from_curves("curves", CurveReplay.to_rows, episodes, self.response)
        return CurveReplay.from_rows(episodes, rows, self.response.volume)

    def profiles(self, episodes: pl.DataFrame, response: Response | None = None) -> Profiles:
        """Each episode's profile as it would have been on the night before."""
        return self.summaries(response).profiles(episodes)

    def latest_profiles(self, response: Response | None = None) -> tuple[tuple[str, ...], Profiles]:
        """The campaigns, and their profiles for the day after the window."""
        return self.summaries(response).for_serving(max(self.spending()["day"]) + timedelta(days=1))

    def _of_summaries(self, episodes: pl.DataFrame, column: str) -> pl.Series:
        key = ["day", "campaign_id"]
        known = self.summaries().table.select(*key, column)
        return episodes.select(key).join(known, on=key, how="left", maintain_order="left")[column]

    def _from_curves(
        self, kind: str, rows_of: _RowsOf, episodes: pl.DataFrame, response: Response
    ) -> pl.DataFrame:
        """`rows_of` the episodes' curves, or what an earlier night has stored of that `kind`."""
        load = self._loader(response, self.prices)
        work = partial(_with_replay, load, partial(_of_curves, rows_of))
        return self._store.summarise(
            kind,
            episodes,
            lambda new: pl.concat(over_batches(work, batch_tables(new), f"Finding {kind}")),
            volume=response.volume,
            spend=response.spend,
            value=response.value,
            log_target=LOG_TARGET,
            price_knowledge=price_knowledge(self.prices),
            shaded=pl.col("campaign_id").is_in(self.shading.campaigns if self.shading else []),
            settled=pl.col("optimal_multiplier").log() * pl.col("shared"),
            closing_step=pl.col("closing_step") * (pl.col("end_reason") == "budget_spent"),
        )

    def _loader(self, response: Response, prices: PriceModel | None) -> partial[CorrectedReplay]:
        return partial(
            _load, self.steps, response, prices, self.shading, self.settled(self.shading)
        )


def _load(
    steps: int,
    response: Response,
    prices: PriceModel | None,
    shading: Shading | None,
    settled: pl.DataFrame | None,
    table: pl.DataFrame,
    days: list[SharedDay] | None = None,
) -> CorrectedReplay:
    return CorrectedReplay(load_alone(table, steps, prices, shading, settled, days), response)


def _load_jointly(
    steps: int,
    response: Response,
    prices: PriceModel | None,
    shading: Shading | None,
    settled: pl.DataFrame | None,
    table: pl.DataFrame,
) -> CorrectedReplay | CorrectedJointReplay:
    if not table["shared"].any():
        return _load(steps, response, prices, shading, settled, table)
    joint = JointReplay(table, steps, prices, shading)
    return CorrectedJointReplay(
        joint, _load(steps, response, prices, shading, settled, table, joint.days)
    )


def _with_replay(
    load: Callable[[pl.DataFrame], Any],
    work: Callable[..., Result],
    table: pl.DataFrame,
    *more: Any,
) -> Result:
    return work(load(table), *more)


def _of_curves(rows_of: _RowsOf, replay: CorrectedReplay) -> pl.DataFrame:
    return rows_of(CurveReplay.of(replay))
