"""What a policy answers: one decision, or a batch of them as columns."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cache
from typing import Any

from sorl_data.support.arrays import Floats, Ints

_RECORDED = (
    *("policy_id", "campaign_id", "day", "step", "budget", "money_left"),
    *("multiplier", "planned_multiplier", "density", "state"),
)


@cache
def _json_template(features: tuple[str, ...]) -> str:
    return "{" + ", ".join(f'"{name}": %.6g' for name in features) + "}"


@dataclass(frozen=True)
class Decision:
    """How one campaign is to bid in one step."""

    policy_id: str
    """Tag the step's impressions with this."""
    campaign_id: str
    day: date
    step: int
    budget: float
    """The whole day's. For a flight, it is what the plan gives today."""
    money_left: float
    multiplier: float
    """What a unit of value is worth in money. `Policy.bids` turns it into bids."""
    planned_multiplier: float
    """The multiplier before exploration."""
    density: float | None
    """Of the draw, per unit of multiplier. None where nothing was drawn."""
    state: tuple[float, ...]
    max_bid: float
    """No bid of the step may exceed this."""
    max_spend: float
    """Stop bidding for the rest of the step once it has spent this."""
    token: str | None = field(repr=False, compare=False)
    """Pass it to the campaign's next decision, with `last_step`, in place of a history."""
    features: tuple[str, ...] = field(repr=False)
    """The names of the numbers in `state`."""

    def to_record(self) -> dict[str, Any]:
        """Returns the row for the `decisions` table, ready for JSON."""
        day = date.isoformat(self.day)  # Without the time, should `day` be a datetime.
        record = {name: getattr(self, name) for name in _RECORDED}
        return record | {"day": day, "state": _json_template(self.features) % self.state}


@dataclass(frozen=True, eq=False)
class Decisions:
    """The fields of `Decision`, with an entry for each request. Indexing gives a `Decision`."""

    policy_id: str
    campaign_id: Sequence[str]
    day: Sequence[date]
    step: Ints
    budget: Floats
    money_left: Floats
    multiplier: Floats
    planned_multiplier: Floats
    density: Floats
    """NaN where nothing was drawn."""
    state: Floats
    max_bid: Floats
    max_spend: Floats
    token: Sequence[str]
    features: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.step)

    def __getitem__(self, index: int) -> Decision:
        density = self.density.item(index)
        return Decision(
            policy_id=self.policy_id,
            campaign_id=self.campaign_id[index],
            day=self.day[index],
            step=self.step.item(index),
            budget=self.budget.item(index),
            money_left=self.money_left.item(index),
            multiplier=self.multiplier.item(index),
            planned_multiplier=self.planned_multiplier.item(index),
            density=None if math.isnan(density) else density,
            state=tuple(self.state[index].tolist()),
            max_bid=self.max_bid.item(index),
            max_spend=self.max_spend.item(index),
            token=self.token[index],
            features=self.features,
        )

    def __iter__(self) -> Iterator[Decision]:
        return map(self.__getitem__, range(len(self)))
