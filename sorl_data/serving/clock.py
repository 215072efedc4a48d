"""The day and the step that an instant falls in."""

from bisect import bisect_right
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import NamedTuple

from sorl_data.serving.errors import ArtifactError, RequestError
from sorl_data.serving.policy import Policy
from sorl_data.serving.requests import is_between
from sorl_data.support.zones import zone_rules

_END_SECONDS = datetime(2101, 1, 1, tzinfo=UTC).timestamp()


class Step(NamedTuple):
    """Times are seconds since 1970."""

    day: date
    number: int
    midnight: float
    start: float
    end: float


@dataclass(frozen=True)
class Clock:
    """Cuts each local day into equal steps, however long the day is."""

    zone: tzinfo = UTC
    steps_per_day: int = 1

    @classmethod
    def of(cls, policy: Policy, campaign_id: str | None = None) -> "Clock":
        """The campaign's or, without one, the workspace's."""
        try:
            return cls(zone_rules(policy.timezone(campaign_id)), policy.steps_per_day)
        except ValueError as error:
            raise ArtifactError(f"This policy's time zone cannot be used: {error}.") from None

    def seconds(self, now: datetime | float) -> float:
        """Since 1970. A datetime without a zone is read on this clock."""
        if isinstance(now, datetime):
            now = (now if now.tzinfo else now.replace(tzinfo=self.zone)).timestamp()
        if not is_between(now, 0, _END_SECONDS):
            raise RequestError(
                f"now must be a datetime, or seconds since 1970, up to the year 2100, not {now!r}."
            )
        return float(now)

    def step_at(self, seconds: float) -> Step:
        day = datetime.fromtimestamp(seconds, self.zone).date()
        midnight, next_midnight = (
            datetime.combine(one, time(), self.zone).timestamp()
            for one in (day, day + timedelta(1))
        )
        length, steps = next_midnight - midnight, self.steps_per_day

        def start_of(number: int) -> float:
            return midnight + length * number / steps

        number = bisect_right(range(1, steps), seconds, key=start_of)
        return Step(day, number, midnight, start_of(number), start_of(number + 1))
