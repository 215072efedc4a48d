import json
import os
import subprocess
import sys
import uuid
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

import pytest
from hypothesis import settings

from sorl_data.workspace import Workspace
from tests import buckets

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# Trained weights differ between processors, and so does the policy that wins a night. No test may
# depend on either. Every training run takes this seed, so another value stands in for another
# machine.
TRAINING_SEED = int(os.environ.get("SORL_TEST_SEED", "0"))

# A test that uses one of these, even through another fixture, is slow.
SLOW_FIXTURES = {
    "trained_workspace",
    "undisturbed",
    "schedule",
    "s3_endpoint",
    "sorl",
    "wheel",
    "outside_data",
}


@pytest.hookimpl(tryfirst=True)  # Before `-m` chooses by the marks.
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture
def workspace(tmp_path):
    return Workspace.open(tmp_path / "workspace")


@pytest.fixture
def sorl(workspace):
    """Runs the real command on the test's workspace, and checks its exit code."""

    def run(*arguments, code=0):
        result = subprocess.run(
            [sys.executable, "-m", "sorl_data", *map(str, arguments)],
            env=os.environ | {"SORL_WORKSPACE": str(workspace.root)},
            cwd=workspace.root.parent,
            capture_output=True,
            text=True,
            check=False,
        )
        assert result.returncode == code, result.stderr
        assert "Traceback" not in result.stderr, result.stderr
        return result

    run.json = lambda *arguments: json.loads(run(*arguments, "--output", "json").stdout)
    return run


@pytest.fixture(scope="session")
def s3_endpoint():
    with buckets.s3_server() as endpoint:
        yield endpoint


@pytest.fixture
def bucket(s3_endpoint, tmp_path, monkeypatch):
    """The URL of an empty bucket, which this process and its children can reach."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in buckets.environment(s3_endpoint).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("SORL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("SORL_SPOOL", str(tmp_path / "spool"))
    return buckets.new_bucket(s3_endpoint)


@pytest.fixture
def new_machine(bucket, tmp_path, monkeypatch):
    """Opens a workspace in the bucket with an empty cache, as another process would."""

    def opened(location=f"{bucket}/ws"):
        monkeypatch.setenv("SORL_CACHE", str(tmp_path / f"cache-{uuid.uuid4().hex}"))
        return Workspace.open(location)

    return opened


@pytest.fixture(scope="session")
def outside_data():
    """Public logs whose licences keep them out of this repository."""
    beside = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("SORL_PUBLIC_LOGS", beside))
    if not folder.is_dir():
        pytest.skip("the public iPinYou and AuctionNet logs are not in SORL_PUBLIC_LOGS")
    return folder


QUICK_SETTINGS = f"""
steps_per_day = 24
[learn]
seed = {TRAINING_SEED}
seeds = 1
rounds = 2
updates_per_round = 100
replayed_days = 80
# On four small campaigns, luck must not decide whether there is a champion.
[gate]
max_campaign_loss = 1
[rollout]
if_undecided = "promote"
"""
FIRST_DAY = date(2026, 3, 1)


def small_market(seed=0, **changes):
    from sorl_data.market import PRESETS, Market

    config = {"campaigns": 4, "steps_per_day": 24, "impressions_per_step": 250} | changes
    return Market(replace(PRESETS["default"], **config), seed)


def workspace_with_logs(folder, market, days=10, settings=QUICK_SETTINGS):
    """An even pacer's days from FIRST_DAY on, waiting in the inbox."""
    folder.mkdir(parents=True)
    (folder / "sorl.toml").write_text(settings)
    workspace = Workspace.open(folder)
    for offset in range(days):
        market.run_day(FIRST_DAY + timedelta(offset), market.even_pacer()).write(workspace.inbox)
    return workspace


@pytest.fixture(scope="session")
def trained_workspace(tmp_path_factory):
    """`small_market()` after its first night. Copy it before changing it."""
    from sorl_data.nightly import run_night

    workspace = workspace_with_logs(tmp_path_factory.mktemp("trained") / "ws", small_market())
    run_night(workspace)
    return workspace
