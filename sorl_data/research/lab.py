"""One market after its simulated nights: what every study of the closed loop starts from."""

import hashlib
import logging
from dataclasses import replace
from functools import cached_property
from importlib.metadata import version
from typing import Any

from sorl_data.bidding.actor import Actor
from sorl_data.datasets.builder import build
from sorl_data.datasets.catalog import read_catalog
from sorl_data.estimate.response import Response
from sorl_data.learn.training import TrainingSet, train
from sorl_data.registry import Registry
from sorl_data.replay.window import Window
from sorl_data.serving.model import Model
from sorl_data.settings.learn import LearnSettings
from sorl_data.simulation import Scenario, SimulatedNight, Simulation
from sorl_data.simulation.fresh_days import FreshDays
from sorl_data.simulation.nights import run_nights
from sorl_data.simulation.profiling import shaded, with_profiles
from sorl_data.storage.files import write_atomically
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)

_VALIDATE_EVERY = 5
_UNUSED_SETTINGS = {"memory_limit_mb", "ingest", "serving", "operations"}


class Lab:
    """Its workspace lies inside the user's, and is named after its inputs, so studies share it."""

    def __init__(
        self,
        parent: Workspace,
        scenario: Scenario,
        nights: int,
        fresh: FreshDays | None = None,
        label: str = "",
    ) -> None:
        """`fresh` gives a market of real auctions, and `label` then tells it from any other."""
        self.scenario, self.night_count, settings = scenario, nights, parent.settings
        self.fresh = fresh or FreshDays(scenario)
        inputs = (
            label + scenario.model_dump_json() + settings.model_dump_json(exclude=_UNUSED_SETTINGS)
        )
        digest = hashlib.sha256(f"{version('sorl-data')}{inputs}".encode()).hexdigest()[:12]
        root = parent.experiments / f"seed-{scenario.seed}-{digest}"
        # Enough for `sorl sql` to read that workspace.
        toml = f'timezone = "{settings.timezone}"\nsteps_per_day = {settings.steps_per_day}\n'
        write_atomically(root / "sorl.toml", toml)
        self.workspace = replace(Workspace.open(root), settings=settings)

    @cached_property
    def simulation(self) -> Simulation:
        return run_nights(self.workspace, self.night_count, self.scenario, self.fresh, tolerance=0)

    @property
    def nights(self) -> list[SimulatedNight]:
        return self.simulation.nights[: self.night_count]

    @cached_property
    def safe(self) -> str:
        """The first night's safe policy."""
        policy_id = self.nights[0].candidate or self.nights[0].champion
        return Registry(self.workspace).manifest(policy_id)["parent"] or policy_id

    def policy_of(self, night: SimulatedNight) -> str:
        """The night's champion, or the safe policy while the pacer still bids."""
        is_ours = night.champion in Registry(self.workspace).statuses()
        return night.champion if is_ours else self.safe

    @cached_property
    def window(self) -> Window:
        return self.window_of(self.nights[-1])

    def window_of(
        self, night: SimulatedNight, correct: bool = True, inherited: Response | None = None
    ) -> Window:
        days = {day: folder for day, folder in build(self.workspace).items() if day <= night.day}
        steps = self.workspace.settings.steps_per_day
        window = Window.of(read_catalog(days), steps, correct, inherited)
        return shaded(window) if self.workspace.settings.bidding.shading else window

    def model(self, policy_id: str) -> Model:
        return Registry(self.workspace).policy(policy_id).model

    def response_of(self, policy_id: str) -> Response:
        """The correction it was trained with. It misreads profiles that are made with another."""
        return Response(**Registry(self.workspace).manifest(policy_id)["response"])

    def profiled(self, policy_id: str, window: Window) -> Model:
        return with_profiles(self.model(policy_id), window, self.response_of(policy_id))

    def share(self, actor: Actor, window: Window) -> float:
        """The true value of an actor that was trained in `window`."""
        return self.fresh.share(with_profiles(self.model(self.safe), window), actor)

    def training_set(self, window: Window) -> TrainingSet:
        """The market itself is the test, so all days are learnt from, but for a few to validate."""
        days = window.catalog["day"].unique().sort().to_list()
        validation = days[::-_VALIDATE_EVERY]
        training = [day for day in days if day not in validation]
        most = self.workspace.settings.learn.max_episodes
        return TrainingSet.of(window, training, validation, most)

    def train(self, data: TrainingSet, seed: int = 0, **changes: Any) -> Actor:
        """An actor trained from the safe policy, with changes to the workspace's settings."""
        given = self.workspace.settings.learn.model_dump(exclude_unset=True)
        settings = LearnSettings(**given | changes)
        logger.info(f"Training {settings.algorithm} with seed {seed}")
        safe = self.model(self.safe)
        return train(data, settings, seed, safe.actor.as_network(), safe.critic).actor
