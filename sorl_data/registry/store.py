"""Changes the registry of policies, and keeps the serving folder in step with each change."""

import hashlib
import json
from collections.abc import Mapping
from datetime import date
from importlib.metadata import version
from typing import Any

from sorl_data.errors import SorlError
from sorl_data.notify import notify
from sorl_data.registry.catalog import Catalog
from sorl_data.registry.history import Event, append_event, now
from sorl_data.registry.publishing import publish
from sorl_data.serving.model import WEIGHTS, Model
from sorl_data.storage.files import discard
from sorl_data.storage.locks import Lock

_ANNOUNCED = {
    "promoted": "{policy_id} is now the champion: {reason}",
    "rolled_back": "{policy_id} is rolled back, and {champion} is the champion again: {reason}",
    "canary_started": "{policy_id} is now the canary, on {share:.0%} of campaigns: {reason}",
    "canary_stopped": "The canary {policy_id} is stopped, and {champion} has its campaigns "
    "again: {reason}",
}


class Registry(Catalog):
    """Its changes ask for no evidence. `sorl_data.rollout.promote` is the promotion that does."""

    def register(self, model: Model, algorithm: str, day: date, about: Mapping[str, Any]) -> str:
        """Stores a version, unless the very same one is there, and returns its id."""
        manifest, files = model.to_artifact()
        content = json.dumps([manifest, about["parent"]], sort_keys=True).encode() + files[WEIGHTS]
        policy_id = f"{algorithm}-{day:%Y%m%d}-{hashlib.sha256(content).hexdigest()[:8]}"
        header = {
            "policy_id": policy_id,
            "algorithm": algorithm,
            "day": day,
            "created_at": now(),
            "package_version": version("sorl-data"),
        }
        with self._workspace.lock(Lock.REGISTRY):
            if not self.folder(policy_id).exists():
                self._store(policy_id, {**header, **about, **manifest}, files)
            if policy_id not in self.statuses():
                self._record("registered", policy_id, f"trained on the days to {day}", "night")
        return policy_id

    def reject(self, policy_id: str, reason: str) -> None:
        with self._workspace.lock(Lock.REGISTRY):
            if self.statuses()[policy_id] == "candidate":
                self._record("rejected", policy_id, reason)

    def promote(self, policy_id: str, reason: str, by: str = "gate") -> Event | None:
        """Makes it the champion, which ends any canary. None if it is the champion already."""
        with self._workspace.lock(Lock.REGISTRY):
            previous = self.champion()
            if previous == policy_id:
                return None
            self._require_intact(policy_id)
            return self._go_live("promoted", policy_id, reason, by, previous=previous)

    def start_canary(
        self, policy_id: str, share: float, after_day: date, reason: str, by: str = "gate"
    ) -> Event:
        """Gives it a share of the campaigns, in place of any canary that is running."""
        if not 0 < share < 1:
            raise SorlError(f"A canary's share lies between 0 and 1, such as 0.2, not {share:g}.")
        with self._workspace.lock(Lock.REGISTRY):
            if self.champion() in (None, policy_id):
                raise SorlError(f"{policy_id} can be a canary only beside another champion.")
            self._require_intact(policy_id)
            terms = {"share": share, "after_day": after_day.isoformat()}
            return self._go_live("canary_started", policy_id, reason, by, **terms)

    def rollback(self, reason: str, by: str = "hand") -> Event:
        """Stops the canary or, if there is none, goes back to the champion before this one."""
        with self._workspace.lock(Lock.REGISTRY):
            standing = self.standing()
            if standing.canary:
                stopped, champion = standing.canary.policy_id, standing.champion
                return self._go_live("canary_stopped", stopped, reason, by, champion=champion)
            withdrawn = self.resolve("champion")
            if len(standing.champions) == 1:
                raise SorlError(
                    f"No champion came before {withdrawn}, so there is none to go back to. "
                    "`sorl policies promote` can choose another policy."
                )
            restored = standing.champions[-2]
            self._require_intact(restored)
            return self._go_live("rolled_back", withdrawn, reason, by, champion=restored)

    def remove(self, policy_id: str, reason: str) -> None:
        """Deletes the files of a policy that never served. Its history stays."""
        with self._workspace.lock(Lock.REGISTRY):
            if policy_id in self.standing().served:
                raise SorlError(f"{policy_id} has served, so logs point at it and it is kept.")
            self._record("removed", policy_id, reason, "gc")
            discard(self.folder(policy_id))

    def _require_intact(self, policy_id: str) -> None:
        try:
            self.policy(policy_id)
        except SorlError as error:
            raise SorlError(
                f"{policy_id} cannot serve, so nothing has changed. {error} Restore it, or choose "
                "another with `sorl policies promote`."
            ) from None

    def _go_live(self, kind: str, policy_id: str, reason: str, by: str, **fields: Any) -> Event:
        event = self._record(kind, policy_id, reason, by, **fields)
        message = announcement(event)
        try:
            publish(self._workspace)
        except (SorlError, OSError) as error:
            message += (
                f". But the serving folder was NOT updated: {error} "
                "Mend that, then run `sorl policies publish`."
            )
            raise SorlError(message) from None
        finally:
            notify(self._workspace, kind, message, policy_id=policy_id, by=by, **fields)
        return event

    def _record(
        self, kind: str, policy_id: str, reason: str, by: str = "gate", **fields: Any
    ) -> Event:
        event = {"event": kind, "policy_id": policy_id, "by": by, "reason": reason}
        return append_event(self._workspace.registry_history, event | fields)


def announcement(event: Event) -> str:
    """A change to what serves, in a sentence."""
    return _ANNOUNCED[event["event"]].format_map(event)
