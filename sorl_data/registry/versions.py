"""What policies and impact models share: a folder per version, and one history."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sorl_data.errors import SorlError
from sorl_data.registry.history import Event, Standing
from sorl_data.serving.artifact import MANIFEST, write_artifact
from sorl_data.storage.files import new_folder
from sorl_data.workspace import Workspace


class Versions(ABC):
    """The immutable versions of one kind of model. Each one's status follows from the history."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    @abstractmethod
    def folder(self, policy_id: str) -> Path:
        """The folder that holds a version's artifact."""

    @abstractmethod
    def history(self) -> list[Event]:
        """What changed, when and why, oldest first."""

    def standing(self) -> Standing:
        """The state that the history has led to."""
        return Standing.after(self.history())

    def statuses(self) -> dict[str, str]:
        """The status of each version by its id, oldest first."""
        standing = self.standing()
        return {id_: s for id_, s in standing.statuses.items() if id_ not in standing.removed}

    def champion(self) -> str | None:
        """The id of the version in service, or None if there is none."""
        return self.standing().champion

    def _unless_lost(self, events: list[Event], history: Path, versions: Path) -> list[Event]:
        """Refuses an empty history beside stored versions, which would pass for a first night."""
        # A run that was killed as it registered its first version leaves just one.
        if not events and len(stored := list(versions.glob(f"[!.]*/{MANIFEST}"))) > 1:
            raise lost_history(history, f"{versions} holds {len(stored)} versions")
        return events

    def _store(self, id_: str, manifest: Mapping[str, Any], files: Mapping[str, bytes]) -> None:
        """Writes a version's folder. It counts as registered only once the history names it."""
        with new_folder(self.folder(id_)) as staged:
            write_artifact(staged, manifest, files)


def lost_history(path: Path, evidence: str) -> SorlError:
    """The error for a history that is missing or cut short, though `evidence` shows otherwise."""
    return SorlError(
        f"{path} is lost or incomplete, for {evidence}. Restore it from a backup. With no backup, "
        f"move {path.parent} and the workspace's nights/ aside, and the next night starts afresh."
    )
