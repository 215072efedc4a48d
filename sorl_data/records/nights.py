"""What a night found and decided."""

import json
import logging
import re
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from datetime import UTC, date, datetime
from pathlib import Path

from sorl_data.errors import SorlError
from sorl_data.records.details import CampaignFault, Details
from sorl_data.storage.files import discard, write_json
from sorl_data.storage.locks import Lock
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)

RECORD = "night.json"
UNFINISHED = "the run did not finish: it was killed, or could not write its record"


@dataclass(frozen=True)
class Night:
    day: str
    verdict: str
    """promoted, canary, kept, failed, or unchanged when there was nothing new to learn from."""
    reason: str
    champion: str | None
    """After this night."""
    candidate: str | None = None
    previous_champion: str | None = None
    details: Details = field(default_factory=Details)
    """The evidence: days, scores, seeds, gate and so on, as far as the night got."""
    finished_at: str = field(default_factory=lambda: datetime.now(UTC).isoformat())

    @property
    def broken_campaigns(self) -> list[CampaignFault]:
        """The campaigns that failed their own health check on the night's day."""
        return [f for f in self.details.get("campaign_faults", []) if self.day in f["days"]]

    def save(self, folder: Path) -> None:
        write_json(folder / RECORD, asdict(self))

    @classmethod
    def read(cls, folder: Path) -> "Night":
        try:
            return cls(**json.loads((folder / RECORD).read_bytes()))
        except (ValueError, TypeError) as error:
            raise SorlError(f"{folder / RECORD} is damaged ({error}). Delete it.") from None


def read_nights(workspace: Workspace) -> list[Night]:
    """Reads the record of every night that has ended, a failed or killed one included.

    Args:
        workspace: The workspace that the nights ran in.

    Returns:
        The records, oldest first. A run that found nothing new has none.

    Raises:
        SorlError: A record is damaged.
    """
    workspace.refresh(max_age=1)
    nights = _recorded(workspace)
    with suppress(SorlError, FileNotFoundError):
        begun = Night.read(workspace.running_night)
        # Read again, since a night that was running may have ended in between.
        if workspace.is_free(Lock.NIGHTLY) and Night.read(workspace.running_night) == begun:
            nights.append(begun)
    return nights


def last_recorded(workspace: Workspace) -> Night | None:
    """The latest record. None also if any is damaged, which must not stop later nights."""
    with suppress(SorlError):
        return next(reversed(_recorded(workspace)), None)
    return None


def campaign_faults_before(workspace: Workspace, day: date) -> list[CampaignFault]:
    """What the latest night of an earlier day found, among those whose record can be read."""
    nights = readable_nights(workspace)
    checked = [n for n in nights if n.day < day.isoformat() and "campaign_faults" in n.details]
    latest = max(checked, key=lambda night: (night.day, night.finished_at), default=None)
    return latest.details["campaign_faults"] if latest else []


def readable_nights(workspace: Workspace) -> list[Night]:
    """The recorded nights in order, without any whose record is damaged."""
    nights = []
    for path in workspace.nights.glob(f"[0-9]*/{RECORD}"):
        with suppress(SorlError):
            nights.append(Night.read(path.parent))
    return sorted(nights, key=lambda night: night.finished_at)


def begin_run(workspace: Workspace, day: date | None, champion: str | None) -> None:
    """Writes a record of failure in advance, which stands if this run is killed."""
    running = workspace.running_night
    with suppress(FileNotFoundError, SorlError):
        killed = Night.read(running)
        logger.warning(
            f"The run begun at {killed.finished_at[:19]} UTC did not finish. Its work is reused."
        )
        end_run(workspace, killed)
    Night(str(day or ""), "failed", UNFINISHED, champion, None, champion).save(running)


def end_run(workspace: Workspace, night: Night | None, folder: Path | None = None) -> None:
    """Stores the record, if any: with its plan in `folder`, or else in a folder of its own."""
    if night:
        night.save(folder or workspace.nights / re.sub(r"[-:]|\+.*", "", night.finished_at))
    discard(workspace.running_night)
    workspace.commit()


def _recorded(workspace: Workspace) -> list[Night]:
    nights = [Night.read(path.parent) for path in workspace.nights.glob(f"[0-9]*/{RECORD}")]
    return sorted(nights, key=lambda night: night.finished_at)
