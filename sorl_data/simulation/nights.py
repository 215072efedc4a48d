"""The loop: serve a day, log it, run the night, export the champion, and measure it."""

import logging
from collections.abc import Mapping
from datetime import date
from pathlib import Path

import numpy as np

from sorl_data.bidding.network import Network, advantages
from sorl_data.errors import SorlError
from sorl_data.market import Bidder, Market
from sorl_data.nightly import Night, read_nights, run_night
from sorl_data.registry import Registry
from sorl_data.registry.export import publish_to
from sorl_data.serving import Policy
from sorl_data.serving.model import Model
from sorl_data.serving.routing import load_rollout
from sorl_data.simulation.choice import choose_scenario
from sorl_data.simulation.delivery import deliver, is_delivered
from sorl_data.simulation.fresh_days import FreshDays, Outcome
from sorl_data.simulation.isolation import claim, sealed
from sorl_data.simulation.record import SimulatedNight, Simulation
from sorl_data.simulation.scenario import Scenario
from sorl_data.storage.locks import Lock
from sorl_data.support.arrays import TINY
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)

# Both chosen by hand on the simulated market.
TOLERANCE = 0.02
_COMPARED_SHIFTS = np.linspace(-0.3, 0.3, 7)


def simulate(
    workspace: Workspace,
    nights: int = 5,
    scenario: Scenario | None = None,
    tolerance: float = TOLERANCE,
) -> Simulation:
    """Serves a day, runs its night and measures the champion, night after night.

    Args:
        workspace: An empty one, or one that this simulation has used.
        nights: How many nights it should have had in all.
        scenario: Default: the workspace's own, or the default market.
        tolerance: It stops early once Q changes by under this share from night to night.

    Returns:
        Every night so far, with its true values.

    Raises:
        SorlError: The workspace holds other logs or another scenario, or a night failed.
    """
    scenario = scenario or choose_scenario(workspace)
    return run_nights(workspace, nights, scenario, FreshDays(scenario), tolerance)


def run_nights(
    workspace: Workspace, nights: int, scenario: Scenario, fresh: FreshDays, tolerance: float
) -> Simulation:
    """`simulate`, in the market of `fresh`."""
    workspace.require_folder("A simulation")
    if scenario.market.steps_per_day != workspace.settings.steps_per_day:
        raise SorlError("The market and the workspace must have the same steps_per_day.")
    with workspace.lock(Lock.SIMULATION, wait_seconds=0), sealed(workspace) as workspace:
        simulation = claim(workspace, scenario)
        while len(simulation.nights) < nights and not simulation.converged(tolerance):
            logger.info(f"Night {len(simulation.nights) + 1} of {nights}")
            day = _serve(workspace, simulation, fresh.market)
            night = _run(workspace, day)
            _export(workspace)
            if not simulation.nights:
                simulation.references = _references(Registry(workspace), fresh)
            simulation.nights.append(_measure(Registry(workspace), night, simulation, fresh))
            simulation.save(workspace)
            logger.info(f"  {night.verdict}: true value {simulation.nights[-1].outcome.share:.4f}")
    return simulation


def exploration_cost(fresh: FreshDays, policy: Policy, calm: Outcome) -> float:
    """The share of `calm`, the policy's outcome without exploring, that exploring loses."""
    return 1 - fresh.serve(policy, explore=True).share / calm.share


def q_change(fresh: FreshDays, model: Model, old: Network, new: Network) -> float:
    """The distance between two critics over the size of the old one, where `model` bids.

    Each state's mean is taken out, since only Q's shape in the action decides anything.
    """
    features = fresh.states(model)
    actions = model.actor.as_network()(features)[:, :1] + _COMPARED_SHIFTS
    q = np.stack([advantages(critic, features, actions) for critic in (old, new)])
    before, after = q - q.mean(axis=2, keepdims=True)
    return float(np.abs(after - before).sum() / (np.abs(before).sum() + TINY))


def _serve(workspace: Workspace, simulation: Simulation, market: Market) -> date:
    """Logs the days that the next night still lacks, and returns the last."""
    scenario = simulation.scenario
    for number in range(scenario.warm_days + len(simulation.nights)):
        day = scenario.logged_day(number)
        if is_delivered(workspace, day):
            continue
        if number < scenario.warm_days:
            deliver(workspace, market.run_day(day, market.even_pacer()), market.config)
        elif number == scenario.warm_days + len(simulation.nights) - 1:
            served = market.run_day(day, _served(workspace, market), explore=True)
            deliver(workspace, served, market.config)
    return day


def _export(workspace: Workspace) -> Path:
    publish_to(workspace, workspace.simulation_export, *Registry(workspace).live())
    return workspace.simulation_export


def _served(workspace: Workspace, market: Market) -> Mapping[str, Bidder]:
    # Exported again, in case the user has promoted or rolled back since the last night.
    rollout, incumbent = load_rollout(_export(workspace)), market.even_pacer()
    return {name: rollout.policy_for(name) or incumbent for name in market.campaign_ids}


def _run(workspace: Workspace, day: date) -> Night:
    night = run_night(workspace, day)
    if night.verdict == "unchanged":  # It had finished when the simulation was cut short.
        trained = [own for own in read_nights(workspace) if "days" in own.details]
        night = next((own for own in reversed(trained) if own.day == night.day), night)
    if not (night.champion or night.candidate or "incumbent" in night.details):
        raise SorlError(f"The night of {day} ended without a policy: {night.reason}.")
    return night


def _references(registry: Registry, fresh: FreshDays) -> dict[str, Outcome]:
    references = {"pacer": fresh.serve(fresh.market.even_pacer())}
    for row in registry.rows():
        if row["algorithm"] == "uscb" and row["parent"] is None:
            references["uscb"] = fresh.serve(registry.policy(row["policy_id"]))
    return references


def _measure(
    registry: Registry, night: Night, simulation: Simulation, fresh: FreshDays
) -> SimulatedNight:
    champion_id = fresh.market.even_pacer().policy_id
    outcome, cost = simulation.references["pacer"], 0.0
    if night.champion:
        champion = registry.policy("champion")
        champion_id, outcome = champion.policy_id, fresh.serve(champion)
        cost = exploration_cost(fresh, champion, outcome)
    candidate_value = change = None
    if night.candidate:
        candidate = registry.policy(night.candidate)
        is_champion = night.candidate == champion_id
        candidate_value = outcome.share if is_champion else fresh.serve(candidate).share
        last = simulation.nights[-1].candidate if simulation.nights else None
        if last in registry.statuses():
            old = registry.policy(last).model.critic
            change = q_change(fresh, candidate.model, old, candidate.model.critic)
    return SimulatedNight(
        day=date.fromisoformat(night.day),
        verdict=night.verdict,
        reason=night.reason,
        champion=champion_id,
        candidate=night.candidate,
        outcome=outcome,
        replay_value=night.details.get("test_ratios", {}).get(champion_id),
        exploration_cost=cost,
        candidate_value=candidate_value,
        q_change=change,
    )
