"""The derived tables, for every day whose inputs have changed."""

from prefect import flow

from sorl_data.replay.builder import lake_days
from sorl_data.workspace import Workspace

from .stages import TaskStages


@flow(name="sorl-build")
def build(workspace: str) -> None:
    opened = Workspace.open(workspace)
    TaskStages(opened).build(lake_days(opened))
