"""How a canary's trial ends, how often sound days raise an alert, and whether `earnings` is true.

    python benchmarks/rollout.py FOLDER --market exchange platform --campaigns 12 --seeds 1 2

In each market an even pacer bids for two weeks, a night fits the planner, and that bids for three
days as the champion. Then half the campaigns go to a canary, which is the same policy behind a
sound or a faulty bidder. Every day is logged, ingested and audited. A trial draws its canary's
campaigns from that half, and looks each night as the review does.
"""

import argparse
import shutil
from collections import Counter
from dataclasses import replace
from datetime import date, timedelta
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

from sorl_data.estimate.conversions.latest import latest_rates
from sorl_data.ingest import ingest_inbox
from sorl_data.market import PRESETS, DayResult, Market, MarketConfig
from sorl_data.nightly import run_night
from sorl_data.registry import Registry
from sorl_data.rollout.audit.alerts import summarise
from sorl_data.rollout.audit.days import audit
from sorl_data.rollout.audit.earnings import earnings
from sorl_data.rollout.comparison import compare, verdict_on
from sorl_data.rollout.withdrawal import find_harm
from sorl_data.serving import Policy
from sorl_data.workspace import Workspace

# The planner bids alone here, so the night trains as little as it can.
SETTINGS = """
[ingest]
settle_seconds = 0
[learn]
algorithm = "resolver"
rounds = 1
updates_per_round = 1
replayed_days = 12
max_episodes = 12
"""
DAYS = [date(2026, 3, 1) + timedelta(number) for number in range(24)]
PACED, BEFORE, TRIAL = DAYS[:14], DAYS[14:17], DAYS[17:]
# The share of its budget at which a bidder stops, the noise on its log bids, and the days played.
BIDDERS = {
    "sound": (1.0, 0.0, 7),
    "stops at 95%": (0.945, 0.0, 7),
    "stops at 90%": (0.89, 0.0, 2),
    "bids astray": (1.0, 0.36, 2),
}
TRIALS = 20


def play(
    market: Market, day: date, policy: Policy, bidders: list[str], log: bool = True
) -> DayResult:
    """`bidders` has one of `BIDDERS` for each campaign."""
    stop, noise, _ = np.array([BIDDERS[name] for name in bidders]).T
    live, ids, records = market.start_day(day, log=log), market.campaign_ids, []
    random, history = np.random.default_rng(day.toordinal()), np.zeros((len(ids), 0, 7))
    live.money_left *= stop
    while not live.done:
        decisions = policy.decide_many(ids, day, live.budget, history)
        bids = decisions.multiplier * np.exp(noise * random.standard_normal(len(ids)))
        steps = np.array(live.step(bids * live.can_bid, policy.policy_id), float)
        steps[:, 0] = decisions.multiplier
        history = np.concatenate([history, steps[:, None]], axis=1)
        records += [decision.to_record() for decision in decisions if log]
    return live.result(records)


def serve(workspace: Workspace, market: Market, days: list[date], bidders: list[str]) -> np.ndarray:
    """Logs and ingests the days, and returns their true (days, campaigns) expected conversions."""
    policy = Registry(workspace).policy("champion")
    results = [play(market, day, policy, bidders) for day in days]
    for result in results:
        result.write(workspace.inbox)
    ingest_inbox(workspace)
    return np.array([result.expected_conversions for result in results])


def first_night(folder: Path, market: Market) -> Workspace:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    (folder / "sorl.toml").write_text(SETTINGS)
    workspace = Workspace.open(folder)
    for day in PACED:
        market.run_day(day, market.even_pacer()).write(workspace.inbox)
    night = run_night(workspace)
    if not night.champion:
        print(f"  Promoted by hand: {night.reason}")
        Registry(workspace).promote(night.details["incumbent"]["policy_id"], "for the benchmark")
    return workspace


def trial(
    rows: pl.DataFrame, workspace: Workspace, own: list[str], controls: list[str]
) -> tuple[str, int]:
    """The verdict, and after how many days it came."""
    settings, baseline = workspace.settings.rollout, rows.filter(pl.col("day").is_in(BEFORE))
    for days, day in enumerate(sorted(set(rows["day"]) & set(TRIAL)), 1):
        live = rows.filter(pl.col("day").is_between(TRIAL[0], day))
        canary, others = (live.filter(pl.col("campaign_id").is_in(arm)) for arm in (own, controls))
        verdict, _ = verdict_on(compare(baseline, canary, others, settings), days, settings)
        if verdict != "waiting":
            break
    return verdict, days


def check_sound_days(
    workspace: Workspace,
    rows: pl.DataFrame,
    gain: np.ndarray,
    ids: tuple[str, ...],
    counts: Counter,
) -> None:
    """`gain` is each campaign's true gain in conversions over the even pacer."""
    standing = Registry(workspace).standing()
    for day in BEFORE + TRIAL:
        alerts = summarise(rows.filter(day=day))["alerts"]
        harm = find_harm(workspace, standing, rows.filter(pl.col("day") <= day), day)
        counts.update(
            {"nights": 1, "nights with an alert": bool(alerts), "withdrawals": bool(harm)}
        )
        print(*alerts, *(harm or ()), sep="\n", end="\n" * bool(alerts or harm))
    confidence = workspace.settings.gate.confidence
    total, campaigns = earnings(
        rows, standing.served, latest_rates(workspace).campaigns, confidence
    )
    truth = pl.col("campaign_id").replace_strict(ids, gain)
    held = campaigns.select(truth.is_between("gain_low", "gain_high").sum()).item()
    bounds = total["gain"]
    counts.update({"campaigns' earnings": len(campaigns), "those that hold the truth": held})
    counts.update(
        {"totals": 1, "totals that hold it": bounds["low"] <= gain.sum() <= bounds["high"]}
    )
    print(f"  earnings {bounds['low']:.0f} to {bounds['high']:.0f} for a true {gain.sum():.0f}")


def study(folder: Path, market: Market, counts: Counter, losses: dict[str, list[float]]) -> None:
    ids, base = market.campaign_ids, first_night(folder / "base", market)
    sound, policy = ["sound"] * len(ids), Registry(base).policy("champion")
    before = serve(base, market, BEFORE, sound)
    audit(base)
    unharmed = np.array(
        [play(market, day, policy, sound, False).expected_conversions for day in TRIAL]
    )
    paced = sum(
        market.run_day(day, market.even_pacer(), log=False).expected_conversions
        for day in BEFORE + TRIAL
    )
    # A large market has room for all the faulty bidders at once.
    faulty = list(BIDDERS)[1:]
    runs = [["sound"], *([faulty] if len(ids) > 100 else [[name] for name in faulty])]
    random, size = np.random.default_rng(market.seed), max(len(ids) // 6, 3)
    for names in runs:
        shutil.rmtree(folder / "run", ignore_errors=True)
        workspace = Workspace.open(shutil.copytree(base.root, folder / "run"))
        bidders = np.array(sound, object)
        bidders[::2] = np.resize(names, len(bidders[::2]))
        days = TRIAL[: max(BIDDERS[name][2] for name in names)]
        won, rows = serve(workspace, market, days, list(bidders)), audit(workspace)
        if names == ["sound"]:
            check_sound_days(workspace, rows, before.sum(0) + won.sum(0) - paced, ids, counts)
        money = rows.filter(day=BEFORE[0]).sort("campaign_id")["budget"].to_numpy()
        for name, _ in product(names, range(TRIALS)):
            half = 2 * np.flatnonzero(bidders[::2] == name)
            own = random.choice(half, min(size, len(half)), replace=False)
            verdict, after = trial(rows, workspace, [ids[row] for row in own], list(ids[1::2]))
            kept = won[:, own].sum(0) / unharmed[: len(days), own].sum(0)
            losses.setdefault(name, []).append(1 - np.average(kept, weights=money[own]))
            counts[name, "trials"] += 1
            counts[name, "promoted"] += verdict == "promoted"
            counts[name, "stopped within two days"] += verdict == "rolled_back" and after <= 2


def market_of(preset: str, options: argparse.Namespace) -> MarketConfig:
    """On a platform, more campaigns get more auctions, so that each auction has as many bidders."""
    usual = PRESETS[preset]
    config = replace(usual, campaigns=options.campaigns, cpa_campaigns=options.targets)
    if not usual.slots:
        return replace(config, impressions_per_step=options.auctions or usual.impressions_per_step)
    growth = max(options.campaigns / usual.campaigns, 1)
    low, high = (share / growth for share in usual.audience_size)
    auctions = options.auctions / np.sqrt(low * high) if options.auctions else None
    return replace(
        config,
        audience_size=(low, high),
        impressions_per_step=auctions or usual.impressions_per_step * growth,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--market", nargs="+", default=["exchange", "platform"])
    parser.add_argument("--campaigns", type=int, default=12)
    parser.add_argument("--auctions", type=float, help="for each campaign and step")
    parser.add_argument("--targets", type=float, default=0.0, help="share with a CPA target")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    options = parser.parse_args()
    for preset in options.market:
        config, counts, losses = market_of(preset, options), Counter(), {}
        for seed in options.seeds:
            print(f"{preset}, {options.campaigns} campaigns, seed {seed}", flush=True)
            study(options.folder, Market(config, seed), counts, losses)
        for name, own in losses.items():
            ends = ", ".join(f"{n} {key[1]}" for key, n in counts.items() if key[0] == name)
            print(f"{name}: loses {np.mean(own):.1%} ({min(own):.1%} to {max(own):.1%}); {ends}")
        print(
            ", ".join(f"{n} {key}" for key, n in counts.items() if isinstance(key, str)), flush=True
        )


if __name__ == "__main__":
    main()
