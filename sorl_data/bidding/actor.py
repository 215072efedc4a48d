"""The kinds of policy, and what the product asks of each.

The night, the replay, the gate, the registry, serving and the ONNX export use only `Actor`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol, Self

from sorl_data.bidding.arithmetic import ARRAYS, Arithmetic, Value
from sorl_data.bidding.network import Network, linear_actor
from sorl_data.bidding.profiles import Profiles
from sorl_data.bidding.state import State
from sorl_data.support.arrays import NamedArrays


class Actor(Protocol):
    def act(self, state: State, profiles: Profiles, ops: Arithmetic = ARRAYS) -> Value:
        """The action for each row: the log of the multiplier over the planner's."""

    def as_network(self) -> Network:
        """The network that is most like this rule, from which training starts."""

    def to_arrays(self, features: tuple[str, ...]) -> NamedArrays:
        """The stored form, for a manifest that lists `features`."""

    @classmethod
    def from_arrays(cls, arrays: NamedArrays, features: tuple[str, ...]) -> Self:
        """The inverse of `to_arrays`."""


@dataclass(frozen=True)
class Planner:
    """Bids the planner's multiplier, with no correction. It has nothing to fit or to store."""

    def act(self, state: State, profiles: Profiles, ops: Arithmetic = ARRAYS) -> Value:
        return 0 * state.anchor

    def as_network(self) -> Network:
        return linear_actor()

    def to_arrays(self, features: tuple[str, ...]) -> NamedArrays:
        return {}

    @classmethod
    def from_arrays(cls, arrays: NamedArrays, features: tuple[str, ...]) -> Self:
        return cls()


ACTOR_KINDS: Mapping[str, type[Actor]] = {"network": Network, "planner": Planner}
"""Every kind of actor, by the name that a manifest gives it."""


def kind_of(actor: Actor) -> str:
    return next(name for name, kind in ACTOR_KINDS.items() if type(actor) is kind)
