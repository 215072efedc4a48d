"""A champion, and perhaps a canary that takes a stable share of the campaigns."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from sorl_data.serving.artifact import read_steadily
from sorl_data.serving.policy import Policy, load

CANARY_PREFIX = "canary-"


def in_canary(campaign_id: str, canary_id: str, share: float) -> bool:
    """Whether the canary bids for this campaign. Raising the share only adds campaigns."""
    return canary_position(campaign_id, canary_id) < share


def canary_position(campaign_id: str, canary_id: str) -> float:
    """A number in [0, 1), drawn afresh for each canary so that no campaign is always first."""
    key = f"canary|{canary_id}|{campaign_id}".encode(errors="surrogatepass")
    return (int.from_bytes(hashlib.sha256(key).digest()[:8]) >> 11) / 2**53


@dataclass(frozen=True)
class Rollout:
    champion: Policy
    canary: Policy | None = None
    canary_share: float = 0.0

    def policy_for(self, campaign_id: str) -> Policy:
        if self.canary and in_canary(campaign_id, self.canary.policy_id, self.canary_share):
            return self.canary
        return self.champion


def load_rollout(folder: str | Path) -> Rollout:
    """Opens a serving folder with its canary, if it has one. `load` opens the champion alone."""

    def read() -> Rollout:
        champion = load(folder)
        canary = champion.manifest.get("canary")
        if canary is None:
            return Rollout(champion)
        return Rollout(champion, load(Path(folder, Path(canary["path"]).name)), canary["share"])

    return read_steadily(Path(folder), read)
