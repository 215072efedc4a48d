import os
import re
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta

import httpx
import pytest

from sorl_data.nightly.health.days import today
from sorl_data.workspace import Workspace
from tests.nightly.logs import deliver, new_workspace

ENVIRONMENT = {
    name: value for name, value in os.environ.items() if not name.startswith(("PREFECT_", "SORL_"))
} | {"DO_NOT_TRACK": "1", "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false"}
# Seconds. Only a hang should reach it, however busy the machine.
PATIENCE = 900


def wait_for(condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)
    return result


@contextmanager
def started(arguments, log, **environment):
    with log.open("w") as file:
        process = subprocess.Popen(
            [sys.executable, "-m", *map(str, arguments)],
            env=ENVIRONMENT | environment,
            cwd=log.parent,
            stdout=file,
            stderr=file,
        )
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(90)
        finally:
            process.kill()


@dataclass
class Schedule:
    workspace: Workspace
    process: subprocess.Popen
    log: object
    address: str

    def read(self, kind, **filters):
        return httpx.post(f"{self.address}/api/{kind}/filter", json=filters, timeout=60).json()

    def pause_after_one_run(self):
        """A run a minute would slow a busy machine further, and so earn itself more runs."""
        begun = {
            "state": {"type": {"not_any_": ["SCHEDULED"]}},
            "tags": {"all_": ["auto-scheduled"]},
        }
        while self.process.poll() is None:
            time.sleep(2)
            with suppress(httpx.TransportError):
                for run in self.read("flow_runs", flow_runs=begun):
                    url = f"{self.address}/api/deployments/{run['deployment_id']}/pause_deployment"
                    return httpx.post(url, timeout=60).raise_for_status()
        return None


@pytest.fixture(scope="session")
def schedule(tmp_path_factory):
    """A real `sorl schedule`. Other tests use its server while it waits for its minute."""
    folder = tmp_path_factory.mktemp("schedule")
    workspace, log = new_workspace(folder / "ws"), folder / "log"
    deliver(workspace, [today(workspace.settings) - timedelta(ago) for ago in range(5, -1, -1)])
    command = ["sorl_data", "-w", workspace.root, "schedule", "--cron", "* * * * *"]
    with started(command, log, PREFECT_RUNNER_POLL_FREQUENCY="3") as process:

        def address():
            assert process.poll() is None, log.read_text()
            return re.search(r"UI is at (\S+)\n", log.read_text())

        running = Schedule(workspace, process, log, wait_for(address)[1])
        threading.Thread(target=running.pause_after_one_run, daemon=True).start()
        yield running


@pytest.fixture
def shared_server(schedule, monkeypatch):
    monkeypatch.setenv("PREFECT_API_URL", f"{schedule.address}/api")
    return schedule
