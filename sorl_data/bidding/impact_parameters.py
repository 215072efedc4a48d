"""A fitted delayed-impact model as numbers: from a raw context to rates and prices.

A rate is linear in the context, and is held as level × shape, where the shape is 1 for the average
customer. Levels and carry-overs are held as logarithms.
"""

from typing import NamedTuple

import numpy as np

from sorl_data.bidding.impact_planner import Outlook
from sorl_data.support.arrays import Flags, Floats, NamedArrays, clip

VALUE = "value"
"""The context column that holds an impression's predicted value, where a model has one."""
# Chosen by hand.
SHAPE_FLOOR = 0.1
_LOG_LIMIT = 200.0


class ContextMap(NamedTuple):
    """Turns raw contexts into uncorrelated features of unit variance, after a leading 1."""

    fences: Floats
    """(2, columns). An entry beyond these is a code or a fault, such as 999999, and is unknown."""
    low: Floats
    high: Floats
    mean: Floats
    unit: Floats
    rotation: Floats

    def features(self, contexts: Floats) -> Floats:
        """An unknown entry counts as the mean; one outside the logged range, as its end."""
        centred = (clip(contexts, self.low, self.high) - self.mean) / self.unit
        whitened = np.where(is_known(contexts, self.fences), centred, 0.0) @ self.rotation
        return np.hstack([np.ones((len(contexts), 1)), whitened])


def is_known(contexts: Floats, fences: Floats) -> Flags:
    return np.asarray((contexts >= fences[0]) & (contexts <= fences[1]))


def log_shape(linear: Floats) -> Floats:
    """The log of a shape. Under the floor the shape decays smoothly and never reaches zero."""
    held = np.maximum(linear, SHAPE_FLOOR)
    return np.asarray(np.log(held) + (linear - held) / SHAPE_FLOOR)


def split_coefficients(flat: Floats, horizon: int) -> tuple[Floats, Floats]:
    """A row for each effect (log level, then slopes), and log carry-overs from lag 0."""
    *leading, size = flat.shape
    end = size - (horizon - 1)
    from_lag_zero = np.concatenate([np.zeros((*leading, 1)), flat[..., end:]], axis=-1)
    return flat[..., :end].reshape(*leading, horizon + 1, -1), from_lag_zero


class Parameters(NamedTuple):
    context: ContextMap
    coefficients: Floats
    """See `split_coefficients`."""
    root: Floats
    """A square root of the coefficients' posterior covariance."""
    price_beta: Floats
    """(rounds, features)"""
    price_sd: Floats
    auction_chance: float
    first_price_share: float = 0.0

    @property
    def horizon(self) -> int:
        return len(self.price_sd)

    def outlook(self, contexts: Floats, noise: Floats | None = None) -> Outlook:
        """On the best estimate or, given a row of normal noise each, on posterior draws."""
        features = self.context.features(contexts)
        flat = self.coefficients[None] if noise is None else self.coefficients + noise @ self.root.T
        effects, log_carry_over = split_coefficients(flat, self.horizon)
        shape = log_shape(1 + np.vecdot(effects[:, :, 1:], features[:, None, 1:]))
        return Outlook(
            np.exp(np.maximum(effects[:, :, 0] + shape, -_LOG_LIMIT)),
            np.exp(log_carry_over),
            clip(features @ self.price_beta.T, -_LOG_LIMIT, _LOG_LIMIT),
            self.price_sd[None],
            self.auction_chance,
            self.first_price_share,
        )

    def to_arrays(self) -> NamedArrays:
        own = {
            name: np.asarray(value) for name, value in zip(self._fields[1:], self[1:], strict=True)
        }
        return self.context._asdict() | own

    @classmethod
    def from_arrays(cls, arrays: NamedArrays) -> "Parameters":
        return cls(
            ContextMap(*(arrays[name] for name in ContextMap._fields)),
            arrays["coefficients"],
            arrays["root"],
            arrays["price_beta"],
            arrays["price_sd"],
            float(arrays["auction_chance"]),
            # Format 1 knew second price alone.
            float(arrays.get("first_price_share", 0.0)),
        )
