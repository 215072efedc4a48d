"""Everything that turns a state into a multiplier, and its stored form."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import repeat

import numpy as np

from sorl_data.bidding.actor import ACTOR_KINDS, kind_of
from sorl_data.bidding.arithmetic import NUMBERS
from sorl_data.bidding.decision import Decider
from sorl_data.bidding.exploration import Exploration
from sorl_data.bidding.features import FEATURES, columns_of
from sorl_data.bidding.network import PEAK, Network
from sorl_data.bidding.profiles import STORED_FIELDS, Profiles
from sorl_data.bidding.shading import Shading
from sorl_data.bidding.shared_rows import from_stored
from sorl_data.bidding.terms import Terms
from sorl_data.serving.artifact import Artifact, pack_arrays, unpack_arrays
from sorl_data.serving.errors import ArtifactError
from sorl_data.support.arrays import Floats, Ints, NamedArrays

WEIGHTS = "weights.npz"
KIND = "policy"
_ACTORS = ("actor", "centre")
# Bounded weights keep every sum in a network, and so every multiplier, finite.
_MAX_WEIGHT = 1e90
# So many take about 60 MB.
_SINGLES_KEPT = 8_000


@dataclass(frozen=True)
class Model(Decider):
    """A policy's actor, critic and exploration, with its campaigns' profiles."""

    campaigns: tuple[str, ...]
    profiles: Profiles
    """A row for each of `campaigns`, then the cold start's."""
    features: tuple[str, ...] = FEATURES
    """The features that it was trained on, which are those that its decisions show."""
    shading: Shading | None = None
    """With it, multipliers are for shaded bids, and so are the profiles."""

    @cached_property
    def _columns(self) -> Ints:
        return np.array(columns_of(self.features))

    def shown(self, features: Floats) -> Floats:
        """The columns of a state's `features` that are this policy's own."""
        return features if self.features == FEATURES else features.T[self._columns].T

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {campaign: row for row, campaign in enumerate(self.campaigns)}

    def row_of(self, campaign_id: str) -> int:
        return self._rows.get(campaign_id, len(self.campaigns))

    def rows_of(self, campaign_ids: Sequence[str]) -> Ints:
        rows = map(self._rows.get, campaign_ids, repeat(len(self.campaigns)))
        return np.fromiter(rows, np.int64, len(campaign_ids))

    def profiles_on(self, rows: Ints, weekday: Ints | int) -> Profiles:
        """Monday is 0."""
        return self.profiles.take(rows).on(weekday)

    def profile_on(self, row: int, weekday: int) -> Profiles:
        """One row of `profiles_on`, as plain numbers."""
        if (profile := self._singles.get(key := (row, weekday))) is None:
            if len(self._singles) >= _SINGLES_KEPT:
                self._singles.clear()
            profile = self._singles[key] = self.profiles.single(row).on(weekday, NUMBERS)
        return profile

    @cached_property
    def _singles(self) -> dict[tuple[int, int], Profiles]:
        return {}

    @cached_property
    def logged_terms(self) -> Terms:
        return self.profiles.logged_terms()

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

    def to_artifact(self) -> Artifact:
        parts = {
            part: getattr(self, part).to_arrays(self.features)
            for part in ("actor", "critic", "centre")
        }
        parts["profiles"] = self.profiles.to_arrays()
        about_shading = {}
        if self.shading:
            about_shading["shading"], parts["shading"] = self.shading.to_stored()
        arrays = {f"{part}.{name}": parts[part][name] for part in parts for name in parts[part]}
        manifest = {
            "kind": KIND,
            "steps_per_day": self.profiles.steps,
            "features": self.features,
            "actor_kinds": {part: kind_of(getattr(self, part)) for part in _ACTORS},
            "exploration": asdict(self.exploration),
            "campaigns": self.campaigns,
            **about_shading,
        }
        return Artifact(manifest, {WEIGHTS: pack_arrays(arrays)})

    @classmethod
    def from_artifact(cls, artifact: Artifact) -> "Model":
        """Reads a policy of this format or any earlier one."""
        manifest = artifact.manifest
        if manifest.get("kind") != KIND:
            raise ArtifactError(f"This is a {manifest.get('kind')} model, not a bidding policy.")
        features = tuple(manifest["features"])
        kinds = manifest.get("actor_kinds", dict.fromkeys(_ACTORS, "network"))
        parts = _parts_of(unpack_arrays(artifact.files[WEIGHTS]))
        _require_known("features", features, FEATURES)
        _require_known("kinds of actor", kinds.values(), ACTOR_KINDS)
        _require_known("profile fields", from_stored(parts["profiles"]), STORED_FIELDS)
        actor, centre = (
            ACTOR_KINDS[kinds[part]].from_arrays(parts[part], features) for part in _ACTORS
        )
        if kinds["actor"] == kinds["centre"] and _same(parts["actor"], parts["centre"]):
            centre = actor
        critic = Network.from_arrays(parts["critic"], features)
        if "notice_delay" not in parts["profiles"]:
            # Formats 1 and 2 measured an action from the even pacer's multiplier.
            same, features = centre is actor, tuple(dict.fromkeys((*features, "resolver")))
            actor = actor.as_network().from_earlier_planner()
            critic = critic.from_earlier_planner(PEAK)
            centre = actor if same else centre.as_network().from_earlier_planner()
        shading = manifest.get("shading")
        return cls(
            actor=actor,
            critic=critic,
            centre=centre,
            exploration=Exploration(**manifest["exploration"]),
            campaigns=tuple(manifest["campaigns"]),
            profiles=Profiles.from_arrays(parts["profiles"]),
            features=features,
            shading=Shading.from_stored(shading, parts["shading"]) if shading else None,
        )


def _parts_of(arrays: NamedArrays) -> defaultdict[str, NamedArrays]:
    """Arrays named `part.name`, by part and name."""
    parts: defaultdict[str, NamedArrays] = defaultdict(dict)
    for full_name, array in arrays.items():
        part, _, name = full_name.partition(".")
        bound = np.inf if part in ("profiles", "shading") else _MAX_WEIGHT
        if array.dtype.kind == "f" and not (np.abs(array) < bound).all():
            raise ArtifactError(f"This policy cannot bid: its {full_name} has diverged.")
        parts[part][name] = array
    return parts


def _same(one: NamedArrays, other: NamedArrays) -> bool:
    return all(np.array_equal(array, other[name]) for name, array in one.items())


def _require_known(what: str, names: Iterable[str], known: Iterable[str]) -> None:
    if unknown := sorted(set(names) - set(known)):
        raise ArtifactError(
            f"This policy uses {what} that this release does not know ({', '.join(unknown)}). "
            "Upgrade sorl-data."
        )
