"""The live policies as a workspace's registry has them. Only this module needs the main wheel."""

from sorl_data.errors import SorlError
from sorl_data.registry import Registry
from sorl_data.serving import Policy, Rollout, load
from sorl_data.workspace import Workspace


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
