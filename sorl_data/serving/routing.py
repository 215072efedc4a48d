"""Who bids for a campaign: the champion, a canary, or the user's own bidder, the incumbent."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sorl_data.serving.artifact import read_artifact, read_steadily
from sorl_data.serving.policy import INCUMBENT_KIND, Policy, load, policy_of
from sorl_data.storage.locations import Url, locate

CANARY_PREFIX = "canary-"
SHADOW_PREFIX = "shadow-"


def incumbent_manifest() -> dict[str, Any]:
    """The manifest of a serving folder whose champion is the incumbent. It lists no files.

    A reader of format 1 cannot say "not mine", so the version makes it refuse the folder.
    """
    return {"format_version": 2, "kind": INCUMBENT_KIND}


def in_canary(campaign_id: str, canary_id: str, share: float) -> bool:
    """Says whether a canary bids for a campaign. Raising the share only adds campaigns.

    Args:
        campaign_id: The campaign.
        canary_id: The canary's policy id.
        share: The share of campaigns that the canary takes, from 0 to 1.
    """
    return canary_position(campaign_id, canary_id) < share


def canary_position(campaign_id: str, canary_id: str) -> float:
    """A number in [0, 1), drawn afresh for each canary so that no campaign is always first."""
    key = f"canary|{canary_id}|{campaign_id}".encode(errors="surrogatepass")
    return (int.from_bytes(hashlib.sha256(key).digest()[:8]) >> 11) / 2**53


@dataclass(frozen=True)
class Rollout:
    """The policies that are live."""

    champion: Policy | None
    """None while the incumbent is the champion."""
    canary: Policy | None = None
    canary_share: float = 0.0
    shadow: Policy | None = None
    """Decides for the incumbent's campaigns, for the record only. Nobody bids its multipliers."""

    def policy_for(self, campaign_id: str) -> Policy | None:
        """Returns the policy that bids for a campaign, or None if the incumbent does."""
        if self.canary and in_canary(campaign_id, self.canary.policy_id, self.canary_share):
            return self.canary
        return self.champion

    @property
    def policies(self) -> list[Policy]:
        """The champion, the canary and the shadow, as far as there are any."""
        return [policy for policy in (self.champion, self.canary, self.shadow) if policy]


def load_rollout(folder: str | Path | Url) -> Rollout:
    """Opens a serving folder with its canary and its shadow. `load` opens the champion alone.

    Args:
        folder: The path or URL of a serving folder, or of an export.

    Returns:
        The live policies, all from one publication. Load again to pick up a change.

    Raises:
        ArtifactError: One of them is missing, damaged, or of a later format.
    """
    path = locate(folder, "The serving folder")

    def read() -> Rollout:
        manifest, champion = read_champion(path)
        canary, shadow = (
            load(path / Path(manifest[role]["path"]).name) if role in manifest else None
            for role in ("canary", "shadow")
        )
        return Rollout(champion, canary, manifest["canary"]["share"] if canary else 0.0, shadow)

    return read_steadily(path, read)


def read_champion(folder: Path | Url) -> tuple[dict[str, Any], Policy | None]:
    """A serving folder's manifest, and its champion unless that is the incumbent."""
    artifact = read_artifact(folder)
    is_incumbent = artifact.manifest.get("kind") == INCUMBENT_KIND
    return artifact.manifest, None if is_incumbent else policy_of(artifact)
