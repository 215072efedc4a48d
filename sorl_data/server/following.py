"""Keeps the live policies in memory, and swaps them whole when they change."""

import logging
from pathlib import Path
from typing import Protocol

from sorl_data.errors import SorlError
from sorl_data.registry import Registry
from sorl_data.serving import Policy, Rollout, load, load_rollout
from sorl_data.serving.artifact import revision_of
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)


class Source(Protocol):
    def revision(self) -> object:
        """Cheap, and different whenever the live policies are."""

    def rollout(self) -> Rollout: ...

    def champion(self) -> Policy: ...


class RegistrySource:
    def __init__(self, workspace: Workspace) -> None:
        self._registry = Registry(workspace)

    def revision(self) -> object:
        return self._registry.live()

    def rollout(self) -> Rollout:
        champion, canary, share = self._registry.live()
        return Rollout(self._load(champion), self._load(canary) if canary else None, share)

    def champion(self) -> Policy:
        return self._load(self._registry.live()[0])

    def _load(self, policy_id: str | None) -> Policy:
        if policy_id is None:
            raise SorlError("There is no champion yet. Ingest some logs and run `sorl nightly`.")
        return load(self._registry.folder(policy_id))


class FolderSource:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def revision(self) -> object:
        return revision_of(self._folder)

    def rollout(self) -> Rollout:
        return load_rollout(self._folder)

    def champion(self) -> Policy:
        return load(self._folder)


class Follower:
    """`rollout` is always good to bid with. `problem` says why it is not the latest, if so."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._revision: object = None
        self.problem: str | None = None
        self.rollout = Rollout(source.champion())
        self.refresh()

    def refresh(self) -> None:
        try:
            revision = self._source.revision()
            if revision == self._revision and self.problem is None:
                return
            self.rollout = self._source.rollout()
            self._revision, self.problem = revision, None
            logger.info(f"Serving {self._summary()}.")
        except Exception as error:  # Whatever is wrong with the new policy, bidding goes on.
            self.rollout = Rollout(self._best_champion())
            if self.problem != str(error):
                logger.warning(f"{error} Still serving {self._summary()}.")
            self.problem = str(error)

    def _best_champion(self) -> Policy:
        """A damaged canary must not hold back a rollback, nor may a withdrawn one bid on."""
        try:
            return self._source.champion()
        except Exception:
            return self.rollout.champion

    def _summary(self) -> str:
        champion, canary = self.rollout.champion, self.rollout.canary
        if canary is None:
            return champion.policy_id
        share = f"{self.rollout.canary_share:.0%} of campaigns"
        return f"{champion.policy_id}, and the canary {canary.policy_id} on {share}"
