"""The bodies of requests and answers, which are also the OpenAPI schema.

Ids and days are held to what ingest stores, so that no answered decision ends in quarantine.
"""

import math
import re
from datetime import date, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from sorl_data.serving import Decision, Flight, Incumbent, StepStats

_MAX_STEPS = 1440
_MAX_TOKEN = 128_000  # Enough for that many steps.


def _written_as_a_day(given: Any) -> Any:
    if not (isinstance(given, str) and re.fullmatch(r"\d{4}-\d\d-\d\d", given)):
        raise ValueError("write the day as YYYY-MM-DD")
    return given


def _written_as_a_time(given: Any) -> Any:
    if not (isinstance(given, str) and re.match(r"(19[7-9]|20\d)\d-\d\d-\d\d[T ]\d\d:", given)):
        raise ValueError("write the time as YYYY-MM-DDThh:mm")
    return given


def _storable(campaign_id: str) -> str:
    if campaign_id != campaign_id.strip() or re.search(r"[\x00-\x1f]", campaign_id):
        raise ValueError("an id has no control characters, and no space at either end")
    return campaign_id


Amount = Annotated[float, Field(ge=0, strict=True, allow_inf_nan=False)]
Steps = Annotated[int, Field(ge=0, le=_MAX_STEPS, strict=True)]
Id = Annotated[str, Field(min_length=1, max_length=256), AfterValidator(_storable)]
Day = Annotated[
    date, Field(ge=date(1971, 1, 1), lt=date(2100, 1, 1)), BeforeValidator(_written_as_a_day)
]
Moment = Annotated[datetime, BeforeValidator(_written_as_a_time)]
Text = Annotated[str, Field(max_length=2000)]


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class Step(_Body):
    """One finished step of the campaign's day."""

    multiplier: Amount
    auctions: Amount
    value_offered: Amount
    wins: Amount
    value_won: Amount
    spend: Amount
    mean_market_price: Amount | None = None


class FlightTerms(_Body):
    """One budget from a first day to a last."""

    start_day: Day | Moment
    """A time without an offset is the campaign's local time."""
    end_day: Day | Moment
    budget: Amount
    """For the whole flight."""
    spent_before_today: Amount
    daily_cap: Amount | None = None
    hours: Text | None = None
    """The request's own comes first, as for the next two."""
    conversion_value: Amount | None = None
    timezone: Text | None = None


class OwnMultiplier(_Body):
    """What your own bidder would bid with in this step."""

    policy_id: Id
    """The tag of its impressions."""
    multiplier: Amount
    zone: Amount = Field(Incumbent.zone, lt=1)
    """The largest shift of the log multiplier."""


class DecisionRequest(_Body):
    """Describe the day so far with `history`, or with `step`, `spent`, `last_step` and `token`."""

    campaign_id: Annotated[Id, Field(examples=["c07"])]
    day: Day
    """In the campaign's time zone."""
    budget: Amount | None = None
    """The whole day's, as it stands now. Give this or `flight`."""
    flight: FlightTerms | None = None
    history: list[Step] = Field([], max_length=_MAX_STEPS, fail_fast=True)
    """Every earlier step of the day, from midnight."""
    step: Steps | None = None
    """The step to decide, from 0. Default: the one after `history`."""
    spent: Amount | None = None
    """What the day has spent so far."""
    last_step: Step | None = None
    """The latest reported step."""
    token: str | None = Field(None, max_length=_MAX_TOKEN)
    """From the campaign's last answer."""
    corrections: dict[int, Step] | None = Field(None, max_length=_MAX_STEPS)
    """Earlier steps as they are now known, by their numbers."""
    report_lag: Steps | None = None
    """How many of the latest steps `spent` and `last_step` leave out entirely. Default: 0."""
    explore: bool = Field(True, strict=True)
    cpa_target: Amount | None = None
    """Default: the campaign's latest in the logs. 0 means none."""
    roas_target: Amount | None = None
    """Default: the campaign's latest in the logs. 0 means none."""
    max_bid: Amount | None = None
    """A cap on each bid. Default: the campaign's latest in the logs."""
    max_multiplier: Amount | None = None
    max_change: Amount | None = None
    """A cap on the multiplier's change from the last step's, as a share."""
    conversion_value: Amount | None = None
    """The revenue that a conversion is expected to bring. Default: the latest in the logs."""
    hours: Text | None = None
    """When it may bid, such as `Mon-Fri 08:00-18:00` or `always`. Default: likewise."""
    timezone: Text | None = None
    """The campaign's, such as `Asia/Tokyo`. Default: likewise."""
    incumbent: OwnMultiplier | None = None
    """If the campaign is your own bidder's, the answer explores around this."""

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        if (self.budget is None) == (self.flight is None):
            raise ValueError("give either a budget or a flight")
        return self

    def arguments(self) -> dict[str, Any]:
        """As `Policy.decide` takes them, but for `explore` and `incumbent`."""
        given = {
            name: value for name, value in self if name not in ("flight", "explore", "incumbent")
        }
        corrections = (self.corrections or {}).items()
        return given | {
            "budget": Flight(**vars(self.flight)) if self.flight else self.budget,
            "history": [StepStats(**vars(step)) for step in self.history],
            "last_step": self.last_step and StepStats(**vars(self.last_step)),
            "corrections": {n: StepStats(**vars(step)) for n, step in corrections} or None,
        }


class BatchRequest(_Body):
    requests: list[DecisionRequest] = Field(fail_fast=True)


class Answer(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    mine: bool
    """False where your own bidder is to bid. Unless you sent `incumbent`, so that there is a draw
    around its multiplier, every field that would guide a bid is then null."""
    multiplier: float | None = None
    """Bid this times the value, or shade that."""
    policy_id: str | None = None
    """Tag the step's impressions with this."""
    campaign_id: str
    day: date
    step: int
    budget: float | None = None
    """The whole day's. For a flight, it is what the plan gives today."""
    money_left: float | None = None
    max_spend: float | None = None
    """Stop bidding for the rest of the step once it has spent this."""
    max_bid: float | None = None
    """No bid may exceed this. Null for no cap."""
    shaded: bool = False
    """Whether first-price bids are to be shaded, by the table that `/shading` gives."""
    planned_multiplier: float | None = None
    """Before exploration."""
    density: float | None = None
    """Of the exploring draw, if there was one."""
    token: str | None = None
    """Send it with the campaign's next request."""

    @classmethod
    def of(cls, decision: Decision, mine: bool, shaded: bool) -> "Answer":
        shared = {name: value for name, value in vars(decision).items() if name in cls.model_fields}
        max_bid = decision.max_bid if decision.max_bid < math.inf else None
        return cls(**shared | {"mine": mine, "shaded": shaded, "max_bid": max_bid})


class ShadingAnswer(BaseModel):
    """One campaign's table of first-price bids. It never changes for a policy, so keep it."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    columns: list[str]
    levels: list[list[str]]
    """An auction's segment is the level that equals its `columns`, else one past the last."""
    value_edges: list[float]
    """Its band is the number of these that its value exceeds."""
    log_start: float
    log_step: float
    """Its point is floor((log(multiplier × value) − log_start) / log_step), held in the table."""
    choice: list[list[list[int]]]
    """By segment, band and point: an index into `prices`."""
    prices: list[float]
    """Raise the price to the floor, then lower it to multiplier × value and to `max_bid`."""


class BatchAnswer(BaseModel):
    decisions: list[Answer]


class Health(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    status: Literal["ok", "degraded", "failing"]
    policy_id: str | None
    """The champion. Null while that is your own bidder."""
    canary_id: str | None
    canary_share: float
    shadow_id: str | None
    steps_per_day: int | None
    problem: str | None


class Refusal(BaseModel):
    detail: str
