"""Everything that turns a state into a multiplier, and its stored form."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np

from sorl_data.core.arithmetic import ARRAYS, Arithmetic
from sorl_data.core.arrays import Floats, Ints, NamedArrays
from sorl_data.core.exploration import Exploration
from sorl_data.core.network import Network, advantages
from sorl_data.core.profiles import Profiles
from sorl_data.core.state import FEATURES, State, log_multiplier_of
from sorl_data.serving.artifact import Artifact, pack_arrays, unpack_arrays
from sorl_data.serving.errors import ArtifactError

WEIGHTS = "weights.npz"
KIND = "policy"
_MAX_WEIGHT = 1e90


@dataclass(frozen=True)
class Model:
    actor: Network
    critic: Network
    centre: Network
    """The actor that explored steps stay close to: `actor` itself, or the first safe policy."""
    exploration: Exploration
    campaigns: tuple[str, ...]
    profiles: Profiles
    """A row for each of `campaigns`, then the cold start's."""

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {campaign: row for row, campaign in enumerate(self.campaigns)}

    def row_of(self, campaign_id: str) -> int:
        return self._rows.get(campaign_id, len(self.campaigns))

    def rows_of(self, campaign_ids: Sequence[str]) -> Ints:
        rows = map(self._rows.get, campaign_ids, repeat(len(self.campaigns)))
        return np.fromiter(rows, np.int64, len(campaign_ids))

    def require_steps(self, steps_per_day: int) -> None:
        if steps_per_day != self.profiles.steps:
            raise ArtifactError(
                f"This policy was trained for {self.profiles.steps} steps a day, and steps_per_day "
                f"is now {steps_per_day}. Set it back, or start a new workspace."
            )

    def limits(self, campaign_id: str) -> tuple[float, float]:
        """The least and the greatest multiplier, exploration included."""
        row, zone = self.row_of(campaign_id), self.exploration.zone + 1e-12
        low, high = self.profiles.log_lowest[row], self.profiles.log_highest[row]
        return float(np.exp(low - zone)), float(np.exp(high + zone))

    def plan(
        self, state: State, profiles: Profiles, draws: bool = False, ops: Arithmetic = ARRAYS
    ) -> Floats:
        """The log multiplier before the random draw, if this step `draws` one."""
        actor = self.centre if draws else self.actor
        return log_multiplier_of(ops.pick(actor(state.features).T, 0), state, profiles, ops)

    def draw(
        self, state: State, planned: Floats, uniform: Floats, ops: Arithmetic = ARRAYS
    ) -> tuple[Floats, Floats]:
        """The explored log multiplier, and the density of the draw per unit of multiplier."""
        actions = (planned - state.anchor) + ops.for_every_row(self.exploration.shifts)
        q_values = advantages(self.critic, state.features, actions.T)
        shift, density = self.exploration.draw(q_values, uniform, ops)
        return planned + shift, density * ops.exp(-planned - shift)

    def to_artifact(self) -> Artifact:
        arrays: NamedArrays = {
            f"{part}.{name}": array
            for part in ("actor", "critic", "centre", "profiles")
            for name, array in getattr(self, part)._asdict().items()
        }
        manifest = {
            "kind": KIND,
            "steps_per_day": self.profiles.steps,
            "features": FEATURES,
            "exploration": asdict(self.exploration),
            "campaigns": self.campaigns,
        }
        return Artifact(manifest, {WEIGHTS: pack_arrays(arrays)})

    @classmethod
    def from_artifact(cls, artifact: Artifact) -> "Model":
        manifest = artifact.manifest
        if manifest.get("kind") != KIND:
            raise ArtifactError(f"This is a {manifest.get('kind')} model, not a bidding policy.")
        if tuple(manifest["features"]) != FEATURES:
            raise ArtifactError("This policy reads a state that this release does not compute.")
        arrays = unpack_arrays(artifact.files[WEIGHTS])
        for name, array in arrays.items():
            # Bounded weights keep every sum in a network, and so every multiplier, finite.
            bound = np.inf if name.startswith("profiles.") else _MAX_WEIGHT
            if not (np.abs(array) < bound).all():
                raise ArtifactError(f"This policy cannot bid: its {name} has diverged.")

        def part(name: str, fields: tuple[str, ...]) -> list[Any]:
            return [arrays[f"{name}.{field}"] for field in fields]

        return cls(
            actor=Network(*part("actor", Network._fields)),
            critic=Network(*part("critic", Network._fields)),
            centre=Network(*part("centre", Network._fields)),
            exploration=Exploration(**manifest["exploration"]),
            campaigns=tuple(manifest["campaigns"]),
            profiles=Profiles(*part("profiles", Profiles._fields)),
        )
