"""What a simulated market is made of, and the named presets."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from types import MappingProxyType

from sorl_data.errors import SorlError

Range = tuple[float, float]


@dataclass(frozen=True)
class MarketConfig:
    """Vary a preset with `dataclasses.replace`.

    A range (low, high) is spread evenly, in logs, over the campaigns. A wave is the ratio of the
    day's peak to its trough. A noise or a shock is the standard deviation of a logarithm.
    """

    campaigns: int = 12
    """Our campaigns. Each bids for an audience of its own, unless there are `slots`."""
    rivals_per_campaign: float = 88 / 12
    """Rivals in an audience, on average."""
    steps_per_day: int = 96
    impressions_per_step: float = 225
    """An audience's impressions in a step, midway (in logs) between the usual trough and peak."""

    budget: Range = (50.0, 50_000.0)
    """A campaign's usual daily budget."""
    value: Range = (0.0003, 0.3)
    """The mean value of an impression to a campaign, in expected conversions."""
    budget_share: Range = (0.06, 0.2)
    """A campaign's share of all the money in its audience."""
    rival_budget_noise: float = 0.4
    """How much the budgets of an audience's rivals differ."""
    rival_reaction: float = 3.0
    """A rival scales its bids by (money left / planned money left) to this power."""
    reserve_price: float = 0.15
    """The least price, as a share of the audience's usual price."""
    max_bid: float = math.inf
    max_value: float = math.inf

    quality_noise: float = 0.5
    """The part of an impression's value that all advertisers agree on."""
    taste_noise: float = 0.5
    """The part that is each advertiser's own."""
    shortlist: int = 2
    """How many of an audience's advertisers stage 1 passes. Fewer make a stronger filter."""
    rough_noise: float = 0.4
    """The error of stage 1's value. More makes a stronger filter."""
    rough_bias: Range = (0.85, 1.15)
    """A campaign's mean stage 1 value over its accurate one. Less makes a stronger filter."""

    volume_wave: Range = (4.0, 5.0)
    price_wave: Range = (1.3, 2.0)
    value_wave: Range = (1.1, 1.5)
    volume_shock: float = 0.2
    price_shock: float = 0.18
    value_shock: float = 0.1
    budget_shock: float = 0.15
    weekend_volume: Range = (0.8, 1.25)
    """Volume on Saturday and Sunday over that on other days."""
    drift: float = 0.08
    """A shock to volume, prices and values that changes every few hours."""
    step_jitter: float = 0.15
    """A step's impressions are uniform within this share of their expected number."""

    cpa_campaigns: float = 0.0
    """The share of campaigns that have a `cpa_target`."""
    cpa_tightness: Range = (0.7, 0.9)
    """The target over the CPA at which the usual budget would be spent."""

    log_prerank: bool = False
    """Whether the log has stage 1's columns, `prerank_value` and `prerank_price`."""
    log_losing_prices: bool = True
    """Whether the log has `market_price` for auctions that were lost."""

    audience_size: Range = (1.0, 1.0)
    """A campaign's impressions as a multiple of `impressions_per_step`."""
    weekend_price: Range = (1.0, 1.0)
    """Prices on Saturday and Sunday over those on other days."""
    weekend_delay: float = 0.0
    """The hours by which the waves run later on those two days."""

    exchanges: int = 0
    """0 gives the two-stage auction. Any other number gives an open exchange, which has no first
    stage and no reacting rivals. No field below applies to the two-stage auction."""
    first_price_share: float = 0.8
    """The share of the exchanges, or of a platform's auctions, that charge the bid. The others
    charge the second price."""
    exchange_price: Range = (0.7, 1.4)
    """An exchange's price level, spread over the exchanges."""
    price_noise: float = 0.45
    """The part of the best rival's bid that the impression's value does not explain."""
    round_prices: float = 0.25
    """The share of rivals' bids that are round numbers."""
    reported_prices: float = 0.4
    """The share of auctions, on a usual day, whose `market_price` is in the log."""
    report_selection: float = 1.0
    """The log-odds by which a win is likelier to be reported than a loss. The exchanges differ by
    as much either way. At 0, reports are random."""
    downstream_loss: float = 0.05
    """The chance that a bid which meets the price still loses, as a mean over the exchanges."""
    log_auction_type: bool = True
    """Whether the log has `auction_type`. A bidder's `bids` is always told it."""

    value_bias: Range = (1.0, 1.0)
    """A campaign's predicted value over its true conversion rate."""
    conversion_delay: float = 0.0
    """The mean days from a win to its conversion, exponentially distributed. Above 0, conversions
    are logged as a table of their own."""
    roas_campaigns: float = 0.0
    """The share of campaigns that have a `roas_target`, as tight as `cpa_tightness` says."""
    capped_campaigns: float = 0.0
    """The share of campaigns that have a `max_bid` of their own."""
    cap_tightness: Range = (1.5, 2.5)
    """That cap over the campaign's usual bid for an impression of mean value."""

    slots: int = 0
    """Above 0, the market is a platform: our campaigns share its auctions, each of which sells this
    many slots. `impressions_per_step` then counts the auctions, and `audience_size` is the share
    of them that a campaign takes part in."""
    outside_share: float = 0.1
    """The share of a platform's slots that outside demand wins on a day without waves or shocks."""

    def __post_init__(self) -> None:
        for field in fields(self):
            setting = getattr(self, field.name)
            if field.type is Range:
                is_pair = isinstance(setting, tuple) and len(setting) == 2
                if not (is_pair and 0 < setting[0] <= setting[1] < math.inf):
                    raise _refusal(field.name, "a tuple (low, high) with 0 < low <= high", setting)
                continue
            low, high = _LIMITS.get(field.name, (0, 3))
            kind = int if field.type is int else int | float
            if not (isinstance(setting, kind) and low <= setting <= high):
                noun = "a whole number" if kind is int else "a number"
                raise _refusal(field.name, f"{noun} from {low} to {high}", setting)
        if self.budget_share[1] > 0.9:
            raise _refusal("budget_share", "at most 0.9", self.budget_share)
        if 86_400 % self.steps_per_day:
            raise _refusal("steps_per_day", "a divisor of 86,400 seconds", self.steps_per_day)
        if self.slots and self.audience_size[1] > 1:
            raise _refusal("audience_size", "at most 1 on a platform", self.audience_size)
        kind_of_market = _PLATFORM if self.slots else _EXCHANGE if self.exchanges else _TWO_STAGE
        for name, owners in _OWNERS.items():
            if kind_of_market not in owners and getattr(self, name) != getattr(MarketConfig, name):
                choice = f"slots = {self.slots}" if self.slots else f"exchanges = {self.exchanges}"
                raise SorlError(
                    f"The market's {name} has no effect with {choice}. "
                    f"It belongs to {' or '.join(owners)}."
                )

    @property
    def two_stage(self) -> bool:
        return not (self.exchanges or self.slots)

    @property
    def advertisers(self) -> int:
        return self.campaigns + round(self.campaigns * self.rivals_per_campaign)


_LIMITS: dict[str, Range] = {
    "campaigns": (1, 10_000),
    "rivals_per_campaign": (2, 1_000),
    "steps_per_day": (1, 1_440),
    "impressions_per_step": (1, 2_000),
    "rival_reaction": (0, 10),
    "reserve_price": (0.001, 0.9),
    "max_bid": (1e-9, math.inf),
    "max_value": (1e-9, math.inf),
    "shortlist": (2, 1_001),
    "step_jitter": (0, 1),
    "cpa_campaigns": (0, 1),
    "weekend_delay": (0, 24),
    "exchanges": (0, 100),
    "first_price_share": (0, 1),
    "round_prices": (0, 1),
    "reported_prices": (0, 1),
    "downstream_loss": (0, 0.45),
    "conversion_delay": (0, 60),
    "roas_campaigns": (0, 1),
    "capped_campaigns": (0, 1),
    "slots": (0, 3),
    "outside_share": (0.01, 0.9),
}
_TWO_STAGE, _EXCHANGE, _PLATFORM = "the two-stage auction", "an open exchange", "a platform"
_FIELDS_OF: dict[tuple[str, ...], tuple[str, ...]] = {
    (_TWO_STAGE,): (
        *("rivals_per_campaign", "rival_budget_noise", "rival_reaction"),
        *("shortlist", "rough_noise", "rough_bias", "log_prerank"),
    ),
    (_EXCHANGE,): (
        *("exchanges", "exchange_price", "round_prices"),
        *("report_selection", "downstream_loss", "conversion_delay"),
    ),
    (_PLATFORM,): ("outside_share",),
    (_TWO_STAGE, _EXCHANGE): ("budget_share",),
    (_TWO_STAGE, _PLATFORM): ("log_losing_prices",),
    (_EXCHANGE, _PLATFORM): (
        *("first_price_share", "price_noise", "reported_prices", "log_auction_type"),
        *("value_bias", "roas_campaigns", "capped_campaigns", "cap_tightness"),
    ),
}
_OWNERS = {name: kinds for kinds, names in _FIELDS_OF.items() for name in names}


def _refusal(name: str, expected: str, setting: object) -> SorlError:
    return SorlError(f"The market's {name} must be {expected}, not {setting!r}.")


# Mou et al., "Sustainable Online Reinforcement Learning for Auto-bidding" (NeurIPS 2022), give
# the counts, the budgets and the limits. The spread of values and the shortlist are ours.
_PAPER = MarketConfig(
    campaigns=1,
    rivals_per_campaign=99,
    impressions_per_step=300,
    step_jitter=2 / 3,
    budget=(100_000.0, 200_000.0),
    value=(0.3, 0.3),
    budget_share=(0.01, 0.01),
    rival_budget_noise=0.2,
    max_bid=1_000.0,
    max_value=1.0,
    quality_noise=0.2,
    taste_noise=0.25,
    shortlist=10,
    rough_noise=0.2,
    rough_bias=(1.0, 1.0),
    volume_wave=(1.0, 1.0),
    price_wave=(1.0, 1.0),
    value_wave=(1.0, 1.0),
    volume_shock=0.0,
    price_shock=0.0,
    value_shock=0.0,
    budget_shock=0.0,
    weekend_volume=(1.0, 1.0),
    drift=0.0,
)

PRESETS: Mapping[str, MarketConfig] = MappingProxyType(
    {
        "default": MarketConfig(),
        # Overshooting a target raises the score unless a further conversion costs 1.5 times the
        # mean one. Prices climb that steeply only where advertisers' tastes differ widely.
        "cpa": MarketConfig(cpa_campaigns=0.5, taste_noise=1.0),
        "exchange": MarketConfig(
            exchanges=5,
            impressions_per_step=72,
            audience_size=(0.4, 2.5),
            budget=(20.0, 2_000.0),
            value=(0.002, 0.03),
            quality_noise=0.6,
            budget_shock=0.22,
            weekend_volume=(0.7, 1.3),
            weekend_price=(0.8, 1.1),
            weekend_delay=3.0,
            drift=0.03,
        ),
        "platform": MarketConfig(
            slots=1,
            campaigns=16,
            impressions_per_step=228,
            audience_size=(0.2, 0.5),
            budget=(200.0, 2_000.0),
            value=(0.001, 0.1),
            first_price_share=0.0,
            reported_prices=1.0,
        ),
        "paper": _PAPER,
        "paper-iboo": replace(_PAPER, budget=(31_000.0, 36_000.0), rival_budget_noise=0.04),
    }
)
