"""What a workspace in a bucket costs, beside the same workspace on disk.

    python benchmarks/bucket.py [--days 7] [--rows 250000]

The bucket is moto's server on loopback, whose own CPU time is not counted. Every step in the bucket
starts with an empty cache. Training is cut short, since it is the same in both places.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

from platform_logs import write_day

from sorl_data.nightly import run_night
from sorl_data.registry import Registry, export
from sorl_data.report import status
from sorl_data.storage import objects
from sorl_data.storage.locations import locate
from sorl_data.workspace import Workspace

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests import buckets

SETTINGS = """
ingest = { settle_seconds = 0 }
learn = { seeds = 1, rounds = 1, updates_per_round = 20, replayed_days = 20 }
"""
CAMPAIGNS = 20


def count_requests() -> list[int]:
    """Returns a list that gains the bytes that each request downloads."""
    real, sizes = objects.request, []

    def request(*arguments):
        sizes.append(0)
        answer = real(*arguments)
        sizes[-1] += len(answer) if isinstance(answer, bytes) else getattr(answer, "size", 0)
        return answer

    objects.request = request
    return sizes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=7)
    parser.add_argument("--rows", type=int, default=250_000, help="a day")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, buckets.s3_server() as endpoint:
        folder = Path(name)
        os.environ.update(buckets.environment(endpoint))
        url = locate(f"{buckets.new_bucket(endpoint)}/ws", "The workspace")
        for place in (folder / "warm-up", folder / "disk", url):
            workspace = Workspace.open(str(place))
            workspace.write_own_file(workspace.settings_file, SETTINGS.encode())
        for day in range(4):
            write_day(folder / "warm-up/inbox", day, 20_000, CAMPAIGNS)
        run_night(Workspace.open(folder / "warm-up"))
        disk, requests = Workspace.open(folder / "disk"), count_requests()

        def deliver(days):
            for day in days:
                write_day(disk.inbox, day, options.rows, CAMPAIGNS)
            for file in sorted(disk.inbox.iterdir()):
                if not objects.stat(url / "inbox" / file.name):
                    objects.write(url / "inbox" / file.name, file)

        def compare(label, step):
            os.environ["SORL_CACHE"] = tempfile.mkdtemp(dir=folder)
            requests.clear()
            seconds = []
            for place in (disk.root, url):
                started = time.process_time()
                step(Workspace.open(str(place)))
                seconds.append(time.process_time() - started)
            print(
                f"{label:<14}{seconds[0]:7.2f} CPU s on disk{seconds[1]:7.2f} in the bucket"
                f"{len(requests):6,} requests{sum(requests) / 1e6:8.1f} MB down",
                flush=True,
            )

        deliver(range(options.days))
        compare("first night", run_night)
        for number, label in enumerate(("second night", "third night")):
            deliver([options.days + number])
            compare(label, run_night)
        if Registry(disk).statuses() != Registry(Workspace.open(str(url))).statuses():
            raise SystemExit("The two workspaces have different policies.")
        compare("status", status)
        compare("export", lambda each: export(each, tempfile.mkdtemp(dir=folder)))
        compare("rollback", lambda each: Registry(each).rollback("a test", to="incumbent"))
        stored = sum(found.size for found in objects.list_objects(url / "_store"))
        stored += sum(found.size for found in objects.list_objects(url / "lake"))
        print(
            f"The same policies in both. Without its inbox, the bucket holds {stored / 1e6:.0f} MB."
        )


if __name__ == "__main__":
    main()
