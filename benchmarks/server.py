"""How long `/decide` takes beside the largest legal batches, and what an illegal one costs.

    python benchmarks/server.py --seconds 20

Requests are due every 20 ms, and each is timed from when it was due. So a stall counts against
every request that it holds up. `--source` names another checkout, whose server is then measured.
"""

import argparse
import json
import os
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import psutil

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT))

from sorl_data.serving.artifact import write_artifact  # noqa: E402
from sorl_data.settings.serving import ServingSettings  # noqa: E402
from tests import buckets  # noqa: E402
from tests.server.live import running  # noqa: E402
from tests.serving.models import random_model  # noqa: E402

STEPS, EVERY_SECONDS, CLIENTS = 96, 0.02, 16
LIMITS = ServingSettings()
BARE = {"campaign_id": "007", "day": "2026-03-02"}
FLIGHT = {"start_day": "2026-03-01", "end_day": "2026-03-30", "budget": 45_000}
STEP = {
    "multiplier": 41.123456789,
    "auctions": 310,
    "value_offered": 4.2123456789,
    "wins": 28,
    "value_won": 0.6123456789,
    "spend": 15.123456789,
    "mean_market_price": 0.512345678901,
}
SINGLE = json.dumps(BARE | {"budget": 1500, "step": 48, "spent": 700, "last_step": STEP}).encode()


def batch_of(requests: list[dict]) -> bytes:
    body = json.dumps({"requests": requests}, separators=(",", ":")).encode()
    assert len(body) <= LIMITS.max_body_mb * 1e6
    return body


def largest_batches() -> dict[str, bytes]:
    ids = [BARE | {"campaign_id": f"c{n}"} for n in range(LIMITS.max_batch)]
    flight = {"flight": FLIGHT | {"spent_before_today": 1500}}
    return {
        "whole histories": batch_of(
            [each | {"budget": 1500, "history": [STEP] * (STEPS - 1)} for each in ids]
        ),
        "flights at every step": batch_of(
            [each | flight | {"step": n % STEPS, "spent": n % STEPS} for n, each in enumerate(ids)]
        ),
    }


def post(connection: HTTPConnection, path: str, body: bytes) -> int:
    connection.request("POST", path, body, {"Content-Type": "application/json"})
    answer = connection.getresponse()
    answer.read()
    return answer.status


def repeat(host: str, path: str, body: bytes, stopping: threading.Event) -> list[float]:
    """Sends one after another, and returns the time that each took."""
    times = []
    with closing(HTTPConnection(host)) as connection:
        while not stopping.is_set():
            started = time.perf_counter()
            assert post(connection, path, body) == 200
            times.append(time.perf_counter() - started)
    return times


def latencies(host: str, seconds: float) -> str:
    own, started = threading.local(), time.perf_counter()

    def ask(due: float) -> float:
        own.connection = getattr(own, "connection", None) or HTTPConnection(host)
        assert post(own.connection, "/decide", SINGLE) == 200
        return time.perf_counter() - due

    with ThreadPoolExecutor(CLIENTS) as pool:
        asked = []
        for due in started + np.arange(0, seconds, EVERY_SECONDS):
            time.sleep(max(due - time.perf_counter(), 0))
            asked.append(pool.submit(ask, due))
    middle, tail, worst = 1000 * np.percentile([each.result() for each in asked], [50, 99, 100])
    return f"p50 {middle:.0f} ms, p99 {tail:.0f} ms, worst {worst:.0f} ms"


def cost_of(host: str, path: str, body: bytes, server: psutil.Process) -> str:
    def usage() -> np.ndarray:
        family = [server, *server.children()]
        return np.sum([(sum(one.cpu_times()[:2]), one.memory_info().rss) for one in family], axis=0)

    before = peak = usage()
    with ThreadPoolExecutor(1) as pool, closing(HTTPConnection(host)) as connection:
        status = pool.submit(post, connection, path, body)
        while not status.done():
            time.sleep(0.01)
            peak = np.maximum(peak, usage())
    seconds, memory = peak - before
    return f"{status.result()} after {seconds:.2f} CPU s and {memory / 1e6:.0f} MB"


def measure(host: str, server: psutil.Process, seconds: float) -> None:
    too_many = batch_of([BARE | {"budget": 1}] * 550_000)
    too_long = json.dumps(BARE | {"budget": 1, "history": [STEP] * 170_000}).encode()
    print("550,000 requests in a batch:", cost_of(host, "/decide_many", too_many, server))
    print("170,000 steps in a request:", cost_of(host, "/decide", too_long, server))
    print("Alone:", latencies(host, seconds / 4))
    for name, body in largest_batches().items():
        with ThreadPoolExecutor(1) as pool:
            batches = pool.submit(repeat, host, "/decide_many", body, stopping := threading.Event())
            try:
                figures = latencies(host, seconds)
            finally:
                stopping.set()
        each = np.mean(batches.result())
        print(f"Beside {name} ({len(body) / 1e6:.1f} MB, {each:.1f} s a batch): {figures}")
    with ThreadPoolExecutor(CLIENTS) as pool:
        threading.Timer(seconds / 4, (stopping := threading.Event()).set).start()
        times = list(pool.map(lambda _: repeat(host, "/decide", SINGLE, stopping), range(CLIENTS)))
    print(f"{CLIENTS} clients: {sum(map(len, times)) / (seconds / 4):,.0f} decisions a second")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=20, help="For each kind of batch.")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--bucket", action="store_true", help="Record in a bucket on loopback.")
    parser.add_argument("--source", type=Path, default=ROOT)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        manifest, files = random_model(steps=STEPS, width=64).to_artifact()
        write_artifact(Path(folder, "exported"), manifest | {"policy_id": "p"}, files)
        records = "records"
        if given.bucket:
            endpoint = stack.enter_context(buckets.s3_server())
            os.environ |= buckets.environment(endpoint)
            records = buckets.new_bucket(endpoint)
        os.environ |= {"PYTHONPATH": str(given.source.resolve()), "SORL_SPOOL": f"{folder}/spool"}
        program = "from sorl_data.server.standalone import main; main()"
        options = ["--folder", "exported", "--records", records, "--port", "0"]
        options += ["--workers", str(given.workers)] if given.workers else []
        with running([sys.executable, "-c", program, *options], folder) as (server, address):
            measure(address.removeprefix("http://"), psutil.Process(server.pid), given.seconds)
    print(f"The machine's load was {os.getloadavg()[0]:.1f}.")


if __name__ == "__main__":
    main()
