"""A simulation that takes a few seconds."""

import json
from functools import cache

from typer.testing import CliRunner

import sorl_data.cli.commands.experiment  # noqa: F401  (registers it, and `simulate`)
from sorl_data.cli.app import app
from sorl_data.research.lab import Lab
from sorl_data.simulation import choose_scenario
from sorl_data.workspace import Workspace
from tests.conftest import TRAINING_SEED
from tests.nightly.faults import replacing

# The luck of five test episodes must not decide whether there is a champion.
SETTINGS = f"""
steps_per_day = 12
[learn]
seed = {TRAINING_SEED}
seeds = 1
rounds = 1
updates_per_round = 60
replayed_days = 60
[gate]
confidence = 0.99
[rollout]
if_undecided = "promote"
[serving]
folder = "production"
"""
MARKET = "campaigns = 5\nimpressions_per_step = 400\nprice_wave = [1.5, 2.0]\n"


def tiny_workspace(folder):
    """A workspace, with the market's file beside it as market.toml."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "sorl.toml").write_text(SETTINGS)
    (folder.parent / "market.toml").write_text(MARKET)
    return Workspace.open(folder)


@cache
def shared_lab(base):
    """A workspace, and the two simulated nights that lie inside it."""
    home = tiny_workspace(base / "simulated-lab" / "ws")
    lab = Lab(home, choose_scenario(home, home.root.parent / "market.toml", 3, 4, 4), 2)
    with replacing():
        assert len(lab.nights) == 2
    return home, lab


def sorl_json(*arguments):
    """Runs a command in this process, which has torch loaded already."""
    result = CliRunner().invoke(app, [*map(str, arguments), "-o", "json"], catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)
