"""The tutorial's commands, as they are printed."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.conftest import QUICK_SETTINGS
from tests.pipelines.conftest import ENVIRONMENT, PATIENCE

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


def test_the_tutorial_goes_from_streams_to_a_served_policy_and_back(tmp_path):
    page = (ROOT / "docs/guides/tutorial.md").read_text()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    script = "\n".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).replace("8000", str(port))
    (tmp_path / "data").symlink_to(ROOT / "data")
    workspace = tmp_path / "tutorial-workspace"
    workspace.mkdir()
    (workspace / "sorl.toml").write_text(QUICK_SETTINGS)

    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with (tmp_path / "printed").open("w") as output:
        shell = subprocess.Popen(
            ["bash", "-e", "-c", script],
            cwd=tmp_path,
            env=ENVIRONMENT | {"PATH": path, "NO_PROXY": "localhost", "no_proxy": "localhost"},
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        code = shell.wait(PATIENCE)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    printed = (tmp_path / "printed").read_text()
    assert code == 0 and "Traceback" not in printed, printed

    served, handed_back = map(json.loads, re.findall(r'\{[^{}]*"mine"[^{}]*\}', printed))
    assert served["mine"] and served["multiplier"] > 0
    assert served["policy_id"] in (workspace / "reports/latest.html").read_text()
    assert (handed_back["mine"], handed_back["multiplier"]) == (False, None)
