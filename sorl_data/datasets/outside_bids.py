"""Works out the bids of outside rivals in the auctions that our campaigns shared.

An auction's places are its slots from the top, and then the best bid that lost. Our own bids hold
some of them, and the logged prices show others. An outside bid that no price shows lies between
its neighbours, and is drawn there from a lognormal that is fitted to the day's bounds.
"""

import numpy as np
import polars as pl
from scipy.optimize import minimize
from scipy.special import log_ndtr, ndtr, ndtri

from sorl_data.support.arrays import TINY, Flags, Floats, Ints

# A price within the first share of a bid is that bid, and beyond the second it is not.
_SAME_PRICE, _MAX_ROUNDING = 0.005, 0.15
_TICKS = 10.0 ** np.arange(-9, 3)
# A gap between price and bid that this share of the auctions have is the exchange's increment.
_COMMON_GAP = 0.1
# If more than this share of prices are under our own runner-up's bid, that bid never left us.
_INTERNAL_AUCTIONS = 0.05
# With fewer signs of outside demand than this, there is taken to be none beyond them.
_FEW_SIGNS = 20
_FITTED_LOTS = 4_000
_PRIOR_LOG_SD, _FAR = np.log(0.6), 60.0


def lots_of(entries: pl.DataFrame) -> tuple[pl.DataFrame, Flags]:
    """A row for each auction, and for each entry whether one of our own bids set its price.

    The entries are in order of `lot` and rank.
    """
    lot, slot = (entries[name].to_numpy().astype(np.int64) for name in ("lot", "slot"))
    sizes = np.bincount(lot)
    first, wins = sizes.cumsum() - sizes, np.bincount(lot, slot > 0).astype(np.int64)
    winners = entries.filter("won").with_columns(pl.col("exposure").fill_null(1))
    runner_up = entries[np.minimum(first + wins, len(lot) - 1)]
    best_loss = np.where(wins < sizes, runner_up["bid"].to_numpy(), 0.0)
    # All losers had the same bid to beat, so any whose price is reported will do.
    reported = pl.when(pl.col("priced") & ~pl.col("won")).then("market_price")
    to_beat = np.fmax.reduceat(entries.select(reported).to_series().to_numpy(), first)
    to_beat = np.where(runner_up["lost_downstream"], np.where(wins, np.nan, np.inf), to_beat)
    to_beat = np.where(wins < sizes, to_beat, np.nan)

    slots = _slots(winners, to_beat)
    bids, ours = _known_places(winners, slots, np.maximum(to_beat, np.nextafter(best_loss, np.inf)))
    rows = np.arange(len(slots))
    bar = bids[rows, slots]
    contested = (best_loss > 0) & np.isfinite(bar)
    above = np.where(contested, bar - best_loss, 0.0)
    under, over = _rounding(bar, above, contested)
    rivals_set_price = bool((above < -under).sum() <= _INTERNAL_AUCTIONS * contested.sum())
    ours[rows, slots] = is_ours = rivals_set_price & contested & (above >= -under) & (above <= over)
    increment = float(above[is_ours].mean()) if is_ours.any() else 0.0

    low, high = _bounds(bids, ours, slots, best_loss)
    step = entries["step"].to_numpy()[first]
    outside = _drawn(low, high, _features(entries, lot, step), entries["day"][0].toordinal())
    lots = pl.DataFrame({"step": step, "entries": sizes, "slots": slots, "outside": outside})
    shown = _exposures(winners, outside.shape)
    return lots.with_columns(**shown, rivals_set_price=rivals_set_price, increment=increment), ours[
        lot, slot
    ] & (slot > 0)


def _rounding(price: Floats, above: Floats, contested: Flags) -> tuple[Floats, Floats]:
    """How far under and over our runner-up's bid a price may be, and still be that bid's.

    Logs round prices to a tick, and an exchange may add an increment, such as a cent.
    """
    prices, gaps = price[contested][:_FITTED_LOTS], above[above > 0][:_FITTED_LOTS]
    in_ticks = prices / _TICKS[:, None]
    fits = (abs(in_ticks - in_ticks.round()) < 1e-6) & (in_ticks > 0.5)
    tick = _TICKS[fits.sum(axis=1) >= max(0.99 * len(prices), _FEW_SIGNS)].max(initial=0)
    distinct, counts = np.unique(pl.Series(gaps).round_sig_figs(4).to_numpy(), return_counts=True)
    is_common = counts >= max(_COMMON_GAP * contested[:_FITTED_LOTS].sum(), _FEW_SIGNS)
    increment = distinct[is_common].min(initial=np.inf) if is_common.any() else 0.0
    known = np.where(contested, price, 0.0)
    most = _MAX_ROUNDING * known
    return np.clip(tick, _SAME_PRICE * known, most), np.clip(
        increment + 1.5 * tick, 0, most
    ) + _SAME_PRICE * known


def _slots(winners: pl.DataFrame, to_beat: Floats) -> Ints:
    """How many each auction sold. If a loser had to beat our lowest winner, that was the last."""
    lowest = winners.unique("lot", keep="last", maintain_order=True)
    lot, slot, bid = (lowest[name].to_numpy() for name in ("lot", "slot", "bid"))
    usual = int(np.quantile(slot, 0.99, method="lower")) if len(slot) else 1
    slots = np.full(len(to_beat), usual)
    is_last = abs(to_beat[lot] - bid) <= 1e-9 * bid
    slots[lot] = np.where(is_last, slot, np.maximum(slot, usual))
    return slots


def _known_places(winners: pl.DataFrame, slots: Ints, to_beat: Floats) -> tuple[Floats, Flags]:
    """(lots, places): the bid in each place or NaN, and whether it is ours."""
    bids, rows = np.full((len(slots), 2 * slots.max() + 1), np.nan), np.arange(len(slots))
    lot, slot = (winners[name].to_numpy().astype(np.int64) for name in ("lot", "slot"))
    # Above the last slot, `market_price` may be the slot's own or the least that wins any.
    paid = pl.when(~pl.col("first_price"), pl.col("exposure") > 0).then(
        pl.col("cost") / pl.col("exposure")
    )
    price = pl.when(pl.Series(slot == slots[lot])).then(pl.when("priced").then("market_price"))
    bids[rows, slots - 1] = to_beat
    next_down = winners.select(price.otherwise(paid)).to_series().to_numpy()
    bids[lot, slot] = np.where(np.isnan(bids[lot, slot]), next_down, bids[lot, slot])
    ours = np.zeros(bids.shape, np.bool_)
    bids[lot, slot - 1], ours[lot, slot - 1] = winners["bid"].to_numpy(), True
    return bids, ours


def _bounds(bids: Floats, ours: Flags, slots: Ints, best_loss: Floats) -> tuple[Floats, Floats]:
    """(lots, slots): the least and the most that the highest outside bids can have been."""
    is_slot = np.arange(bids.shape[1]) < slots[:, None]
    high = np.minimum.accumulate(np.where(np.isnan(bids), np.inf, bids), axis=1)
    beaten = np.fmax(np.where(is_slot, bids, 0.0), best_loss[:, None])
    below = np.maximum.accumulate(beaten[:, ::-1], axis=1)[:, ::-1]
    low = np.where(np.isnan(bids), np.nextafter(below, np.inf) * is_slot, bids)
    places = np.argsort(ours, axis=1, kind="stable")[:, : slots.max()]
    low, high = (np.take_along_axis(bound, places, axis=1) for bound in (low, high))
    return np.minimum(low, high), high


def _features(entries: pl.DataFrame, lot: Ints, step: Ints) -> Floats:
    """What an outside bid is taken to follow: the hour, and how our campaigns value the auction."""
    relative = (pl.col("value") / (pl.col("value").mean().over("member") + TINY)).clip(0.01).log()
    quality = np.bincount(lot, entries.select(relative).to_series()) / np.bincount(lot)
    angle = step * (2 * np.pi / (step.max() + 1))
    return np.column_stack(
        [np.ones(len(step)), quality - quality.mean(), np.cos(angle), np.sin(angle)]
    )


def _drawn(low: Floats, high: Floats, features: Floats, seed: int) -> Floats:
    uniform, outside = np.random.default_rng(seed).random(len(low)), low.copy()
    for rank in range(low.shape[1]):
        usable = np.flatnonzero(np.isfinite(low[:, rank]) & (high[:, rank] > TINY))
        bounds = np.log(np.clip([low[usable, rank], high[usable, rank]], TINY, 1 / TINY))
        if (low[usable, rank] > TINY).sum() < _FEW_SIGNS:
            continue
        every = -(-len(usable) // _FITTED_LOTS)
        weights, sd = _fit(bounds[:, ::every], features[usable[::every]])
        mean = features[usable] @ weights
        lower, upper = ndtr((bounds - mean) / sd)
        drawn = mean + sd * ndtri(
            np.clip(lower + uniform[usable] * (upper - lower), TINY, 1 - 1e-15)
        )
        outside[usable, rank] = np.clip(np.exp(drawn), low[usable, rank], high[usable, rank])
    return np.asarray(-np.sort(-outside, axis=1))


def _fit(bounds: Floats, features: Floats) -> tuple[Floats, float]:
    """A normal regression on observations that are known only to lie between two bounds."""
    low, high = bounds
    finite = bounds[abs(bounds) < 200]
    centre, exact = np.median(finite) if len(finite) else 0.0, high - low < 1e-6

    def loss(parameters: Floats) -> tuple[float, Floats]:
        mean, log_sd = centre + features @ parameters[:-1], parameters[-1] + _PRIOR_LOG_SD
        lower, upper = np.clip((bounds - mean) * np.exp(-log_sd), -_FAR, _FAR)
        # The chance is worked out in whichever tail keeps its digits.
        near, far = np.where(lower > 0, [-lower, -upper], [upper, lower])
        log_chance = log_ndtr(near)
        log_chance += np.log(np.maximum(-np.expm1(log_ndtr(far) - log_chance), TINY))
        at_low, at_high = np.exp(-0.5 * np.square([lower, upper]) - log_chance) / np.sqrt(2 * np.pi)
        fit = np.where(exact, -0.5 * upper**2 - log_sd, log_chance)
        by_mean = np.where(exact, upper, at_low - at_high) * np.exp(-log_sd)
        by_log_sd = np.where(exact, upper**2 - 1, lower * at_low - upper * at_high)
        slope = np.append(by_mean @ features, by_log_sd.sum())
        return (parameters @ parameters / 2 - fit.sum()) / len(fit), (parameters - slope) / len(fit)

    start = np.zeros(features.shape[1] + 1)
    found = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=[(-10, 10)] * len(start)).x
    # Rounded, so that the draws do not depend on the processor's last bits.
    found = (found + np.append(centre, start[1:])).round(4)
    return found[:-1], float(np.exp(found[-1] + _PRIOR_LOG_SD))


def _exposures(winners: pl.DataFrame, shape: tuple[int, ...]) -> dict[str, Floats]:
    """(lots, slots): the chance that each slot is shown, usually and as far as it is known here.

    With one slot the chance is each entry's own, so these are 1.
    """
    usual, slot = np.ones(shape), winners["slot"].to_numpy() - 1
    if shape[1] == 1:
        return {"shown": usual, "usually_shown": usual}
    exposure = winners["exposure"].to_numpy()
    mean = (np.bincount(slot, exposure, shape[1]) + TINY) / (
        np.bincount(slot, None, shape[1]) + TINY
    )
    usual *= np.minimum.accumulate(mean)
    shown = usual.copy()
    shown[winners["lot"].to_numpy(), slot] = exposure
    return {"shown": shown, "usually_shown": usual}
