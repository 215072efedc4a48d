"""Tries a stored policy in the market, and changes nothing in its workspace."""

import logging
from pathlib import Path
from typing import Any

from sorl_data.estimate.response import Response
from sorl_data.registry import Registry
from sorl_data.serving import Policy, load
from sorl_data.simulation.choice import choose_scenario
from sorl_data.simulation.fresh_days import FreshDays
from sorl_data.simulation.isolation import throwaway
from sorl_data.simulation.nights import exploration_cost
from sorl_data.simulation.profiling import logged_window, shaded, with_profiles
from sorl_data.simulation.record import Simulation
from sorl_data.simulation.scenario import Scenario
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)


def try_policy(
    workspace: Workspace, reference: str = "champion", scenario: Scenario | None = None
) -> dict[str, Any]:
    """Measures one policy's true value on the scenario's fresh days.

    A policy from other logs knows none of the market's campaigns, so its networks are given
    campaign profiles from the market's own warm days.

    Args:
        workspace: Holds the registry and the settings. Nothing in it changes.
        reference: A policy in the registry, or an exported folder.
        scenario: Default: the workspace's own, or the default market.

    Returns:
        Its `true_value` beside the `even_pacer_value`, its `exploration_cost` and its totals.

    Raises:
        SorlError: There is no such policy, or its day has another number of steps.
    """
    scenario, registry = scenario or choose_scenario(workspace), Registry(workspace)
    is_folder = bool(reference) and Path(reference).is_dir()
    policy = load(reference) if is_folder else registry.policy(reference)
    model, fresh = policy.model, FreshDays(scenario)
    model.require_steps(scenario.market.steps_per_day)
    simulation = Simulation.read(workspace)
    at_home = (
        simulation is not None
        and (simulation.scenario.market, simulation.scenario.seed)
        == (scenario.market, scenario.seed)
        and policy.policy_id in registry.statuses()
    )
    if not at_home:
        logger.info(
            f"Profiling the market's campaigns from {scenario.warm_days} days of an even pacer"
        )
        with throwaway(workspace) as empty:
            window = logged_window(empty, scenario, fresh.market, fresh.market.even_pacer())
            window = shaded(window) if model.shading else window
            model = with_profiles(model, window, Response(**policy.manifest["response"]))
    policy = Policy(model, policy.manifest)
    outcome = fresh.serve(policy)
    return {
        "policy_id": policy.policy_id,
        "profiles": "its own" if at_home else "from the market's logs",
        "true_value": outcome.share,
        "even_pacer_value": fresh.serve(fresh.market.even_pacer()).share,
        "exploration_cost": exploration_cost(fresh, policy, outcome),
        "conversions": outcome.conversions,
        "revenue": outcome.revenue,
        "spend": outcome.spend,
    }
