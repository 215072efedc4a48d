"""The derived tables, for every day whose inputs have changed."""

from prefect import flow

from sorl_data.datasets.builder import lake_days

from . import tasks


@flow(name="sorl-build")
def build(workspace: str) -> None:
    tasks.build(workspace, lake_days(tasks.open_workspace(workspace)))
