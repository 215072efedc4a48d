"""Which days a night uses, and for what.

A plan is stored in a folder named after its inputs. Every later stage takes that folder and
leaves its result there, so a stage can run on any machine and a killed night resumes.
"""

import hashlib
from datetime import date
from pathlib import Path

from pydantic import BaseModel, ValidationError

from sorl_data.errors import NotEnoughDataError, SorlError
from sorl_data.nightly.day_selection import Survey
from sorl_data.registry import Registry
from sorl_data.replay.corrected import Response
from sorl_data.replay.episodes import read_catalog
from sorl_data.replay.window import Window
from sorl_data.settings import Settings
from sorl_data.settings.gate import GateSettings
from sorl_data.storage.files import write_atomically
from sorl_data.workspace import Workspace

PLAN = "plan.json"
_MIN_DAYS = 3
RECORDED_SETTINGS = {"timezone", "steps_per_day", "learn", "gate", "exploration"}


class NightPlan(BaseModel):
    day: date
    """The latest healthy day."""
    training: list[date]
    validation: list[date]
    test: list[date]
    test_episodes: int
    builds: dict[date, str]
    """Each day's folder, inside the workspace's derived data."""
    lake_versions: dict[str, int | None]
    parent: str | None
    """The policy that training starts from."""
    parent_response: Response | None = None
    settings: Settings

    @classmethod
    def read(cls, folder: Path) -> "NightPlan":
        try:
            return cls.model_validate_json((folder / PLAN).read_bytes())
        except ValidationError:
            raise SorlError(
                f"{folder / PLAN} is damaged. Delete its folder, and the night starts over."
            ) from None

    def folder(self, workspace: Workspace) -> Path:
        inputs = self.model_dump_json(include={"builds": True, "settings": RECORDED_SETTINGS})
        return workspace.nights / f"{self.day}_{hashlib.sha256(inputs.encode()).hexdigest()[:12]}"

    def save(self, folder: Path) -> None:
        """An earlier plan stays: it names the parent that the finished trials started from."""
        if not (folder / PLAN).exists():
            write_atomically(folder / PLAN, self.model_dump_json(indent=2))

    def window(self, derived: Path, days: list[date]) -> Window:
        steps, correct = self.settings.steps_per_day, self.settings.learn.correct_replay
        catalog = read_catalog({day: derived / self.builds[day] for day in days})
        return Window.of(catalog, steps, correct, self.parent_response)

    def split(self) -> dict[str, list[str]]:
        parts = {"training": self.training, "validation": self.validation, "test": self.test}
        return {name: [day.isoformat() for day in days] for name, days in parts.items()}


def plan_night(workspace: Workspace, survey: Survey) -> NightPlan:
    """Splits the survey's healthy days."""
    settings = workspace.settings
    training, validation, test = _split(survey, settings.gate)
    day, registry = max(survey.builds), Registry(workspace)
    parent = champion_as_of(registry, day)
    return NightPlan(
        day=day,
        training=training,
        validation=validation,
        test=test,
        test_episodes=sum(survey.episodes[d] for d in test),
        builds={
            d: survey.builds[d].relative_to(workspace.derived).as_posix() for d in survey.episodes
        },
        lake_versions=survey.lake_versions,
        parent=parent,
        parent_response=Response(**registry.manifest(parent)["response"]) if parent else None,
        settings=settings,
    )


def champion_as_of(registry: Registry, day: date) -> str | None:
    """The champion or, if it was built from later days, its nearest ancestor that was not."""
    policy_id = registry.champion()
    while policy_id and registry.manifest(policy_id)["day"] > day.isoformat():
        policy_id = registry.manifest(policy_id)["parent"]
    return policy_id


def _split(survey: Survey, gate: GateSettings) -> tuple[list[date], ...]:
    episodes, days = survey.episodes, list(survey.episodes)
    if len(days) < _MIN_DAYS:
        failed = [check for check in survey.checks if not check.passed]
        broken = "".join(f" {check.day} is left out: {check.finding}." for check in failed[:3])
        raise NotEnoughDataError(
            f"Too little data: {len(days)} of the logged days can be replayed, and a night needs "
            f"{_MIN_DAYS}, one each to train, to choose and to test on. A day can be replayed "
            f"if a campaign's budget could have bought some value in it.{broken}"
        )
    tested = max(round(gate.test_share * len(days)), 1)
    while sum(episodes[d] for d in days[-tested:]) < gate.min_episodes and tested < len(days) // 3:
        tested += 1
    validated = max(round(gate.validation_share * len(days)), 1)
    trained = max(len(days) - tested - validated, 1)
    return days[:trained], days[trained:-tested], days[-tested:]
