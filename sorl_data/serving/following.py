"""Keeps the live policies in memory, and swaps them whole when they change."""

import logging
from pathlib import Path
from typing import Protocol

from sorl_data.bidding.caps import Caps
from sorl_data.errors import RetryableError
from sorl_data.serving.artifact import revision_of
from sorl_data.serving.policy import Policy
from sorl_data.serving.routing import Rollout, load_rollout, read_champion
from sorl_data.storage.locations import Url

logger = logging.getLogger(__name__)


class Source(Protocol):
    def revision(self) -> object:
        """Cheap, and different whenever the live policies are."""

    def rollout(self) -> Rollout: ...

    def champion(self) -> Policy | None:
        """The champion alone, or None if that is the incumbent."""


class FolderSource:
    def __init__(self, folder: Path | Url) -> None:
        self._folder = folder

    def revision(self) -> object:
        return revision_of(self._folder)

    def rollout(self) -> Rollout:
        return load_rollout(self._folder)

    def champion(self) -> Policy | None:
        return read_champion(self._folder)[1]


class Follower:
    """`rollout` is always good to bid with. `problem` says why it is not the latest, if so."""

    def __init__(self, source: Source, caps: Caps) -> None:
        self._source, self._caps = source, caps
        self._revision: object = None
        self.problem: str | None = None
        self.rollout = Rollout(self._capped(source.champion()))
        self.refresh()

    def refresh(self) -> None:
        try:
            revision = self._source.revision()
            if revision == self._revision and self.problem is None:
                return
            live = self._source.rollout()
            champion, canary, shadow = map(self._capped, (live.champion, live.canary, live.shadow))
            self.rollout = Rollout(champion, canary, live.canary_share, shadow)
            self._revision, self.problem = revision, None
            logger.info(f"Serving {self._summary()}.")
        except Exception as error:  # Whatever is wrong with the new policy, bidding goes on.
            # An outage says nothing against the canary, whose trial must not be broken off by it.
            if not isinstance(error, RetryableError):
                self.rollout = Rollout(self._best_champion())
            if self.problem != str(error):
                logger.warning(f"{error} Still serving {self._summary()}.")
            self.problem = str(error)

    def _capped(self, policy: Policy | None) -> Policy | None:
        return policy.within(self._caps) if policy else None

    def _best_champion(self) -> Policy | None:
        """A damaged canary must not hold back a rollback, nor may a withdrawn one bid on."""
        try:
            return self._capped(self._source.champion())
        except Exception:
            return self.rollout.champion

    def _summary(self) -> str:
        champion, canary, shadow = self.rollout.champion, self.rollout.canary, self.rollout.shadow
        parts = [champion.policy_id if champion else "no champion (your own bidder bids)"]
        if canary:
            parts += [
                f"the canary {canary.policy_id} on {self.rollout.canary_share:.0%} of campaigns"
            ]
        if shadow:
            parts += [f"{shadow.policy_id} in shadow"]
        return ", and ".join(parts)
