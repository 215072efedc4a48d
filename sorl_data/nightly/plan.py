"""Which days a night uses, and for what.

A plan is stored in a folder named after its inputs. Every later stage takes that folder and
leaves its result there, so a stage can run on any machine and a killed night resumes.
"""

import hashlib
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Literal

import polars as pl
from pydantic import BaseModel, ValidationError

from sorl_data.datasets.catalog import without
from sorl_data.datasets.thin_campaigns import days_with_weights, thin_campaigns
from sorl_data.errors import NotEnoughDataError, SorlError
from sorl_data.estimate.notices import usual_notice_delay
from sorl_data.estimate.pooled_days import thin_rows
from sorl_data.estimate.prices.model import PriceModel
from sorl_data.estimate.prices.shading import shading_of
from sorl_data.estimate.response import Response
from sorl_data.estimate.summaries import SummaryStore
from sorl_data.nightly.day_selection import CheckedDays
from sorl_data.records.nights import RECORD
from sorl_data.records.outcomes import PRICES
from sorl_data.registry import Registry
from sorl_data.replay.window import USABLE, Window
from sorl_data.rollout.audit.table import Cause, read_audits
from sorl_data.rollout.decision import champion_as_of
from sorl_data.rollout.split import Split
from sorl_data.settings import Settings
from sorl_data.settings.rollout import GateSettings
from sorl_data.storage.files import write_atomically
from sorl_data.storage.layout import Layout
from sorl_data.workspace import Workspace

PLAN = "plan.json"
_MIN_DAYS = 3
SAFE_TRIALS = ("safe-pacer", "safe-resolver", "safe-uscb")
RECORDED_SETTINGS = {
    "timezone",
    "steps_per_day",
    "bidding",
    "learn",
    "gate",
    "exploration",
    "incumbent",
}


class NightPlan(BaseModel):
    day: date
    """The latest healthy day."""
    training: list[date]
    reserve: list[date] = []
    validation: list[date]
    test: list[date]
    test_episodes: int
    builds: dict[date, str]
    """Each day's folder, inside the workspace's derived data."""
    left_out: dict[date, list[str]] = {}
    """The campaigns that failed their own health check on each day."""
    lake_versions: dict[str, int | None]
    parent: str | None
    """The policy that training starts from."""
    parent_response: Response | None = None
    notice_delay: list[float] = []
    """Of the days before the test days."""
    settings: Settings

    @classmethod
    def read(cls, folder: Path) -> "NightPlan":
        try:
            return cls.model_validate_json((folder / PLAN).read_bytes())
        except ValidationError:
            raise SorlError(
                f"{folder / PLAN} is damaged. Delete its folder, and the night starts over."
            ) from None

    def folder(self, workspace: Layout) -> Path:
        named = {"builds", "left_out"} if self.left_out else {"builds"}
        inputs = self.model_dump_json(
            include=dict.fromkeys(named, True) | {"settings": RECORDED_SETTINGS}
        )
        return workspace.nights / f"{self.day}_{hashlib.sha256(inputs.encode()).hexdigest()[:12]}"

    def save(self, folder: Path) -> None:
        """Stores the plan, unless one is there: that names the finished trials' parent."""
        if not (folder / PLAN).exists():
            write_atomically(folder / PLAN, self.model_dump_json(indent=2))

    def catalog(self, layout: Layout, days: list[date]) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The healthy episodes of `days` that are replayed, and the others' `thin_rows`."""
        folders = {day: layout.derived / name for day, name in self.builds.items()}
        thin = thin_campaigns(folders.values(), self.settings.steps_per_day)
        replayed, others = [], []
        for episodes in days_with_weights({day: folders[day] for day in days}, thin):
            healthy = without(episodes, self.left_out)
            replayed.append(healthy.filter(pl.col("weight") > 0))
            others.append(thin_rows(healthy.filter(USABLE, weight=0)))
        return pl.concat(replayed), pl.concat(others)

    def window(self, layout: Layout, days: list[date]) -> Window:
        """`days` in the replay, with the night's price model and any shading by it."""
        stored, settings = self.folder(layout) / PRICES, self.settings
        prices = PriceModel.read(stored) if stored.exists() else None
        catalog, unreplayed = self.catalog(layout, days)
        return Window.of(
            catalog,
            settings.steps_per_day,
            inherited=self.parent_response,
            prices=prices,
            shading=shading_of(prices) if prices and settings.bidding.shading else None,
            store=SummaryStore.of(catalog.filter(~pl.col("day").is_in(self.test)), self.day),
            unreplayed=unreplayed,
        ).hearing(self.notice_delay)

    @property
    def safe_trials(self) -> list[str]:
        """The runs, in order, that find a safe policy; none if there is already a champion."""
        return [] if self.parent else list(SAFE_TRIALS)

    @property
    def seed_trials(self) -> list[str]:
        """The runs from which the candidate is chosen. They follow the safe ones, in any order."""
        learn = self.settings.learn
        if self.test_episodes < self.settings.gate.min_episodes:
            return []
        seeds = 1 if learn.algorithm in ("pacer", "pid", "resolver") else learn.seeds
        return [f"seed-{learn.seed + offset}" for offset in range(seeds)]

    @property
    def split(self) -> Split:
        return Split(self.training, self.reserve, self.validation, self.test)

    def days_by_use(self) -> dict[str, list[str]]:
        parts = self.split._asdict().items()
        return {use: [day.isoformat() for day in days] for use, days in parts if days}


@dataclass(frozen=True)
class Planned:
    """The plan stage's result when there is something to train."""

    folder: Path
    """Holds the `NightPlan`, and whatever the later stages make."""
    safe_trials: list[str]
    seed_trials: list[str]
    trains: Literal[True] = True


@dataclass(frozen=True)
class Skipped:
    """The plan stage's result when there is nothing to train."""

    verdict: str
    reason: str
    trains: Literal[False] = False


def plan_training(
    workspace: Workspace, checked: CheckedDays, has_champion: bool
) -> Planned | Skipped:
    """Stores the night's plan, unless its day is broken or the same plan has been carried out."""
    if checked.faults and has_champion and not _is_unfinished_first_night(workspace, checked):
        return Skipped("kept", f"nothing was trained, since {checked.why_broken}")
    plan = _new_plan(workspace, checked)
    folder = plan.folder(workspace)
    if (folder / RECORD).exists():
        return Skipped("unchanged", "nothing is new since the last run, so nothing was trained")
    plan.save(folder)
    workspace.commit()
    stored = NightPlan.read(folder)
    return Planned(folder, stored.safe_trials, stored.seed_trials)


def _is_unfinished_first_night(workspace: Workspace, checked: CheckedDays) -> bool:
    """Whether the champion comes from a first night that was cut short, which must be finished."""
    try:
        folder = _new_plan(workspace, checked).folder(workspace)
    except NotEnoughDataError:
        return False
    unfinished = (folder / PLAN).exists() and not (folder / RECORD).exists()
    return unfinished and NightPlan.read(folder).parent is None


def _new_plan(workspace: Workspace, checked: CheckedDays) -> NightPlan:
    settings, checked = workspace.settings, _without_stopped(workspace, checked)
    split = _split(checked, settings.gate)
    day, registry = max(checked.builds), Registry(workspace)
    parent = champion_as_of(registry, day)
    return NightPlan(
        day=day,
        **split._asdict(),
        test_episodes=sum(checked.episodes[d] for d in split.test),
        builds={
            d: checked.builds[d].relative_to(workspace.derived).as_posix() for d in checked.episodes
        },
        left_out=checked.campaigns.left_out,
        lake_versions=checked.lake_versions,
        parent=parent,
        parent_response=Response(**registry.manifest(parent)["response"]) if parent else None,
        notice_delay=usual_notice_delay(workspace, split.before_test),
        settings=settings,
    )


def _without_stopped(workspace: Workspace, checked: CheckedDays) -> CheckedDays:
    """A campaign-day that its bidder cut short would teach that its evening has no auctions."""
    audited = without(read_audits(workspace, checked.episodes), checked.campaigns.left_out)
    stopped = audited.filter(cause=Cause.STOPPED).group_by("day").agg("campaign_id")
    left_out, episodes = dict(checked.campaigns.left_out), dict(checked.episodes)
    for day, campaigns in stopped.iter_rows():
        left_out[day] = sorted([*left_out.get(day, []), *campaigns])
        episodes[day] -= len(campaigns)
    return replace(
        checked,
        episodes={day: count for day, count in episodes.items() if count > 0},
        campaigns=replace(checked.campaigns, left_out=dict(sorted(left_out.items()))),
    )


def _split(checked: CheckedDays, gate: GateSettings) -> Split:
    if (count := len(checked.episodes)) < _MIN_DAYS:
        failed = [check for check in checked.checks if not check.passed]
        broken = "".join(f" {check.day} is left out: {check.finding}." for check in failed[:3])
        raise NotEnoughDataError(
            f"Too little data: {count} of the logged days can be replayed, and a night needs "
            f"{_MIN_DAYS}, one each to train, to choose and to test on. A day can be replayed "
            f"if a campaign's budget could have bought some value in it.{broken}"
        )
    return Split.of(checked.episodes, gate)
