"""How a night's stages are run. `flows.tasks` has the other way, as Prefect tasks."""

from collections.abc import Callable
from typing import TypeVar, TypeVarTuple, Unpack

from sorl_data.records.nights import Night
from sorl_data.workspace import Workspace

Inputs = TypeVarTuple("Inputs")
Shared = TypeVar("Shared")
Result = TypeVar("Result")
Stage = Callable[[Workspace, Unpack[Inputs]], Result]


class Runner:
    """Calls each stage in this process."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace

    def run(self, stage: Stage[*Inputs, Result], *inputs: *Inputs) -> Result:
        return stage(self.workspace, *inputs)

    def run_each(
        self, stage: Stage[Shared, str, Result], shared: Shared, names: list[str]
    ) -> list[Result]:
        """Runs a stage once for each name. No run needs another, so they may go side by side."""
        return [self.run(stage, shared, name) for name in names]

    def announce(self, night: Night) -> None:
        """Is called as every night ends, a failed one included."""
