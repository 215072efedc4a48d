"""Shows a campaign's logged day step by step, and why each multiplier was what it was."""

import json
import math
from dataclasses import dataclass
from datetime import date, datetime
from functools import cache
from typing import Any

import numpy as np
import polars as pl

from sorl_data import lake
from sorl_data.bidding import explanation
from sorl_data.bidding.arithmetic import NUMBERS
from sorl_data.bidding.caps import Caps
from sorl_data.bidding.day import observe_history
from sorl_data.bidding.history import MULTIPLIER
from sorl_data.bidding.hours import MINUTES, instant
from sorl_data.bidding.state import read_state
from sorl_data.bidding.terms import Terms
from sorl_data.datasets.builder import lake_days
from sorl_data.datasets.catalog import read_steps
from sorl_data.datasets.episodes import load_episodes
from sorl_data.registry import Registry
from sorl_data.replay.totals import select_episodes
from sorl_data.serving import Policy
from sorl_data.serving.requests import epoch_day
from sorl_data.support.arrays import Floats
from sorl_data.support.zones import known_zone
from sorl_data.workspace import Workspace

__all__ = ["Explained", "explain"]

PARTS = ("usual", "pace", "market_level", "target", "steering", "network", "cap", "other", "draw")
_LOGGED = ("step", "policy_id", "action", "auctions", "wins", "value_won", "spend", "money_left")
# A recorded state has six digits, and a log may round its money.
_SAME_STATE = 1e-4


@dataclass(frozen=True)
class Explained:
    """A campaign's day, with the parts of each step's multiplier."""

    campaign_id: str
    day: date
    terms: dict[str, float | None]
    """The budget, the targets and the bid cap, as the lake has them."""
    steps: list[dict[str, Any]]
    """A row per step, with the columns that docs/guides/forecast.md lists."""


def explain(
    workspace: Workspace, campaign: str, day: date | None = None, policy: str | None = None
) -> Explained:
    """Works out a logged day's decisions again, and splits each multiplier into its parts.

    A step is explained for the policy that the `decisions` table says decided it. Where no stored
    policy did, it is explained as the champion would have decided it, after the same earlier steps.

    Args:
        workspace: The workspace with the logs and the policies.
        campaign: The campaign's id.
        day: The day. Default: the last logged one.
        policy: Explains this policy at every step instead: its id, champion, canary or latest.

    Returns:
        The day's terms and steps. The parts of a step add up to its `explained_multiplier`. They
        are None if there is no policy to explain.

    Raises:
        SorlError: The campaign has no impressions on that day, or there is no such policy.
    """
    day = day or max(lake_days(workspace), default=date.min)
    episode = select_episodes(workspace, campaign, day, day)
    terms = episode.select(Terms._fields).row(0, named=True)
    count, registry = workspace.settings.steps_per_day, Registry(workspace)
    logged = load_episodes(episode, count)
    history, open_share = logged.logged[0], logged.open_share[0]
    history[:, MULTIPLIER] = pl.Series(history[:, MULTIPLIER]).fill_nan(0).to_numpy()
    decisions, stored = _decisions(workspace, campaign, day), registry.statuses()
    chosen, champion = policy and registry.resolve(policy), registry.champion()
    load, caps = cache(registry.policy), Caps(**workspace.settings.serving.caps)
    zone = known_zone(terms["timezone"])
    start, end = (instant(day, minute, zone) for minute in (0, MINUTES))

    steps = []
    for row in read_steps(episode, _LOGGED).drop("row").sort("step").to_dicts():
        step, decision = row["step"], decisions.get(row["step"], {})
        decider = decision.get("policy_id")
        policy_id = chosen or (decider if decider in stored else champion)
        recorded = decision if policy_id and policy_id == decider else {}
        parts: dict[str, Any] = dict.fromkeys(("explained_multiplier", *PARTS))
        if policy_id and open_share[step]:
            load(policy_id).model.require_steps(count)
            parts = _parts(
                load(policy_id), campaign, day, terms, history[:step], open_share, recorded, caps
            )
        begins = datetime.fromtimestamp(start + (end - start) * step / count, zone)
        steps.append(
            {"step": step, "time": f"{begins:%H:%M}"}
            | {"multiplier" if name == "action" else name: value for name, value in row.items()}
            | {"explained_policy": policy_id, "recorded": bool(recorded)}
            | parts
        )
    return Explained(campaign, day, terms, steps)


def _decisions(workspace: Workspace, campaign: str, day: date) -> dict[int, dict[str, Any]]:
    with lake.connect(workspace) as connection:
        lake.create_view(connection, lake.snapshot(workspace, "decisions"), days=[day])
        rows = connection.sql("FROM decisions WHERE campaign_id = ?", params=[campaign]).pl()
    return {row["step"]: row for row in rows.to_dicts()}


def _parts(
    policy: Policy,
    campaign: str,
    day: date,
    terms: dict[str, Any],
    history: Floats,
    open_share: Floats,
    recorded: dict[str, Any],
    caps: Caps,
) -> dict[str, float]:
    """The parts of the multiplier that was `recorded` or, with no record, that would be planned."""
    model = policy.model
    profile = model.profile_on(model.row_of(campaign), day.weekday()).within(open_share, NUMBERS)
    plain = Terms.of_row(terms).max_cost_per_value(profile, NUMBERS)
    target = profile.steered_cost(Terms.of_row(terms), epoch_day(day), NUMBERS)
    budget = terms["budget"] if recorded.get("budget") is None else recorded["budget"]
    step, today = len(history), observe_history(np.pad(history, ((0, 0), (0, 1))), budget, profile)
    state = read_state(NUMBERS, today, step, budget, target, profile)
    planned: Any = model.plan(state, profile, recorded.get("density") is not None, NUMBERS)
    found = explanation.explain(state, step, profile, planned, planned, NUMBERS)
    unsteered = read_state(NUMBERS, today, step, budget, plain, profile)
    by_target = explanation.explain(unsteered, step, profile, planned, planned, NUMBERS).target

    last = history[-1, MULTIPLIER] if len(history) else 0.0
    capped = NUMBERS.clip(math.exp(planned), *caps.bounds(last, NUMBERS))
    sent = float(recorded["multiplier"]) if "multiplier" in recorded else capped
    before_draw = recorded.get("planned_multiplier") or sent
    # With the same state, a plan can differ only by a cap, which may have come with the request.
    if _is_recorded_state(recorded, model.features, model.shown(state.features)):
        capped = before_draw
    by_steering = found.target - by_target
    logs = np.cumsum(
        [found.usual, found.pace, found.market_level, by_target, by_steering, found.network]
    )
    levels = [0.0, *np.exp(logs), capped, before_draw, sent]
    return {"explained_multiplier": sent, **dict(zip(PARTS, np.diff(levels).tolist(), strict=True))}


def _is_recorded_state(recorded: dict[str, Any], names: tuple[str, ...], features: Floats) -> bool:
    try:
        state = json.loads(recorded["state"])
        return bool(np.allclose([state[name] for name in names], features, atol=_SAME_STATE))
    except (KeyError, TypeError, ValueError):
        return False
