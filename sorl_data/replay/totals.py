"""What a multiplier or a policy would have won in the logged auctions, exactly."""

import logging
import math
from datetime import date

import numpy as np
import polars as pl

from sorl_data.core.history import SPEND, VALUE_WON, WINS
from sorl_data.errors import NotEnoughDataError, SorlError
from sorl_data.prices.model import PriceModel
from sorl_data.progress import track
from sorl_data.replay.auctions import UNCERTAIN
from sorl_data.replay.builder import build, lake_days
from sorl_data.replay.catalog import batch_tables, read_catalog
from sorl_data.replay.caveats import caveats
from sorl_data.replay.exact import CONVERSIONS, ExactReplay
from sorl_data.replay.optimum import with_optima
from sorl_data.replay.playing import Played, actor_bidder, play, play_multipliers
from sorl_data.replay.price_fit import prices_if_needed
from sorl_data.serving import Policy
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)


def replay(
    workspace: Workspace,
    bidder: float | Policy,
    campaign: str | None = None,
    first_day: date | None = None,
    last_day: date | None = None,
) -> dict[str, float | None]:
    """Totals for one multiplier held all day, or for a policy with exploration off."""
    steps = workspace.settings.steps_per_day
    if not isinstance(bidder, Policy) and not 0 <= bidder < math.inf:
        raise SorlError(f"The multiplier must be finite and not negative, not {bidder}.")
    if isinstance(bidder, Policy):
        bidder.model.require_steps(steps)
    catalog, prices = priced_episodes(workspace, campaign, first_day, last_day)
    shading = bidder.model.shading if isinstance(bidder, Policy) else None
    for caveat in caveats(catalog, prices):
        logger.warning(caveat)

    totals = np.zeros(6)
    for table in track(batch_tables(catalog), "Replaying"):
        played = _play(ExactReplay.load(table, steps, prices, shading), bidder)
        columns = map(played.total, (WINS, SPEND, VALUE_WON, CONVERSIONS))
        totals += np.sum([*columns, played.score, played.covered_spend], axis=1)
    wins, spend, value, conversions, score, covered = totals.tolist()
    logged = catalog.select(pl.col(pl.Float64).sum()).row(0, named=True)
    return {
        "episodes": len(catalog),
        "wins": round(wins),
        "spend": spend,
        "value": value,
        "conversions": conversions,
        "budget": logged["budget"],
        "score": score,
        "optimal_value": logged["optimal_value"],
        "ratio": _share(score, logged["optimal_value"]),
        "coverage": covered / spend if spend else 1.0,
        "fidelity": _share(logged["replayed_spend"], logged["spend"]),
        "value_fidelity": _share(logged["replayed_value"], logged["value"]),
    }


def priced_episodes(
    workspace: Workspace, campaign: str | None, first: date | None, last: date | None
) -> tuple[pl.DataFrame, PriceModel | None]:
    """The chosen episodes with their optima, and the price model that those needed, if any."""
    steps = workspace.settings.steps_per_day
    catalog = select_episodes(workspace, campaign, first or date.min, last or date.max)
    prices = prices_if_needed(catalog, steps)
    return with_optima(catalog, steps, prices, UNCERTAIN) if prices else catalog, prices


def select_episodes(
    workspace: Workspace, campaign: str | None, first: date, last: date
) -> pl.DataFrame:
    logged = lake_days(workspace)
    if not logged:
        raise NotEnoughDataError("The lake has no impressions. Run `sorl ingest` on your logs.")
    folders = build(workspace, [day for day in logged if first <= day <= last])
    if not folders:
        raise SorlError(
            f"No logged day is in that range. The lake has {logged[0]} to {logged[-1]}."
        )
    catalog = read_catalog(folders)
    if campaign is not None:
        catalog = catalog.filter(campaign_id=campaign)
        if catalog.is_empty():
            raise SorlError(f"Campaign {campaign!r} has no impressions on those days.")
    return catalog


def _play(exact: ExactReplay, bidder: float | Policy) -> Played:
    count = len(exact.episodes)
    if not isinstance(bidder, Policy):
        return play_multipliers(exact, np.arange(count), np.full(count, float(bidder)))
    model = bidder.model
    rows = model.rows_of(exact.episodes.table["campaign_id"].to_list())
    return play(exact, actor_bidder(model.actor), model.profiles.take(rows))


def _share(part: float, whole: float) -> float | None:
    return part / whole if whole else None
