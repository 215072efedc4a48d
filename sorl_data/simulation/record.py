"""What a simulation has found so far. It is saved after every night."""

from datetime import date
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from sorl_data.errors import SorlError
from sorl_data.simulation.fresh_days import Outcome
from sorl_data.simulation.scenario import Scenario
from sorl_data.storage.files import write_atomically
from sorl_data.workspace import Workspace


class SimulatedNight(BaseModel):
    """One night's verdict, and what its policies are truly worth."""

    day: date
    verdict: str
    reason: str
    champion: str
    """The even pacer's id, while no policy has taken over from it."""
    candidate: str | None
    outcome: Outcome
    """The champion's, on the fresh days."""
    replay_value: float | None
    """The champion's R/R* on the night's test days."""
    exploration_cost: float
    """The share of the champion's true value that exploring loses."""
    candidate_value: float | None
    """The candidate's true value, promoted or not."""
    q_change: float | None
    """How far the candidate's Q lies from the last night's candidate's, as a share."""


class Simulation(BaseModel):
    """The nights so far. `rows()` gives them as a table, and `draw(path)` as a figure."""

    format_version: Literal[1] = 1
    scenario: Scenario
    references: dict[str, Outcome] = {}
    """The even pacer that wrote the first logs, and the first night's USCB."""
    nights: list[SimulatedNight] = []

    @classmethod
    def read(cls, workspace: Workspace) -> "Simulation | None":
        path = workspace.simulation_record
        try:
            return cls.model_validate_json(path.read_bytes()) if path.exists() else None
        except ValidationError:
            raise SorlError(
                f"{path} is damaged, or from a later release. Simulate in a new workspace."
            ) from None

    def save(self, workspace: Workspace) -> None:
        write_atomically(workspace.simulation_record, self.model_dump_json(indent=2))

    def converged(self, tolerance: float) -> bool:
        change = self.nights[-1].q_change if self.nights else None
        return change is not None and change < tolerance

    def rows(self) -> list[dict[str, Any]]:
        return [
            {"night": number, "day": night.day, "verdict": night.verdict}
            | {"champion": night.champion, "true_value": night.outcome.share}
            | night.model_dump(
                include={"replay_value", "exploration_cost", "candidate_value", "q_change"}
            )
            for number, night in enumerate(self.nights, 1)
        ]

    def draw(self, path: Path) -> None:
        from sorl_data.simulation.figure import draw_nights

        draw_nights(self.rows(), self.references, path)
