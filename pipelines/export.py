"""A policy from the registry into a serving folder."""

from prefect import flow

from sorl_data import registry
from sorl_data.flows.tasks import TaskRunner


@flow(name="sorl-export")
def export(workspace: str, to: str, policy: str = "champion") -> str:
    return TaskRunner(workspace).run(registry.export, to, policy)
