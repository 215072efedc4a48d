"""How the nightly job's time and memory grow with the logs.

    python benchmarks/nightly.py scale      10 and 100 million rows, from CSV to a verdict
    python benchmarks/nightly.py many       20,000 and 100,000 campaigns of five auctions a day
    python benchmarks/nightly.py history    one more day, after 30 days of logs and after 90
    python benchmarks/nightly.py later      one more day, after 28 small days and after 28 large
    python benchmarks/nightly.py day        one very large day, ingested and built

Each night is a process of its own, without Prefect. All but `later` have the default settings.
"""

import argparse
import resource
import shutil
import tempfile
import time
from pathlib import Path

from ingest import measure
from platform_logs import write_day

from sorl_data.cli.printing import print_note
from sorl_data.datasets.builder import lake_days
from sorl_data.nightly import stages
from sorl_data.nightly.job import one_night
from sorl_data.nightly.runner import Runner
from sorl_data.registry import export
from sorl_data.settings import Settings
from sorl_data.support.allocators import allow_tuning
from sorl_data.workspace import Workspace

# Training would hide what the earlier days cost. And the last day may be a tenth of the others.
_LITTLE_TRAINING = """
learn = { seeds = 1, rounds = 1, updates_per_round = 50, replayed_days = 50 }
health = { min_volume = 0 }
"""


class Timed(Runner):
    def run(self, stage, *inputs):
        started = time.process_time()
        result = super().run(stage, *inputs)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print_note(
            f"  {stage.__name__:<29}{time.process_time() - started:7.1f} CPU s{peak:8,.0f} MB"
        )
        return result


def night(options: argparse.Namespace) -> None:
    workspace = Workspace.open(options.folder)
    result = one_night(Timed(workspace))
    if result.details["failures"] or not result.candidate:
        raise SystemExit(f"The night was not a whole one: {result.reason} {result.details}")
    built = len(list((workspace.derived / "days").glob("[0-9]*")))
    used = sum(map(len, result.details["days"].values()))
    print_note(f"  {len(lake_days(workspace))} days in the lake, {built} built, {used} learnt from")


def ingest_and_build(options: argparse.Namespace) -> None:
    timed = Timed(Workspace.open(options.folder))
    timed.run(stages.ingest_inbox)
    timed.run(stages.build, lake_days(timed.workspace))
    for name, folder in (("lake", "lake"), ("derived data", "derived")):
        files = (options.folder / folder).rglob("*.parquet")
        print_note(f"  {name} on disk: {sum(file.stat().st_size for file in files) / 1e6:,.0f} MB")


def deliver(folder: Path, rows_by_day: dict[int, int], campaigns: int, bidders: int = 1) -> None:
    """Replaces what is in the inbox."""
    shutil.rmtree(folder / "inbox", ignore_errors=True)
    workspace = Workspace.open(folder)
    for day, rows in rows_by_day.items():
        write_day(workspace.inbox, day, rows - rows % bidders, campaigns, bidders)
    time.sleep(workspace.settings.ingest.settle_seconds)


def print_ratio(small: tuple[float, float], large: tuple[float, float]) -> None:
    print(f"ratio: {large[0] / small[0]:.2f} on the clock, {large[1] / small[1]:.2f} in CPU time")


def scale(options: argparse.Namespace) -> None:
    # As many days as a night uses, so that every row is built and learnt from.
    days, times = Settings().learn.history_days, []
    for rows in (options.rows // 10, options.rows):
        with tempfile.TemporaryDirectory() as name:
            sizes = dict.fromkeys(range(days), -(-rows // days))
            deliver(Path(name), sizes, options.campaigns, options.bidders)
            times.append(measure(f"{rows:,} rows", __file__, "night", name))
    print_ratio(*times)


def many(options: argparse.Namespace) -> None:
    days, times = Settings().learn.history_days, []
    for campaigns in (options.campaigns // 5, options.campaigns):
        with tempfile.TemporaryDirectory() as name:
            rows = options.rows * campaigns // options.campaigns // days
            deliver(Path(name), dict.fromkeys(range(days), rows), campaigns)
            times.append(measure(f"{campaigns:,} campaigns", __file__, "night", name))
            export(Workspace.open(name), exported := Path(name) / "exported", "latest")
            print(f"export: {sum(file.stat().st_size for file in exported.iterdir()) / 1e6:.0f} MB")
    print_ratio(*times)


def history(options: argparse.Namespace) -> None:
    times = []
    for days in (30, 90):
        with tempfile.TemporaryDirectory() as name:
            deliver(Path(name), dict.fromkeys(range(days), options.rows), options.campaigns)
            measure(f"the first {days} days", __file__, "night", name)
            deliver(Path(name), {days: options.rows}, options.campaigns)
            times.append(measure(f"day {days + 1}", __file__, "night", name))
    print_ratio(*times)


def later(options: argparse.Namespace) -> None:
    """The first night's test days are apart, because the next night has yet to summarise them."""
    settings, small, large, times = Settings(), options.rows // 10, options.rows, []
    days = settings.learn.history_days
    before_test = days - round(days * settings.gate.test_share)
    for earlier, test in ((small, small), (large, small), (large, large)):
        with tempfile.TemporaryDirectory() as name:
            (Path(name) / "sorl.toml").write_text(_LITTLE_TRAINING)
            sizes = {day: earlier if day < before_test else test for day in range(days)}
            deliver(Path(name), sizes, options.campaigns)
            measure(f"{earlier:,} rows a day, {test:,} a test day", __file__, "night", name)
            deliver(Path(name), {days: small}, options.campaigns)
            times.append(measure(f"day {days + 1}", __file__, "night", name))
    print_ratio(times[0], times[1])
    print_ratio(times[0], times[2])


def large_day(options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as name:
        deliver(Path(name), {0: options.rows}, options.campaigns)
        measure(f"{options.rows:,} rows", __file__, "build", name)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    commands = parser.add_subparsers(required=True, metavar="{scale,many,history,later,day}")
    for name, run, rows, campaigns in (
        ("scale", scale, 100_000_000, 2000),
        ("many", many, 14_000_000, 100_000),
        ("history", history, 100_000, 200),
        ("later", later, 500_000, 200),
        ("day", large_day, 30_000_000, 2000),
    ):
        command = commands.add_parser(name)
        command.add_argument("--rows", type=int, default=rows)
        command.add_argument("--campaigns", type=int, default=campaigns)
        if run is scale:
            help_ = "how many campaigns share each auction"
            command.add_argument(
                "--bidders", type=int, choices=[1, 2, 4, 5, 8, 10], default=1, help=help_
            )
        command.set_defaults(run=run)
    for name, run in (("night", night), ("build", ingest_and_build)):
        command = commands.add_parser(name)
        command.add_argument("folder", type=Path)
        command.set_defaults(run=run)
    options = parser.parse_args()
    allow_tuning()  # As the `sorl` command does.
    options.run(options)


if __name__ == "__main__":
    main()
