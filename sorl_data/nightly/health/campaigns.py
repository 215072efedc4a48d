"""Finds the days on which one campaign's values, prices or spend jump from its own usual level.

A day's checks look at the typical campaign, so they miss one whose logs change unit. And unlike a
day, a campaign does not become usual by staying changed: days that a night has left out do not
count toward the usual level on later nights, until they are mended or the change is accepted.
"""

import json
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl

from sorl_data.nightly.health.measures import MAX_REPORTING_CHANGE, measure_campaigns
from sorl_data.records.details import CampaignFault
from sorl_data.settings.health import HealthSettings
from sorl_data.support.arrays import Flags, Floats
from sorl_data.workspace import Workspace

_WORDING = {
    "value": "values are",
    "price": "market prices are",
    "cost": "costs per win are",
    "budget_use": "spend against budget is",
}
# The last two never fail. They explain changes in the others.
_LEVELS = (*_WORDING, "log_wins", "loss_reporting")
_VALUE, _PRICE, _, _BUDGET_USE, _WINS, _REPORTING = range(len(_LEVELS))
# With one day, which is often a part of a day, there is no telling which level is the wrong one.
_MIN_USUAL_DAYS = 2
_CAMPAIGNS_NAMED = 3


@dataclass(frozen=True)
class CampaignHealth:
    faults: list[CampaignFault]
    """The campaigns to tell the user about, those with the latest jump first."""
    left_out: dict[date, list[str]]
    """The campaigns that nothing may learn from on each day: those of `faults`, and the days
    from before an accepted change."""


def check_campaigns(
    workspace: Workspace,
    builds: Mapping[date, Path],
    broken: Collection[date] = (),
    earlier: Sequence[CampaignFault] = (),
) -> CampaignHealth:
    """Checks every campaign on the days of `builds`.

    `broken` are the days that failed their own checks, and `earlier` the previous night's faults.
    """
    if not builds:
        return CampaignHealth([], {})
    return find_jumps(
        measure_campaigns(workspace, builds), workspace.settings.health, broken, earlier
    )


def find_jumps(
    rows: pl.DataFrame,
    settings: HealthSettings,
    broken: Collection[date] = (),
    earlier: Sequence[CampaignFault] = (),
) -> CampaignHealth:
    """`check_campaigns`, on the rows of sql/health/levels.sql."""
    days, campaigns = (rows[key].unique().sort().to_list() for key in ("day", "campaign_id"))
    levels, overspent = _as_arrays(rows)
    accepted = [settings.accept_campaigns.get(name) for name in campaigns]
    outdated = np.array([[bool(since and day < since) for since in accepted] for day in days])
    is_accepted = np.array([since is not None for since in accepted])
    sound, remembered = _recall(earlier, days, campaigns, settings)
    trusted = sound & ~outdated & (~overspent | is_accepted)
    trusted[[day in broken for day in days]] = False
    usual = _usual_levels(levels, trusted, np.where(is_accepted, 1, _MIN_USUAL_DAYS))
    usual = np.where(np.isnan(usual), remembered, usual)

    change = levels - usual
    jumps = _unexplained(change, overspent) > math.log(settings.max_campaign_change)
    jumps[[day in settings.accept_days for day in days]] = False
    jumped = np.asarray(jumps.any(axis=2))
    faults = []
    for column in np.flatnonzero((jumped & ~outdated).any(axis=0)):
        when = np.flatnonzero(jumped[:, column] & ~outdated[:, column])
        factors = np.where(jumps[when[-1], column], np.exp(change[when[-1], column, :_WINS]), 0)
        known = zip(_LEVELS, usual[column].tolist(), strict=True)
        faults.append(
            CampaignFault(
                campaign_id=campaigns[column],
                days=[days[row].isoformat() for row in when],
                finding=_finding(factors),
                usual={level: value for level, value in known if not math.isnan(value)},
                checked_through=days[-1].isoformat(),
                accepted_from=_iso(accepted[column]),
            )
        )
    faults.sort(key=lambda fault: fault["days"][-1], reverse=True)
    left_out = {
        day: [campaigns[column] for column in np.flatnonzero(row)]
        for day, row in zip(days, jumped, strict=True)
        if row.any()
    }
    return CampaignHealth(faults, left_out)


def describe_faults(faults: Sequence[CampaignFault]) -> str:
    """Names the campaigns that were left out, and says what to do, for a night's verdict."""
    told = [
        f"{fault['campaign_id']} is left out {_span(fault['days'])}, when its {fault['finding']}"
        for fault in faults[:_CAMPAIGNS_NAMED]
    ]
    if others := len(faults) - len(told):
        told.append(f"so are {others:,} more campaigns")
    example = f"{json.dumps(faults[0]['campaign_id'], ensure_ascii=False)} = {faults[0]['days'][0]}"
    return (
        f"Campaign {'; '.join(told)}. Deliver those days again or, if the change is real, set "
        f"accept_campaigns = {{ {example} }} under [health]"
    )


def _as_arrays(rows: pl.DataFrame) -> tuple[Floats, Flags]:
    """(days, campaigns, levels) with NaN where unknown, and (days, campaigns)."""
    place = tuple(rows[key].rank("dense").to_numpy() - 1 for key in ("day", "campaign_id"))
    shape = rows["day"].n_unique(), rows["campaign_id"].n_unique()
    levels, overspent = np.full((*shape, len(_LEVELS)), np.nan), np.zeros(shape, dtype=np.bool_)
    levels[place] = rows.select(_LEVELS).to_numpy()
    overspent[place] = rows["overspent"].to_numpy()
    return levels, overspent


def _recall(
    earlier: Sequence[CampaignFault],
    days: list[date],
    campaigns: list[str],
    settings: HealthSettings,
) -> tuple[Flags, Floats]:
    """Which (days, campaigns) the earlier faults cast no doubt on, and the levels that they keep.

    A fault is forgotten once the campaign's entry in `accept_campaigns` has changed.
    """
    sound = np.ones((len(days), len(campaigns)), dtype=np.bool_)
    usual = np.full((len(campaigns), len(_LEVELS)), np.nan)
    faults, names = {fault["campaign_id"]: fault for fault in earlier}, list(map(str, days))
    for column, campaign in enumerate(campaigns):
        fault = faults.get(campaign)
        if fault and fault["accepted_from"] == _iso(settings.accept_campaigns.get(campaign)):
            last = fault["checked_through"]
            sound[:, column] = [day <= last and day not in fault["days"] for day in names]
            usual[column] = [fault["usual"].get(level, np.nan) for level in _LEVELS]
    return sound, usual


def _usual_levels(levels: Floats, trusted: Flags, min_days: Floats) -> Floats:
    """(campaigns, levels): the median of the trusted days. An even split goes to the older half."""
    known = np.where(trusted[..., None], levels, np.nan)
    seen = ~np.isnan(known)
    oldest = np.take_along_axis(known, seen.argmax(axis=0)[None], axis=0)[0]
    return np.where(seen.sum(axis=0) >= min_days[:, None], _median(known, oldest), np.nan)


def _unexplained(change: Floats, overspent: Flags) -> Floats:
    """(days, campaigns, levels that can fail): how much of each change has no ordinary cause."""
    own, wins = change[..., :_WINS], change[..., _WINS, None]
    # A move of the whole market is for the day's checks to judge. They do not look at budgets.
    market = _median(own.swapaxes(0, 1), np.zeros(1))[:, None]
    market[..., _BUDGET_USE] = 0
    size = np.minimum(np.abs(own), np.abs(own - market))
    # Bidding higher wins more and dearer auctions, and a pause wins and spends less. A new unit
    # leaves the number of wins as it was.
    explained = np.maximum(np.sign(own) * wins, 0)
    explained[..., _VALUE] = 0
    explained[..., _PRICE][np.abs(change[..., _REPORTING]) > MAX_REPORTING_CHANGE] = np.inf
    # To spend more of a budget is a fault only beyond the budget, and then nothing excuses it.
    rose = own[..., _BUDGET_USE] > 0
    explained[..., _BUDGET_USE][rose] = np.where(overspent, 0, np.inf)[rose]
    return np.asarray(size - np.nan_to_num(explained))


def _median(values: Floats, preferred: Floats) -> Floats:
    """Along the first axis, without NaN. Of two middle values, the one nearer to `preferred`."""
    ordered, count = np.sort(values, axis=0), (~np.isnan(values)).sum(axis=0)[None]
    low, high = (np.take_along_axis(ordered, n // 2, axis=0)[0] for n in (count - 1, count))
    return np.asarray(np.where(np.abs(low - preferred) <= np.abs(high - preferred), low, high))


def _finding(factors: Floats) -> str:
    """Takes each level's change as a factor, or 0 where it did not jump."""
    return " and ".join(
        f"{wording} {float(f'{round(factor, 12):.2g}'):,g} times the usual"
        for wording, factor in zip(_WORDING.values(), factors, strict=True)
        if factor
    )


def _span(days: Sequence[str]) -> str:
    return f"on {days[0]}" if len(days) == 1 else f"on {len(days)} days, {days[0]} to {days[-1]}"


def _iso(day: date | None) -> str | None:
    return day.isoformat() if day else None
