"""Scores policies on a night's test days. What follows from the scores is for `rollout` to say."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from datetime import date
from typing import NamedTuple, Self

import polars as pl

from sorl_data.bidding.actor import Actor
from sorl_data.bidding.profiles import Profiles
from sorl_data.estimate.response import Response
from sorl_data.nightly.plan import NightPlan
from sorl_data.nightly.trials import Trial, learning_window
from sorl_data.records.details import CanaryRecord, IncumbentRecord
from sorl_data.registry import Registry
from sorl_data.replay.curves import CurveReplay
from sorl_data.replay.scores import Canary, Stored, score_policies
from sorl_data.replay.window import Window
from sorl_data.rollout.gate import SecondLook
from sorl_data.rollout.incumbent import LoggedBidder
from sorl_data.rollout.intervals import EPISODE, mean_share, pair
from sorl_data.rollout.rivals import judge_canary
from sorl_data.rollout.trials import needs_trial, trial_share
from sorl_data.serving import in_canary
from sorl_data.support.allocators import release_unused_memory
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)

# Chosen by hand: enough to measure what exploring loses, and few enough to replay quickly.
_RECENT_EPISODES = 300


@dataclass(frozen=True)
class GateDays:
    """All of a night's days, the test days included, as the gate's steps read them."""

    workspace: Workspace
    registry: Registry
    plan: NightPlan
    window: Window
    trained_with: Response
    """The correction that tonight's trials learnt with, which has not seen the test days."""
    recent: CurveReplay
    """A sample of the validation and test days."""
    recent_profiles: Profiles
    logged: LoggedBidder

    @classmethod
    def of(cls, workspace: Workspace, plan: NightPlan) -> Self:
        window = plan.window(workspace, list(plan.builds))
        recent = window.curves(plan.validation + plan.test, _RECENT_EPISODES)
        trained_with = learning_window(workspace, plan).response
        profiles = window.profiles(recent.episodes.table, trained_with)
        registry = Registry(workspace)
        ours, incumbent = registry.standing().statuses, plan.settings.incumbent
        logged = LoggedBidder(window, plan.test, lambda tag: incumbent.owns(tag, ours), ours)
        return cls(workspace, registry, plan, window, trained_with, recent, profiles, logged)


class Scored(NamedTuple):
    """One policy's results on the test days."""

    policy: Actor | Stored
    scores: pl.DataFrame
    incumbent: IncumbentRecord | None
    """Against the logged bidder, before the cost of exploring. None if it is not to bid."""


def score(
    days: GateDays, policies: Mapping[str, Actor | Stored], outdone: Collection[str] = ()
) -> dict[str, Scored]:
    """Replays the test days with their budgets, and again with what was really spent.

    Those that are already `outdone` by another skip the second.
    """
    equal_spend = {name: f"{name} at equal spend" for name in policies if name not in outdone}
    everyone = {**policies, **{label: policies[name] for name, label in equal_spend.items()}}
    scores = score_policies(
        days.window,
        days.plan.test,
        everyone,
        days.trained_with,
        at_logged_spend=equal_spend.values(),
        with_steps=True,
    )
    release_unused_memory()
    against = {
        name: days.logged.compare(scores[label], days.plan.settings.gate)
        for name, label in equal_spend.items()
    }
    return {name: Scored(policies[name], scores[name], against.get(name)) for name in policies}


def validated(days: GateDays, trials: list[Trial]) -> list[Trial]:
    """Where campaigns share auctions, the trials with their validation scores when all switch.

    Training judges a policy among rivals who hold still, and may favour one that spoils the market.
    A day's luck is common to all campaigns there, so the days just before count as well.
    """
    actors = {str(place): trial.actor for place, trial in enumerate(trials) if trial.actor}
    latest = days.plan.split.latest_before_test
    if not (actors and days.window.on(latest)["shared"].any()):
        return trials
    window = days.window.without_refits()
    # A day at a time, since a whole market's profiles take much memory.
    by_day = [
        score_policies(window, [day], actors, days.trained_with)
        for day in latest
        if not window.on([day]).is_empty()
    ]
    shares = {place: mean_share(pl.concat(day[place] for day in by_day)) for place in actors}
    release_unused_memory()
    return [
        replace(trial, validation=shares[str(place)]) if trial.actor else trial
        for place, trial in enumerate(trials)
    ]


def as_canary(
    days: GateDays, policy_id: str, own: Scored, rival: Scored | None
) -> CanaryRecord | None:
    """What a canary's trial would do to all campaigns, beside `rival` or else the logged bids.

    None unless there is to be a trial in shared auctions. Elsewhere it leaves the others alone.
    """
    settings, test = days.plan.settings, days.plan.test
    before = (rival.scores if rival else days.logged.scores()).filter(pl.col("stake").is_not_null())
    is_due = settings.rollout.canary_share or needs_trial(
        days.workspace, None if rival else own.incumbent
    )
    names, share = (
        before["campaign_id"].unique(),
        trial_share(days.workspace, policy_id) if is_due else 0,
    )
    chosen = [name for name in names if in_canary(name, policy_id, share)]
    if not chosen:
        return None
    canary = {"canary": Canary(own.policy, chosen, rival and rival.policy)}
    after = score_policies(days.window.without_refits(), test, canary, days.trained_with)["canary"]
    after = after.join(before, on=EPISODE, how="semi", maintain_order="left")
    return judge_canary(
        after, before.select(*EPISODE, "share", "spend"), chosen, settings.gate.confidence
    )


def second_look(days: GateDays, candidate: Scored, rival: Scored) -> SecondLook:
    """Lets the gate replay both policies on earlier days, should it need to."""

    def pair_on(earlier: list[date]) -> pl.DataFrame | None:
        if days.window.on(earlier).is_empty():
            return None
        logger.info(f"The test days cannot tell alone, so {len(earlier)} earlier days are replayed")
        both = {"candidate": candidate.policy, "rival": rival.policy}
        scores = score_policies(days.window.without_refits(), earlier, both, days.trained_with)
        return pair(scores["candidate"], scores["rival"])

    return SecondLook(days.plan.split, pair_on)
