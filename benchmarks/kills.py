"""Kills a server under load again and again, then looks for each answered decision in the lake.

    python benchmarks/kills.py disk bucket outage

In `bucket`, the server's own disk is lost with each kill, unless it had warned that records were
waiting there. In `outage`, the bucket falls silent before each kill. SORL_TEST_S3=seaweedfs chooses
that server.
"""

import argparse
import json
import os
import random
import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection, HTTPException
from itertools import count
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from faults.network import link_to

from sorl_data.ingest import ingest
from sorl_data.query import query
from sorl_data.serving.artifact import write_artifact
from sorl_data.workspace import Workspace
from tests import buckets
from tests.server.live import running, wait_until
from tests.serving.models import random_model

CLIENTS = 8


def ask_until_killed(address: str, name: str, answered: list[tuple[str, float]]) -> None:
    connection = HTTPConnection(address.removeprefix("http://"), timeout=60)
    with closing(connection), suppress(OSError, HTTPException):
        for n in count():
            ids = [f"{name}-{n}-{row}" for row in range(1 if n % 4 else 20)]
            batch = [{"campaign_id": id_, "day": "2026-03-02", "budget": 100} for id_ in ids]
            path, body = ("/decide", batch[0]) if n % 4 else ("/decide_many", {"requests": batch})
            connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
            answer = json.loads(connection.getresponse().read())
            decisions = answer.get("decisions", [answer])
            answered += [(each["campaign_id"], each["multiplier"]) for each in decisions]


def trial(kind: str, kills: int, workers: int, folder: Path, stack: ExitStack) -> int:
    manifest, files = random_model().to_artifact()
    write_artifact(folder / "exported", manifest | {"policy_id": "p"}, files)
    records = str(folder / "records")
    if kind != "disk":
        endpoint = stack.enter_context(buckets.s3_server())
        link = stack.enter_context(link_to(endpoint))
        os.environ |= buckets.environment(link.endpoint)
        records = f"{buckets.new_bucket(endpoint)}/records"
    options = ["--folder", folder / "exported", "--records", records, "--workers", str(workers)]
    command = [sys.executable, "-m", "sorl_data.server", "--port", "0", *options]
    answered: list[tuple[str, float]] = []

    def wait_for_more(decisions: int) -> None:
        enough = len(answered) + decisions
        wait_until(lambda: len(answered) >= enough)

    os.environ["SORL_SPOOL"], spooling = str(folder / "spool"), []
    for kill in range(kills):
        with ThreadPoolExecutor(CLIENTS) as pool, running(command) as (server, address):
            clients = [
                pool.submit(ask_until_killed, address, f"{kill}-{n}", answered)
                for n in range(CLIENTS)
            ]
            wait_for_more(200)
            if kind == "outage":
                link.is_down = True
                wait_for_more(400)
            time.sleep(random.uniform(0, 0.1))
            server.kill()
            if "Decisions are waiting" in server.stderr.read():
                spooling.append(kill)
            else:
                shutil.rmtree(folder / "spool", ignore_errors=True)
        for client in clients:
            client.result()
        if kind == "outage":
            link.is_down = False
    with running(command) as (server, _):  # A restart mends a half line, and uploads the spool.
        server.terminate()
        assert server.wait() == 0

    workspace = Workspace.open(folder / "workspace")
    results = ingest(workspace, records, "decisions")
    assert not any(result.quarantined or result.status == "refused" for result in results)
    rows = query(workspace, "select campaign_id, multiplier from decisions").to_pylist()
    lost = len(set(answered) - {tuple(row.values()) for row in rows})
    print(f"{kind}: {kills} kills, {len(answered):,} answered, {lost} lost, {len(results):,} files")
    if spooling:
        print(f"The spool was in use at {len(spooling)} kills, such as {spooling[:5]}.")
    return lost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="+", choices=["disk", "bucket", "outage"])
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--workers", type=int, default=1)
    given, lost = parser.parse_args(), 0
    for kind in given.kinds:
        with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
            lost += trial(kind, given.kills, given.workers, Path(folder), stack)
    sys.exit(lost > 0)


if __name__ == "__main__":
    main()
