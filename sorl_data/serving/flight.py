"""A flight's terms as a bidder gives them."""

from dataclasses import dataclass
from datetime import date

from sorl_data.bidding.arithmetic import NUMBERS
from sorl_data.bidding.flight_times import FlightDays, flight_days
from sorl_data.bidding.flights import Outlook, Remaining
from sorl_data.bidding.hours import open_by_weekday
from sorl_data.bidding.terms import NONE, Terms
from sorl_data.serving import requests
from sorl_data.serving.errors import RequestError


@dataclass(frozen=True)
class Flight:
    """One budget from a first day to a last. Pass it to `decide` in place of a day's budget."""

    start_day: date
    """A datetime gives the time of day too. Without a zone, it is the campaign's local time."""
    end_day: date
    """The last day on which it may spend, or a datetime likewise."""
    budget: float
    """For the whole flight."""
    spent_before_today: float
    daily_cap: float | None = None
    hours: str | None = None
    """As in `decide`, whose own argument comes first. So are the next two."""
    conversion_value: float | None = None
    timezone: str | None = None


OWN_TERMS = tuple(name for name in NONE if hasattr(Flight, name))


def with_own_terms(given: Terms) -> Terms:
    """A request's terms. Those that it leaves out are its flight's, if its budget is one."""
    if not isinstance(flight := given.budget, Flight):
        return given
    unset = (name for name in OWN_TERMS if getattr(given, name) is None)
    return given._replace(budget=0.0, **{name: getattr(flight, name) for name in unset})


def days_of(flight: Flight, campaign_id: str, timezone: str) -> FlightDays:
    for day in (flight.start_day, flight.end_day):
        requests.epoch_day(day)
    days = flight_days(flight.start_day, flight.end_day, timezone)
    if days.is_empty:
        raise RequestError(f"Campaign {campaign_id!r}: the flight ends before it starts.")
    return days


def remaining(flight: Flight, campaign_id: str, timezone: str) -> Remaining:
    """The flight in numbers, checked."""
    span = days_of(flight, campaign_id, timezone).span(timezone)
    budget = requests.amount("the flight's budget", flight.budget, campaign_id)
    spent = requests.amount("spent_before_today", flight.spent_before_today, campaign_id)
    daily_cap = requests.cap("daily_cap", flight.daily_cap, campaign_id)
    return Remaining(*span, budget - spent, daily_cap)


def even_budget(flight: Flight, campaign_id: str, day: date, terms: Terms) -> float:
    """The budget of `day` where nothing is known of the campaign: the same for each hour left."""
    left, today = remaining(flight, campaign_id, terms.timezone or "UTC"), requests.epoch_day(day)
    by_weekday = open_by_weekday(terms.hours, 1)[:, 0]
    return float(Outlook.by_time(NUMBERS, left, today, by_weekday).budget(NUMBERS))
