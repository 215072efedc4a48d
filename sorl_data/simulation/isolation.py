"""Keeps simulated logs and policies apart from real ones."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from sorl_data import lake
from sorl_data.errors import SorlError
from sorl_data.registry import Registry
from sorl_data.settings.ingest import IngestSettings
from sorl_data.settings.operations import OperationsSettings
from sorl_data.settings.serving import ServingSettings
from sorl_data.simulation.record import Simulation
from sorl_data.simulation.scenario import Scenario
from sorl_data.storage.files import temporary_folder
from sorl_data.workspace import Workspace

_WEBHOOK_VARIABLE = "SORL_WEBHOOK_URL"


def simulated_logs(workspace: Workspace) -> Path:
    return workspace.simulated_inbox


def claim(workspace: Workspace, scenario: Scenario) -> Simulation:
    """The workspace's simulation so far. Refuses a workspace that holds anything else."""
    simulation = Simulation.read(workspace)
    files = [*_ingested_files(workspace), *filter(Path.is_file, workspace.inbox.rglob("*"))]
    if simulation is None:
        foreign = bool(files or Registry(workspace).statuses() or _has_tables(workspace))
    else:
        # By the folders' names, since a workspace can be moved.
        own = simulated_logs(workspace).parts[-2:]
        foreign = any(f.parent.parts[-2:] != own and not f.name.startswith(".") for f in files)
    if foreign:
        raise SorlError(
            f"{workspace.root} holds logs that are not this simulation's, and the two must not "
            "be mixed. Give the simulation a folder of its own with --workspace."
        )
    if simulation is None:
        simulation = Simulation(scenario=scenario)
        simulation.save(workspace)
    if changed := [name for name, value in scenario if value != getattr(simulation.scenario, name)]:
        raise SorlError(
            f"The simulation in {workspace.root} was started with another {' and '.join(changed)}. "
            "Leave that as it was to go on, or give this one its own folder with --workspace."
        )
    return simulation


@contextmanager
def sealed(workspace: Workspace) -> Iterator[Workspace]:
    """The workspace without its ties to production, which a copied sorl.toml would bring along.

    So no simulated policy is published to a serving folder, and no webhook hears of one.
    """
    plain = {
        "ingest": IngestSettings(settle_seconds=0),
        "serving": ServingSettings(),
        "operations": OperationsSettings(),
    }
    webhook = os.environ.pop(_WEBHOOK_VARIABLE, None)
    try:
        yield replace(workspace, settings=workspace.settings.model_copy(update=plain))
    finally:
        if webhook is not None:
            os.environ[_WEBHOOK_VARIABLE] = webhook


@contextmanager
def throwaway(workspace: Workspace) -> Iterator[Workspace]:
    """An empty, sealed workspace with the same settings, which is deleted afterwards."""
    with (
        temporary_folder(workspace.scratch) as folder,
        sealed(replace(Workspace.open(folder), settings=workspace.settings)) as empty,
    ):
        yield empty


def _has_tables(workspace: Workspace) -> bool:
    return any(lake.snapshot(workspace, table).files_by_day for table in lake.TABLES)


def _ingested_files(workspace: Workspace) -> list[Path]:
    with lake.connect(workspace) as connection:
        lake.create_view(connection, lake.snapshot(workspace, "ingests"))
        return [Path(file) for (file,) in connection.table("ingests").select("file").fetchall()]
