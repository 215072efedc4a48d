"""Which market is simulated, and on which days."""

from datetime import date, timedelta

from pydantic import BaseModel, ConfigDict, Field

from sorl_data.market import PRESETS, MarketConfig

# A Monday, with months to go before clocks change in the common time zones.
_FIRST_DAY = date(2026, 4, 6)
_LAST_FRESH_DAY = date(2026, 3, 1)


class Scenario(BaseModel):
    """A market, its seed, and how many days are logged and measured. See `choose_scenario`."""

    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="strings")

    market: MarketConfig = PRESETS["default"]
    seed: int = Field(0, ge=0)
    warm_days: int = Field(10, ge=3)
    """Days of the even pacer's logs before the first night."""
    fresh_days: int = Field(14, ge=1)
    """Days on which true values are measured. They are never logged."""

    def logged_day(self, number: int) -> date:
        return _FIRST_DAY + timedelta(number)

    def unlogged_days(self) -> list[date]:
        """Well before the first logged day, so that they share no shock with any night's logs."""
        return [_LAST_FRESH_DAY - timedelta(back) for back in reversed(range(self.fresh_days))]
