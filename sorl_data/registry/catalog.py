"""Reads the registered policies. `store.Registry` adds the methods that change them."""

import logging
from collections.abc import Iterator
from datetime import date
from pathlib import Path
from typing import Any

from sorl_data.errors import SorlError
from sorl_data.registry.history import CHANGES, Event, read_history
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
        self._workspace.refresh(max_age=1)
        path = self._workspace.registry_history
        return self._unless_lost(read_history(path), path, self._workspace.policies)

    def live(self) -> tuple[str | None, str | None, float]:
        """The champion (None while the incumbent bids), the canary, and the canary's share."""
        standing = self.standing()
        if standing.canary is None:
            return standing.champion, None, 0.0
        return standing.champion, standing.canary.policy_id, standing.canary.share

    def shadow(self) -> str | None:
        """The policy whose decisions are recorded, and not acted on, while the incumbent bids."""
        return self.standing().shadow

    def resolve(self, reference: str = "champion") -> str:
        """Finds the id meant by `champion`, `canary`, `shadow`, `latest`, or the start of one id.

        Raises:
            SorlError: The reference fits no policy, or several.
        """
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
        if not matches and reference == "champion":
            raise SorlError(self._why_no_champion())
        if len(matches) != 1:
            found = f"could be any of {', '.join(matches)}" if matches else "names no policy"
            raise SorlError(f"{reference!r} {found}. See `sorl policies list`.")
        return matches[0]

    def manifest(self, reference: str) -> dict[str, Any]:
        """A policy's manifest. Raises `SorlError` if it is unknown or damaged."""
        return read_manifest(self.folder(self.resolve(reference)))

    def policy(self, reference: str) -> Policy:
        """A policy, ready to decide. Raises `SorlError` if it is unknown or damaged."""
        return load(self.folder(self.resolve(reference)))

    def lineage(self, policy_id: str | None) -> Iterator[dict[str, Any]]:
        """Yields the manifests of a policy and of its ancestors, newest first.

        The policy that a deleted refresh was trained as takes its place.
        """
        standing = self.standing()
        while policy_id := (
            standing.networks_of(policy_id) if policy_id in standing.removed else policy_id
        ):
            manifest = read_manifest(self.folder(policy_id))
            yield manifest
            policy_id = manifest["parent"]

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

    def _why_no_champion(self) -> str:
        told = [e for e in self.history() if e["event"] != "removed"]
        last = next((e for e in reversed(told) if e["event"] in ("held_back", *CHANGES)), told[-1])
        policy_id, what = last["policy_id"], last["event"].replace("_", " ")
        return (
            f"No policy is the champion, so your own bidder bids. {policy_id}, {what}: "
            f"{last['reason']}. To take it anyway, run `sorl export {policy_id} --to DIR`, or "
            f"`sorl policies promote {policy_id} --force --reason WHY`."
        )


def day_of(policy_id: str) -> date:
    """The last day that a policy was built from. Its id tells even if its manifest is damaged."""
    return date.fromisoformat(policy_id.split("-")[-2])
