"""Uploads to a bucket over a slow link, and through an outage. It mostly waits.

python benchmarks/network.py --megabits 20
"""

import argparse
import os
import sys
import threading
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from faults.network import link_to

from sorl_data.storage import objects
from sorl_data.storage.locations import locate
from tests import buckets

FILES, MEGABYTES = 8, 21


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabits", type=float, default=20)
    parser.add_argument("--outage", type=float, default=50, help="In seconds.")
    given = parser.parse_args()
    # moto's one thread would take the parts one after another.
    with buckets.s3_server("seaweedfs") as endpoint, link_to(endpoint, given.megabits) as link:
        os.environ |= buckets.environment(link.endpoint)
        folder = locate(buckets.new_bucket(endpoint), "The bucket")
        content, started = os.urandom(MEGABYTES * 10**6), time.monotonic()
        objects.in_parallel(lambda n: objects.write(folder / str(n), content), range(FILES))
        seconds, least = time.monotonic() - started, FILES * MEGABYTES * 8 / given.megabits
        assert all(objects.read(folder / str(n)) == content for n in range(FILES))
        print(
            f"{FILES} files of {MEGABYTES} MB at {given.megabits:g} Mbit/s: {seconds:.0f} s, "
            f"where the link needs {least:.0f} s"
        )

        link.is_down, started = True, time.monotonic()
        threading.Timer(given.outage, setattr, [link, "is_down", False]).start()
        assert objects.create(folder / "late", b"1")
        print(f"A write through {given.outage:g} s of silence: {time.monotonic() - started:.0f} s")


if __name__ == "__main__":
    main()
