"""Divides a night's days between training, the choice of a candidate, and the gate."""

from collections.abc import Mapping
from datetime import date
from typing import NamedTuple

from sorl_data.settings.rollout import GateSettings

# The share of the days, just before the test days, on which seeds are chosen.
_VALIDATION_SHARE = 0.15
# If days differ by 0.5%, it takes eight to find a gain of 0.5% in well over 80% of tries.
_GATE_DAYS = 8
# By the calendar, so that no earlier night trained on a reserve day either. Four does not divide
# a week, so they fall on different weekdays.
_RESERVE_EVERY = 4
# On a window's first days all policies are close to the same cold start.
_DAYS_WITHOUT_PROFILES = 2


class Split(NamedTuple):
    training: list[date]
    reserve: list[date]
    """Lie among the training days, and are kept for the gate, in case the test days cannot tell."""
    validation: list[date]
    test: list[date]

    @classmethod
    def of(cls, episodes: Mapping[date, int], settings: GateSettings) -> "Split":
        """`episodes` counts the campaign-days of three days or more, in time order."""
        days, enough = list(episodes), settings.min_episodes
        tested = max(round(settings.test_share * len(days)), 1)
        while sum(episodes[day] for day in days[-tested:]) < enough and tested < len(days) // 3:
            tested += 1
        validated = max(round(_VALIDATION_SHARE * len(days)), 1)
        early = days[: max(len(days) - tested - validated, 1)]
        due = [d for d in early[_DAYS_WITHOUT_PROFILES:] if d.toordinal() % _RESERVE_EVERY == 0]
        # No run of consecutive days has more that are due. A log with gaps may.
        most = (len(early) + 1) // _RESERVE_EVERY
        reserve = _latest(due, min(_GATE_DAYS - tested, most))
        training = [day for day in early if day not in reserve]
        return cls(training, reserve, days[len(early) : -tested], days[-tested:])

    @property
    def before_test(self) -> list[date]:
        return sorted(self.training + self.reserve + self.validation)

    @property
    def latest_before_test(self) -> list[date]:
        """The validation days and, if they are fewer than the gate wants, the days before them."""
        others = self.training[_DAYS_WITHOUT_PROFILES:]
        return _latest(others, _GATE_DAYS - len(self.validation)) + self.validation

    @property
    def second_look(self) -> list[date]:
        """The reserve days and, if the gate is still short of days, the latest of the others.

        The candidate has seen those others, so they can only show how much a gain varies.
        """
        seen = [day for day in self.before_test[_DAYS_WITHOUT_PROFILES:] if day not in self.reserve]
        return sorted(self.reserve + _latest(seen, _GATE_DAYS - len(self.test + self.reserve)))


def _latest(days: list[date], count: int) -> list[date]:
    return days[-count:] if count > 0 else []
