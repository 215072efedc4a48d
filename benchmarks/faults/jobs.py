"""The jobs that meet faults, and the small workspace that each starts from."""

from dataclasses import replace
from datetime import date, timedelta

import polars as pl

from sorl_data import rollout
from sorl_data.errors import SorlError
from sorl_data.ingest import ingest_inbox
from sorl_data.market import PRESETS, FixedMultiplier, Market
from sorl_data.nightly import stages
from sorl_data.nightly.day_selection import find_logged_days
from sorl_data.nightly.job import one_night, only_night
from sorl_data.nightly.runner import Runner
from sorl_data.registry import Registry, publish
from sorl_data.registry.publishing import serving_fault, serving_folder
from sorl_data.serving.routing import canary_position, in_canary
from sorl_data.storage.files import delete
from sorl_data.storage.leftovers import clear_leftovers
from sorl_data.upkeep import collect_garbage, move
from tests.serving.models import random_model

DAYS = [date(2026, 3, 1) + timedelta(offset) for offset in range(6)]
SETTINGS = """
steps_per_day = 6
[ingest]
settle_seconds = 0
[learn]
seeds = 1
rounds = 1
updates_per_round = 4
replayed_days = 8
batch_size = 32
[gate]
min_episodes = 4
confidence = 0.5
min_ratio = 0
max_missed = 1
max_unspent = 1
max_campaign_loss = 1
[rollout]
max_days = 3
[serving]
folder = "serving"
"""


class _Unreported(Runner):
    """Drawing the report takes longer than all the rest of so small a night."""

    def run(self, stage, *inputs):
        return None if stage is stages.report else super().run(stage, *inputs)


def ingest(workspace):
    """Takes a new day, corrections to an old one, event streams and a flight's amendment."""
    # As the command does, it fails if it leaves a file out.
    if left := [each for each in ingest_inbox(workspace) if each.status in ("refused", "skipped")]:
        raise SorlError(left[0].message)


def build(workspace):
    clear_leftovers(workspace)  # As a night does first.
    stages.build(workspace, DAYS[-2:])


def training(workspace):
    """A whole night beside a champion, from the health checks to publishing."""
    if failures := one_night(_Unreported(workspace)).details["failures"]:
        raise SorlError(failures[0])


def review(workspace):
    """The audit, the verdict on a canary that bids far too low, and publishing."""
    with only_night(workspace):
        clear_leftovers(workspace)
        checked = stages.health(workspace, find_logged_days(workspace, None, scheduled=False))
        stages.audit(workspace, checked)
        stages.review_canary(workspace, checked)
        stages.publish(workspace)
    assert Registry(workspace).statuses()[_harmful(workspace)] == "rolled_back"


def withdrawal(workspace):
    """The same for a champion, which gives way to the one before it."""
    review(workspace)


def _harmful(workspace):
    return Registry(workspace).resolve("vcql")


def promotion(workspace):
    rollout.promote(workspace, "second", "a soak", force=True)


def rollback(workspace):
    """One step back. Once that has reached the bidders, another would be a second step."""
    registry = Registry(workspace)
    if registry.history()[-1]["event"] == "rolled_back" and not serving_fault(workspace):
        publish(workspace)
    else:
        registry.rollback("a soak")


def restoration(workspace):
    """A rollback that registers the earlier networks with the champion's newer profiles."""
    rollback(workspace)


def rollback_to(workspace):
    """Back to the first champion, which also stops a canary."""
    registry = Registry(workspace)
    try:
        registry.rollback("a soak", to=registry.standing().champions[0])
    except SorlError as error:
        if "is the champion already" not in str(error):
            raise


def gc(workspace):
    collect_garbage(workspace, keep_days=0)


def _market(seed):
    small = replace(PRESETS["default"], campaigns=4, steps_per_day=6, impressions_per_step=200)
    return Market(small, seed)


def _before_ingest(workspace, seed):
    market = _market(seed)
    logs = [market.run_day(day, market.even_pacer()) for day in DAYS]
    for table in ("impressions", "campaigns"):
        rows = pl.concat(getattr(day, table) for day in logs[:-1])
        rows.write_parquet(workspace.inbox / f"{table}.parquet")
    flight = {"campaign_id": "f", "start_day": DAYS[0], "end_day": DAYS[-1] + timedelta(9)}
    pl.DataFrame(flight | {"budget": 100.0}).write_parquet(workspace.inbox / "flights-1.parquet")
    _take_inbox(workspace)
    pl.DataFrame(flight | {"budget": 150.0}).write_parquet(workspace.inbox / "flights-2.parquet")
    bids = logs[-1].impressions.head(20).with_columns(campaign_id=pl.lit("f"))
    bids = bids.with_columns(impression_id=pl.format("f{}", pl.int_range(pl.len())))
    streams = {
        "bids": bids.select("ts", "campaign_id", "impression_id", "value", "bid"),
        "wins": bids.select("ts", "impression_id", cost="bid").head(5),
    }
    for table, rows in streams.items():
        (workspace.inbox / table).mkdir(exist_ok=True)
        rows.write_parquet(workspace.inbox / table / "events.parquet")
    logs[-1].write(workspace.inbox)
    corrected = logs[-2].impressions.filter("won").with_columns(pl.col("cost") * 0.99)
    corrected.write_parquet(workspace.inbox / "corrections.parquet")


def _before_build(workspace, seed):
    _before_ingest(workspace, seed)
    _take_inbox(workspace)


def _before_training(workspace, seed):
    _before_build(workspace, seed)
    one_night(_Unreported(workspace), DAYS[-2])
    # So little training may not beat the logged bidder.
    rollout.promote(workspace, "resolver", "a soak", force=True)
    build(workspace)


def _before_gc(workspace, seed):
    _before_training(workspace, seed)
    training(workspace)
    registry = Registry(workspace)
    for name in ("spent", "serving"):
        champion = registry.policy("champion")
        about = {key: champion.manifest[key] for key in ("days", "lake_versions", "gate")}
        refreshed = registry.register(
            champion.model, name, DAYS[-1], about | {"parent": champion.policy_id}
        )
        registry.refresh(refreshed, "a soak")


def _before_review(workspace, seed):
    _before_training(workspace, seed)
    harmful, market = _harmful(workspace), _market(seed)
    positions = sorted(canary_position(name, harmful) for name in market.campaign_ids)
    share = (positions[1] + positions[2]) / 2
    rollout.promote(workspace, harmful, "a soak", force=True, canary_share=share)
    chosen = [name for name in market.campaign_ids if in_canary(name, harmful, share)]
    for after in (1, 2, 3):
        _bid(workspace, market, after, chosen)


def _before_withdrawal(workspace, seed):
    _before_training(workspace, seed)
    market = _market(seed)
    for after in (1, 2):
        _bid(workspace, market, after, [])
    rollout.promote(workspace, "vcql", "a soak", force=True)
    for after in (3, 4):
        _bid(workspace, market, after, market.campaign_ids)


def _bid(workspace, market, after, too_low):
    """Logs and builds the day that is so long `after` the others, with our policies' tags."""
    registry = Registry(workspace)
    low = {name: 0.6 * usual for name, usual in market.usual_multipliers.items()}
    sound = replace(market.even_pacer(), policy_id=registry.standing().champions[0])
    bidders = dict.fromkeys(market.campaign_ids, sound)
    bidders |= dict.fromkeys(too_low, FixedMultiplier(low, _harmful(workspace)))
    market.run_day(day := DAYS[-1] + timedelta(after), bidders).write(workspace.inbox)
    _take_inbox(workspace)
    stages.build(workspace, [day])


def _before_promotion(workspace, seed):
    about = {"parent": None, "gate": None, "test_ratio": None, "lake_versions": {}}
    for number, name in enumerate(("first", "second", "third")):
        Registry(workspace).register(random_model(3 * seed + number, 6), name, DAYS[0], about)
    rollout.promote(workspace, "first", "a soak", force=True)


def _before_rollback(workspace, seed):
    _before_promotion(workspace, seed)
    promotion(workspace)


def _before_restoration(workspace, seed):
    unmeasured = ("parent", "gate", "test_ratio", "seed", "response", "safety")
    about = dict.fromkeys(unmeasured) | {"days": {}, "settings": {}, "lake_versions": {}}
    for number, name in enumerate(("first", "second")):
        Registry(workspace).register(random_model(2 * seed + number, 6), name, DAYS[number], about)
        rollout.promote(workspace, name, "a soak", force=True)


def _before_rollback_to(workspace, seed):
    _before_rollback(workspace, seed)
    rollout.promote(workspace, "third", "a soak", force=True, canary_share=0.5)


def _take_inbox(workspace):
    ingest(workspace)
    for file in workspace.inbox.iterdir():
        delete(file)


_PREPARATIONS = {
    ingest: _before_ingest,
    build: _before_build,
    training: _before_training,
    review: _before_review,
    withdrawal: _before_withdrawal,
    promotion: _before_promotion,
    rollback: _before_rollback,
    restoration: _before_restoration,
    rollback_to: _before_rollback_to,
    gc: _before_gc,
}
JOBS = {job.__name__: job for job in _PREPARATIONS}


def prepare(disk, bucket, job, seed):
    """Saves, under the job's name, the workspace that it starts from: on disk and in any bucket."""
    disk.clear()
    disk.open().settings_file.write_text(SETTINGS)
    _PREPARATIONS[JOBS[job]](disk.open(), seed)
    disk.save(job)
    if bucket:
        bucket.clear()
        delete(serving_folder(disk.open()))
        publish(move(disk.open(), bucket.location))
        bucket.save(job)
