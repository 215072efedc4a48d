"""The registry's impact models. Their history is stored as `impact/ledger.json`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sorl_data.errors import SorlError
from sorl_data.registry.history import Event, now
from sorl_data.registry.versions import Versions
from sorl_data.serving.artifact import read_artifact, read_manifest
from sorl_data.storage.files import discard, read_record, write_json
from sorl_data.storage.locks import Lock

_FORMAT_VERSION = 1


class ImpactModels(Versions):
    def folder(self, policy_id: str) -> Path:
        return self._workspace.impact_models / policy_id

    def history(self) -> list[Event]:
        events = [
            {"at": e["at"], "event": e["action"], "policy_id": e["model_id"], "by": e["by"]}
            for e in self._ledger()
        ]
        return self._unless_lost(
            events, self._workspace.impact_ledger, self._workspace.impact_models
        )

    def manifest(self, model_id: str) -> dict[str, Any]:
        return read_manifest(self.registered_folder(model_id))

    def registered_folder(self, model_id: str) -> Path:
        """The model's folder. Raises `SorlError` if no model has that id."""
        if model_id not in self.statuses():
            raise SorlError(f"There is no impact model {model_id!r}. See `sorl impact list`.")
        return self.folder(model_id)

    def register(self, manifest: Mapping[str, Any], files: Mapping[str, bytes]) -> None:
        """Stores a model as promoted or rejected, whichever its manifest's `verdict` says."""
        model_id = manifest["model_id"]
        with self._workspace.lock(Lock.IMPACT):
            discard(self.folder(model_id))  # Left by a run that died before the ledger.
            self._store(model_id, manifest, files)
            self._record(model_id, manifest["verdict"], "gate")

    def promote(self, model_id: str) -> None:
        """Makes an intact model the champion, by hand."""
        with self._workspace.lock(Lock.IMPACT):
            read_artifact(self.registered_folder(model_id))
            self._record(model_id, "promoted", "hand")

    def _ledger(self) -> list[dict[str, Any]]:
        self._workspace.refresh(max_age=1)
        ledger = read_record(self._workspace.impact_ledger, _FORMAT_VERSION, "events")
        return list(ledger["events"]) if ledger else []

    def _record(self, model_id: str, action: str, by: str) -> None:
        events = [*self._ledger(), {"model_id": model_id, "action": action, "by": by, "at": now()}]
        ledger = {"format_version": _FORMAT_VERSION, "events": events}
        write_json(self._workspace.impact_ledger, ledger)
