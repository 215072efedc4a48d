"""Reads the registered policies. `store.Registry` adds the methods that change them."""

import logging
from datetime import date
from pathlib import Path
from typing import Any

from sorl_data.errors import SorlError
from sorl_data.registry.history import Event, read_history
from sorl_data.registry.versions import Versions
from sorl_data.serving import Policy, load
from sorl_data.serving.artifact import read_manifest
from sorl_data.serving.errors import ArtifactError

logger = logging.getLogger(__name__)


class Catalog(Versions):
    def folder(self, policy_id: str) -> Path:
        """The folder that holds a policy's artifact."""
        return self._workspace.policies / policy_id

    def history(self) -> list[Event]:
        """What changed, when and why, oldest first."""
        return read_history(self._workspace.registry_history)

    def live(self) -> tuple[str | None, str | None, float]:
        """The champion, the canary, and the canary's share of campaigns."""
        standing = self.standing()
        if standing.canary is None:
            return standing.champion, None, 0.0
        return standing.champion, standing.canary.policy_id, standing.canary.share

    def resolve(self, reference: str = "champion") -> str:
        """The id meant by `champion`, `canary`, `latest`, an id, or the start of only one id."""
        statuses = self.statuses()
        if not statuses:
            raise SorlError("There is no policy yet. Ingest some logs and run `sorl nightly`.")
        if reference in statuses:
            return reference
        if reference == "latest":
            return list(statuses)[-1]
        matches = [
            policy_id
            for policy_id, status in statuses.items()
            if reference == status or (reference and policy_id.startswith(reference))
        ]
        if len(matches) != 1:
            found = f"could be any of {', '.join(matches)}" if matches else "names no policy"
            raise SorlError(f"{reference!r} {found}. See `sorl policies list`.")
        return matches[0]

    def manifest(self, reference: str) -> dict[str, Any]:
        return read_manifest(self.folder(self.resolve(reference)))

    def policy(self, reference: str) -> Policy:
        return load(self.folder(self.resolve(reference)))

    def rows(self) -> list[dict[str, Any]]:
        """The `policies` table."""
        rows = []
        for policy_id, status in self.statuses().items():
            try:
                manifest = read_manifest(self.folder(policy_id))
            except ArtifactError as error:
                # The list is how a person finds a sound policy to go to.
                logger.warning(f"{error}")
                manifest = {}
            gain = (manifest.get("gate") or {}).get("gain", {})
            rows.append(
                {
                    "policy_id": policy_id,
                    "status": status,
                    "algorithm": manifest.get("algorithm"),
                    "day": day_of(policy_id),
                    "parent": manifest.get("parent"),
                    "test_ratio": manifest.get("test_ratio"),
                    "gain": gain.get("mean"),
                    "gain_low": gain.get("low"),
                }
            )
        return rows


def day_of(policy_id: str) -> date:
    """The last day that it was built from. The id tells even if the manifest is damaged."""
    return date.fromisoformat(policy_id.split("-")[-2])
