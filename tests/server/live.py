"""A workspace with policies to serve, and the real command serving it on loopback."""

import json
import re
import subprocess
import sys
import time
from contextlib import contextmanager

from sorl_data.registry import Registry
from sorl_data.workspace import Workspace
from tests.serving.models import register


def serving_workspace(folder, settings="", **model):
    """Three policies, of which the first two were promoted in turn."""
    root = folder / "workspace"
    root.mkdir()
    common = "[ingest]\nsettle_seconds = 0\n[serving]\npoll_seconds = 0.02\n"
    (root / "sorl.toml").write_text(common + settings)
    workspace = Workspace.open(root)
    for policy_id in [register(workspace, seed, **model) for seed in range(3)][:2]:
        Registry(workspace).promote(policy_id, "a test")
    return workspace


def running_server(workspace, *options):
    command = [sys.executable, "-m", "sorl_data", "serve", "--port", "0", "-w", workspace.root]
    return running([*command, *options])


@contextmanager
def running(command, cwd=None):
    """Yields a server's process, with what it has `said`, and its address."""
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=cwd) as process:
        try:
            process.said = ""
            while not (address := re.search(r"http://\S+", process.said)):
                line = process.stderr.readline()
                assert line, process.said
                process.said += line
            yield process, address[0]
        finally:
            process.kill()


def as_body(request):
    history = [step._asdict() for step in request["history"]]
    return request | {"day": request["day"].isoformat(), "history": history}


def records(workspace):
    files = sorted(workspace.inbox.glob("decisions/*.jsonl"))
    return [json.loads(line) for file in files for line in file.read_text().splitlines()]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.01)
