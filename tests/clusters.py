"""A Dask cluster on loopback, for tests and benchmarks."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

_QUIET = {
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "1s",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__GIL__ENABLED": "False",
}
_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
# Only a hang should reach it, however busy the machine.
_PATIENCE_SECONDS = 600


@dataclass
class Cluster:
    folder: Path
    environment: dict
    processes: ExitStack

    @property
    def address(self):
        return json.loads((self.folder / "scheduler.json").read_text())["address"]

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def start_worker(self, name, preload="", core=None):
        """A worker with one thread and a cache of its own. It runs the code `preload` first."""
        (script := self.folder / f"preload_{name}.py").write_text(preload)
        options = ["--nthreads", "1", "--no-nanny", "--local-directory", self.folder / name]
        pin = None if core is None else lambda: os.sched_setaffinity(0, {core})
        return self.start(name, "worker", *options, "--preload", script, preexec_fn=pin)

    def wait_for_workers(self, *names):
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while waiting := [name for name in names if "Registered to" not in self.log(name)]:
            assert time.monotonic() < deadline, self.log(waiting[0])
            time.sleep(0.1)

    def start(self, name, *arguments, **options):
        contact = ["--scheduler-file", self.folder / "scheduler.json"]
        own = {"SORL_CACHE": str(self.folder / name / "cache")}
        with (self.folder / f"{name}.log").open("w") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", "dask", *map(str, [*arguments, *_LOOPBACK, *contact])],
                env=self.environment | _QUIET | own,
                cwd=self.folder,
                stdout=log,
                stderr=log,
                **options,
            )
        self.processes.callback(process.wait)
        self.processes.callback(process.kill)
        return process


@contextmanager
def dask_cluster(folder, environment):
    """Runs a scheduler. It and the workers that are started keep their logs in `folder`."""
    folder.mkdir()
    with ExitStack() as processes:
        cluster = Cluster(folder, dict(environment), processes)
        cluster.start("scheduler", "scheduler", "--port", "0")
        yield cluster
