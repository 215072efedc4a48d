"""What the product asks of a policy's decision rule, whatever is inside it.

The replay, the gate, the registry, serving and the ONNX export use only this interface. A new kind
of rule implements it and is listed in `sorl_data.serving.model.ACTOR_KINDS`.
"""

from typing import TYPE_CHECKING, Protocol, Self

from sorl_data.bidding.arithmetic import ARRAYS, Arithmetic, Value
from sorl_data.bidding.profiles import Profiles
from sorl_data.bidding.state import State
from sorl_data.support.arrays import NamedArrays

if TYPE_CHECKING:
    from sorl_data.bidding.network import Network


class Actor(Protocol):
    def act(self, state: State, profiles: Profiles, ops: Arithmetic = ARRAYS) -> Value:
        """The action for each row: the log of the multiplier over the state's anchor."""

    def as_network(self) -> "Network":
        """The network that is most like this rule, from which training starts."""

    def to_arrays(self, features: tuple[str, ...]) -> NamedArrays:
        """The stored form, for a manifest that lists `features`."""

    @classmethod
    def from_arrays(cls, arrays: NamedArrays, features: tuple[str, ...]) -> Self:
        """The inverse of `to_arrays`."""
