"""The steps of a night, done in this process. The Prefect flows run the same steps as tasks."""

import logging
import shutil
from dataclasses import asdict
from datetime import date
from pathlib import Path
from typing import Any

from sorl_data.errors import SorlError
from sorl_data.records.nights import Night
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)


class Stages:
    """Each step knows from the workspace what is already done, so any can be repeated."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace

    def ingest(self) -> list[dict[str, Any]]:
        from sorl_data.ingest import ingest_inbox

        return [asdict(result) for result in ingest_inbox(self.workspace)]

    def build(self, days: list[date]) -> None:
        from sorl_data.nightly.builds import build_checked
        from sorl_data.replay.builder import input_snapshots

        build_checked(self.workspace, days, input_snapshots(self.workspace))

    def review(self, day: date, healthy: dict[date, bool]) -> dict[str, Any] | None:
        from sorl_data.rollout import review

        return review(self.workspace, day, healthy)

    def train(self, folder: Path, trials: list[str]) -> None:
        from sorl_data.nightly.trials import Trial, run_trial

        for name in trials:
            stored = folder / "trials" / name
            try:
                if stored.exists():
                    Trial.read(stored)
            except SorlError:
                logger.warning(f"the stored trial {name} is damaged, and is being trained again.")
                shutil.rmtree(stored)
            run_trial(self.workspace, folder, name)

    def decide(self, folder: Path) -> Night:
        from sorl_data.nightly.decision import decide

        return decide(self.workspace, folder)

    def refresh_impact(self, through: date | None, broken: list[date]) -> dict[str, Any] | None:
        from sorl_data.impact import refresh

        return refresh(self.workspace, through, broken)

    def publish(self) -> None:
        from sorl_data.registry import publish

        publish(self.workspace)

    def report(self, night: Night) -> Path:
        from sorl_data.report import write_report

        return write_report(self.workspace, night)

    def announce(self, night: Night) -> None:
        """Hears of every night as it ends, a failed one included."""
