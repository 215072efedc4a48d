"""The bodies of requests and answers, which are also the OpenAPI schema.

Ids and days are held to what ingest stores, so that no answered decision ends in quarantine.
"""

import re
from datetime import date
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from sorl_data.serving import StepStats

_MAX_STEPS = 1440


def _written_as_a_day(given: Any) -> Any:
    if not (isinstance(given, str) and re.fullmatch(r"\d{4}-\d\d-\d\d", given)):
        raise ValueError("write the day as YYYY-MM-DD")
    return given


def _storable(campaign_id: str) -> str:
    if campaign_id != campaign_id.strip() or re.search(r"[\x00-\x1f]", campaign_id):
        raise ValueError("an id has no control characters, and no space at either end")
    return campaign_id


Amount = Annotated[float, Field(ge=0, strict=True, allow_inf_nan=False)]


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


class DecisionRequest(_Body):
    campaign_id: Annotated[
        str, Field(min_length=1, max_length=256, examples=["c07"]), AfterValidator(_storable)
    ]
    day: Annotated[
        date, Field(ge=date(1971, 1, 1), lt=date(2100, 1, 1)), BeforeValidator(_written_as_a_day)
    ]
    """In the workspace's time zone."""
    budget: Amount
    """The whole day's."""
    history: list[Step] = Field([], max_length=_MAX_STEPS, fail_fast=True)
    """Every earlier step of the day. The decision is for the step after them."""
    explore: bool = Field(True, strict=True)
    cpa_target: Amount | None = None
    """Default: the campaign's latest in the logs. 0 means none."""

    def steps(self) -> list[StepStats]:
        return [StepStats(**vars(step)) for step in self.history]


class BatchRequest(_Body):
    requests: list[DecisionRequest] = Field(fail_fast=True)


class Answer(BaseModel):
    model_config = ConfigDict(from_attributes=True, use_attribute_docstrings=True)

    mine: bool = True
    """False where your own bidder is to bid. Every field that would guide a bid is then null."""
    multiplier: float | None = None
    """Bid this times the value."""
    policy_id: str | None = None
    """Tag the step's impressions with this."""
    campaign_id: str
    day: date
    step: int
    money_left: float | None = None
    planned_multiplier: float | None = None
    """Before exploration."""
    density: float | None = None
    """Of the exploring draw, if there was one."""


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
