import json
import os
import socket
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from unittest import mock

import psutil
import pytest

from sorl_data.errors import SorlError
from sorl_data.flows.scheduling import next_time, was_missed
from sorl_data.flows.server import set_prefect_defaults
from sorl_data.flows.verdicts import as_markdown
from sorl_data.nightly import Night
from sorl_data.records.nights import end_run
from tests.nightly.logs import day, deliver, until
from tests.pipelines.conftest import started, wait_for


def test_nightly_needs_no_server_and_its_own_records_every_task(sorl, workspace, monkeypatch):
    monkeypatch.delenv("PREFECT_API_URL", raising=False)
    deliver(deliver(workspace, [day(1)]), [day(2)], until(12))
    with socket.socket() as dead_proxy:
        dead_proxy.bind(("127.0.0.1", 0))
        for name in ("NO_PROXY", "no_proxy", "http_proxy"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{dead_proxy.getsockname()[1]}")
        result = sorl("nightly", code=1)
    assert result.stdout == ""
    assert result.stderr.splitlines()[-1].startswith("Error: Too little data")
    with closing(sqlite3.connect(workspace.root / "prefect" / "prefect.db")) as database:
        tasks = database.execute("SELECT name, state_type FROM task_run ORDER BY start_time")
        assert [(name.rpartition("-")[0], state) for name, state in tasks] == [
            (name, "COMPLETED")
            for name in ("ingest inbox", "build", "health", "audit", "review canary")
        ] + [("plan", "FAILED"), ("impact model", "COMPLETED"), ("publish", "COMPLETED")]
        edges = database.execute("SELECT task_inputs FROM task_run ORDER BY start_time")
        has_input = [any(json.loads(inputs).values()) for (inputs,) in edges]
        assert has_input[:6] == [False] + [True] * 5
        assert database.execute("SELECT state_type FROM flow_run").fetchall() == [("FAILED",)]
        logged = database.execute("SELECT message FROM log WHERE task_run_id IS NOT NULL")
        assert ("days left out as broken: 2026-03-02.",) in logged.fetchall()
        (verdict,) = database.execute("SELECT data FROM artifact").fetchone()
        assert json.loads(verdict).startswith("# 2026-03-02: failed")


@pytest.mark.slow
def test_the_server_does_not_outlive_a_killed_command(workspace, tmp_path):
    with started(["sorl_data", "-w", workspace.root, "nightly"], tmp_path / "log") as process:
        (server,) = wait_for(psutil.Process(process.pid).children)
        process.kill()

    def gone():
        try:
            return server.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert wait_for(gone, 120)


def test_wrong_usage_and_a_held_lock_are_refused_before_any_server_starts(sorl, workspace):
    sorl("nightly", "--from", day(3), "--to", day(2), code=2)
    sorl("nightly", "--from", day(3), "--day", day(4), code=2)
    with workspace.lock("nightly"):
        assert "Another night" in sorl("nightly", code=1).stderr
    assert not (workspace.root / "prefect").exists()


@pytest.fixture
def with_prefect(workspace):
    with mock.patch.dict(os.environ):
        set_prefect_defaults(workspace)
        yield


@pytest.mark.usefixtures("with_prefect")
def test_cron_is_read_in_its_zone_as_prefect_reads_it():
    noon = datetime(2026, 3, 3, 12, tzinfo=UTC)
    assert next_time("0 3 * * *", "Asia/Tokyo", noon) == datetime(2026, 3, 3, 18, tzinfo=UTC)
    # Thursday the 5th: for Prefect, an odd day or a Monday will do.
    assert next_time("0 3 */2 * 1", "UTC", noon) == datetime(2026, 3, 5, 3, tzinfo=UTC)
    for cron in ("61 3 * * *", "0 3 30 2 *", "0 3 LW * *", "nightly"):
        with pytest.raises(SorlError, match="is not a schedule"):
            next_time(cron, "UTC", noon)
    with pytest.raises(SorlError, match="is not a"):
        next_time("0 3 * * *", "Mars/Base", noon)


@pytest.mark.usefixtures("with_prefect")
def test_a_night_is_missed_if_its_time_passed_or_it_failed(workspace):
    def missed(hours_on):
        moment = datetime.now(UTC) + timedelta(hours=hours_on)
        return was_missed(workspace, "0 * * * *", "UTC", moment)

    assert not missed(2)
    end_run(workspace, Night("2026-03-01", "kept", "", None))
    assert (missed(-1), missed(2)) == (False, True)
    end_run(workspace, Night("2026-03-02", "failed", "", None))
    assert missed(-1)


def test_text_from_logs_stays_text_in_the_verdict():
    details = {"failures": [], "health": [], "rollout": None, "impact": None}
    page = as_markdown(Night("2026-03-01", "kept", "<img>\n# ![a](b)", None, details=details))
    assert r"\<img\> \# \!\[a\](b)" in page
