"""Turns what the user asked for into a scenario."""

import tomllib
from dataclasses import replace
from pathlib import Path

from pydantic import ValidationError

from sorl_data.errors import SorlError
from sorl_data.market import PRESETS, MarketConfig
from sorl_data.simulation.record import Simulation
from sorl_data.simulation.scenario import Scenario
from sorl_data.workspace import Workspace


def choose_scenario(
    workspace: Workspace,
    market: str | Path | MarketConfig | None = None,
    seed: int | None = None,
    warm_days: int | None = None,
    fresh_days: int | None = None,
) -> Scenario:
    """Settles which market is simulated, and on which days.

    What is left out comes from the workspace's simulation if it has one, else from the defaults.

    Args:
        workspace: The market's day has its `steps_per_day`.
        market: A preset's name, a TOML file of changes to one, or a config.
        seed: The market's seed.
        warm_days: Days of the even pacer's logs before the first night.
        fresh_days: Days on which true values are measured.

    Raises:
        SorlError: The market is unknown, or a number is out of range.
    """
    workspace.require_folder("A simulation")
    simulation = Simulation.read(workspace)
    base = simulation.scenario if simulation else Scenario()
    config = _read_market(market) if isinstance(market, str | Path) else market or base.market
    config = replace(config, steps_per_day=workspace.settings.steps_per_day)
    given = {"market": config, "seed": seed, "warm_days": warm_days, "fresh_days": fresh_days}
    try:
        return Scenario(**dict(base) | {k: v for k, v in given.items() if v is not None})
    except ValidationError as error:
        problem = error.errors()[0]
        raise SorlError(f"{problem['loc'][0]}: {problem['msg']}.") from None


def _read_market(name: str | Path) -> MarketConfig:
    if name in PRESETS:
        return PRESETS[str(name)]
    choices = ", ".join(PRESETS)
    if not Path(name).is_file():
        raise SorlError(f"No market is called {str(name)!r}. Choose {choices}, or a TOML file.")
    try:
        changes = tomllib.loads(Path(name).read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise SorlError(f"{name} is not valid UTF-8 TOML: {error}") from None
    preset = str(changes.pop("preset", "default"))
    if preset not in PRESETS:
        raise SorlError(f"{name}: preset must be one of {choices}, not {preset!r}.")
    if "steps_per_day" in changes:
        raise SorlError(f"{name}: steps_per_day belongs in the workspace's sorl.toml.")
    if unknown := changes.keys() - vars(PRESETS[preset]).keys():
        raise SorlError(f"{name}: a market has no setting called {', '.join(sorted(unknown))}.")
    for key, value in changes.items():
        if isinstance(value, list) and all(isinstance(end, int | float) for end in value):
            changes[key] = tuple(value)
    return replace(PRESETS[preset], **changes)
