"""The derived tables, for every day whose inputs have changed."""

from prefect import flow

from sorl_data.datasets.builder import lake_days
from sorl_data.flows.tasks import TaskRunner
from sorl_data.nightly import stages


@flow(name="sorl-build")
def build(workspace: str) -> None:
    runner = TaskRunner(workspace)
    runner.run(stages.build, lake_days(runner.workspace))
