"""The live policies as a workspace's registry has them. Only this module needs the main wheel."""

from dataclasses import replace

from sorl_data.errors import SorlError
from sorl_data.registry import Registry
from sorl_data.serving import Policy, Rollout, load
from sorl_data.settings import Settings
from sorl_data.workspace import Workspace


class RegistrySource:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._registry = workspace, Registry(workspace)
        self._names_incumbent = bool(workspace.settings.incumbent.tags)

    def __reduce__(self) -> tuple[object, ...]:
        """A worker opens the workspace anew, since a bucket's cache belongs to one process."""
        return _reopened, (self._workspace.location, self._workspace.settings)

    def revision(self) -> object:
        return self._live()

    def rollout(self) -> Rollout:
        champion, canary, share, shadow = self._live()
        return Rollout(self._load(champion), self._load(canary), share, self._load(shadow))

    def champion(self) -> Policy | None:
        return self._load(self._live()[0])

    def _live(self) -> tuple[str | None, str | None, float, str | None]:
        standing = self._registry.standing()  # Read once, so that the parts belong together.
        if not (standing.served or self._names_incumbent):
            raise SorlError(
                "There is no champion yet. Ingest some logs and run `sorl nightly`. To explore "
                "around your own bidder meanwhile, name it in `[incumbent] tags`."
            )
        canary = standing.canary
        canary_id, share = (canary.policy_id, canary.share) if canary else (None, 0.0)
        return standing.champion, canary_id, share, standing.shadow

    def _load(self, policy_id: str | None) -> Policy | None:
        return load(self._registry.folder(policy_id)) if policy_id else None


def _reopened(location: str, settings: Settings) -> RegistrySource:
    return RegistrySource(replace(Workspace.open(location), settings=settings))
