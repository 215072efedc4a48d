"""What is left of a running flight, and what another budget for all of it would give each day."""

import math
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

from sorl_data import lake
from sorl_data.datasets.builder import real_days
from sorl_data.datasets.flights import flights_on, money_left
from sorl_data.errors import SorlError
from sorl_data.workspace import Workspace

_FACTORS = (0.5, 0.8, 1.2, 1.5, 2, 3)


class RestOfFlight(NamedTuple):
    budget: float
    spent: float
    days: int
    daily_cap: float

    @classmethod
    def of(cls, workspace: Workspace, campaign: str) -> "RestOfFlight":
        """From the morning after the last logged day."""
        day = real_days(workspace)[-1] + timedelta(1)
        running = flights_on(lake.snapshot(workspace, "flights"), day)
        if running.is_empty() or (running := running.filter(campaign_id=campaign)).is_empty():
            raise SorlError(f"Campaign {campaign!r} is in no flight on {day}.")
        (left,) = money_left(workspace, lake.snapshot(workspace, "impressions"), running, day)
        flight = running.row(0, named=True)
        cap = math.inf if flight["daily_cap"] is None else flight["daily_cap"]
        return cls(
            flight["budget"], flight["budget"] - left, (flight["end_day"] - day).days + 1, cap
        )

    def budgets_to_try(self, values: Sequence[float] | None) -> list[float]:
        """The present one first. By default, the others give multiples of what is left."""
        values = values or [self.spent + (self.budget - self.spent) * each for each in _FACTORS]
        return [self.budget, *(each for each in set(values) if not math.isclose(each, self.budget))]

    def row(self, budget: float, mean_day: Callable[[float], dict[str, Any]]) -> dict[str, Any]:
        """The `mean_day` at an even share of what `budget` leaves, and the totals that follow."""
        even = max(budget - self.spent, 0) / self.days
        day = mean_day(min(even, self.daily_cap))
        if even > self.daily_cap and day["limited_by"] == "budget":
            day["limited_by"] = "daily cap"
        return (
            {"flight_budget": budget}
            | day
            | {
                "flight_spend": self.spent + self.days * day["spend"],
                "conversions_to_come": self.days * day["expected_conversions"],
            }
        )
