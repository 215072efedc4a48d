"""How often a canary's trial finds harm, where there is none and where there is.

python benchmarks/rollout.py
"""

import os

os.environ.setdefault("POLARS_MAX_THREADS", "1")

from collections import Counter
from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import polars as pl
from scipy.stats import binomtest

from sorl_data.market import PRESETS, Market
from sorl_data.rollout.comparison import compare, verdict_on
from sorl_data.serving import in_canary
from sorl_data.settings.rollout import RolloutSettings

SETTINGS = RolloutSettings()
FIRST_LIVE_DAY = date(2026, 3, 8)
SIZES_AND_SHARES = ((12, 0.5), (50, 0.2), (400, 0.2))
TRIALS_BY_LOSS = {0.0: 600, 0.1: 100, 0.2: 100}


def campaign_days() -> pl.DataFrame:
    """A week before the trial and the trial's own days, all bid by one pacer."""
    market = Market(replace(PRESETS["default"], campaigns=600, steps_per_day=24), seed=0)
    days = [FIRST_LIVE_DAY + timedelta(offset) for offset in range(-7, SETTINGS.max_days)]
    totals = [market.run_day(day, market.even_pacer(), log=False).totals for day in days]
    return pl.concat(totals).with_columns(max_cost_per_value=pl.col("cpa_target").fill_null(0))


def trial(rows: pl.DataFrame, canary: str, share: float, loss: float) -> str:
    """Looks every night, as the nightly job does, until there is a verdict."""
    chosen = [c for c in rows["campaign_id"].unique() if in_canary(c, canary, share)]
    in_arm, is_live = pl.col("campaign_id").is_in(chosen), pl.col("day") >= FIRST_LIVE_DAY
    baseline = rows.filter(~is_live)
    live = rows.filter(is_live).with_columns(
        in_canary=in_arm, value=pl.col("value") * (1 - loss * in_arm)
    )
    for days in range(1, SETTINGS.max_days + 1):
        seen = live.filter(pl.col("day") < FIRST_LIVE_DAY + timedelta(days))
        comparison = compare(baseline, seen, SETTINGS)
        verdict, _ = verdict_on(comparison, days, SETTINGS)
        if verdict != "waiting":
            break
    if "value" not in comparison.changes:
        return "too small"
    if verdict == "rolled_back":
        return "harm"
    return "cleared" if comparison.changes["value"].low > -SETTINGS.tolerance else "undecided"


def main() -> None:
    rows, random = campaign_days(), np.random.default_rng(0)
    everyone = rows["campaign_id"].unique().sort()
    print("campaigns  share  true loss  trials  harm found (95% interval)  cleared  undecided")
    for size, share in SIZES_AND_SHARES:
        for loss, trials in TRIALS_BY_LOSS.items():
            ends: Counter[str] = Counter()
            for number in range(trials):
                drawn = random.choice(everyone, size, replace=False).tolist()
                platform = rows.filter(pl.col("campaign_id").is_in(drawn))
                ends[trial(platform, f"canary-{number}", share, loss)] += 1
            judged = trials - ends["too small"]
            low, high = binomtest(ends["harm"], judged).proportion_ci()
            print(
                f"{size:9}  {share:5.0%}  {loss:9.0%}  {judged:6}  {ends['harm'] / judged:7.1%} "
                f"({low:6.1%} to {high:6.1%})  {ends['cleared'] / judged:6.1%}  "
                f"{ends['undecided'] / judged:9.1%}",
                flush=True,
            )


if __name__ == "__main__":
    main()
