"""The nightly job: its stages in order, each as a task."""

from dataclasses import asdict
from datetime import date
from typing import Any

from prefect import flow

from sorl_data.flows.verdicts import AnnouncedStages, report_crash, unless_partly_failed
from sorl_data.nightly import Night
from sorl_data.nightly.job import day_to_run, only_night
from sorl_data.nightly.run import Run

from . import cluster, tasks


@flow(name="sorl-nightly", on_crashed=[report_crash])
def nightly(workspace: str, day: date | None = None, scheduled: bool = False) -> dict[str, Any]:
    """Runs the night of `day`: by default the latest in the lake or, if `scheduled`, yesterday."""
    opened = tasks.open_workspace(workspace)
    with only_night(opened, scheduled):
        day = day_to_run(opened, day, scheduled)
        night = run_tasks(Run(AnnouncedStages(opened), day, scheduled))
    return unless_partly_failed(asdict(night), [night])


def run_tasks(run: Run) -> Night:
    """`wait_for` draws an edge in Prefect's graph where a stage hands over through files."""
    root = run.stages.workspace.location
    with run:
        ingests = tasks.ingest_inbox(root) if run.ingests is None else run.ingests
        run.note_ingests(ingests)
        with run.policy_part():
            logged = run.logged_days()
            built = tasks.build(root, logged.to_build, wait_for=[ingests])
            run.checked = checked = tasks.check_health(root, logged, wait_for=[built])
            run.review = tasks.review(root, checked)
            run.plan = plan = tasks.plan(root, checked, run.had_champion, wait_for=[run.review])
            if plan.trains:
                prices = tasks.fit_prices(root, plan)
                safe = cluster.train_in_order(root, plan, plan.safe_trials, wait_for=[prices])
                seeds = cluster.train(root, plan, plan.seed_trials, wait_for=[prices, *safe])
                run.gated = tasks.gate(root, plan, wait_for=safe + seeds)
        with run.side_part("The impact model"):
            if days := run.impact_days():
                run.impact = tasks.refresh_impact(root, *days, wait_for=[ingests, run.checked])
        with run.side_part("Publishing"):
            tasks.publish(root, wait_for=[run.plan, run.gated])
        night = run.record()
        with run.side_part("The report"):
            tasks.report(root, night, wait_for=[run.plan, run.gated, run.impact])
    return night
