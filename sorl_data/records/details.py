"""The types of a night's `details`, which are stored as JSON under these keys."""

from typing import Any, NotRequired, TypedDict


class IngestRecord(TypedDict):
    """What became of one file: the fields of `ingest.IngestResult`."""

    file: str
    table: str | None
    status: str
    rows_read: int
    rows_stored: int
    duplicates: int
    replaced: int
    quarantined: int
    ingest_id: int | None
    message: str


class CheckRecord(TypedDict):
    """One health check of one day."""

    name: str
    passed: bool
    day: str
    finding: str


class CampaignFault(TypedDict):
    """A campaign whose logs jumped, and which the night left out on `days`."""

    campaign_id: str
    days: list[str]
    finding: str
    """What jumped on the last of them, such as "values are 100 times the usual"."""
    usual: dict[str, float]
    """Each usual level of sql/health/levels.sql, for later nights whose days all have the jump."""
    checked_through: str
    accepted_from: str | None
    """Its entry in `accept_campaigns` on that night."""


class TrialRecord(TypedDict):
    """One training run. `validation` is its share of the optimum, or None if it failed."""

    algorithm: str
    seed: int
    validation: float | None
    failure: str | None
    curve: list[dict[str, Any]]


class OutcomesRecord(TypedDict):
    """Spend, conversions, CPA and ROAS on the test days, beside the incumbent's."""

    folder: str
    """Under `nights/`, where the figures by campaign are."""
    confidence: float
    totals: dict[str, dict[str, Any]]
    """By policy id, with the columns of the SQL table `outcomes`."""


class PricesRecord(TypedDict):
    """The auctions that the logs hold, and how well the price model describes them."""

    mix: dict[str, float | None]
    """Shares: `first_price` and `type_inferred` of the auctions, `unpriced_wins`,
    `unpriced_losses`, and `lost_downstream` of the bids that beat the price."""
    finding: str
    segment_columns: list[str]
    basis: dict[str, int]
    """How many campaigns' win rates rest on each kind of evidence."""
    calibration: list[dict[str, float]]
    """On the test days: `predicted` and `observed` win rates, and how many `auctions`."""
    shaded_campaigns: int
    shading_gain: dict[str, float] | None
    """With shading off, the `mean`, `low` and `high` of what it would gain on the test days."""


class RivalsRecord(TypedDict):
    """How far our own campaigns are each other's rivals."""

    campaigns: int
    """How many share auctions."""
    met_share: float
    """Of all bids, those that met another of ours."""
    own_price_share: float
    """Of all wins, those whose price one of our own bids set."""
    finding: str


class CanaryRecord(TypedDict):
    """The test days with only a canary's campaigns switched, in auctions that they share."""

    gain: dict[str, float]
    """The `mean`, `low` and `high` of the change in value over all campaigns."""
    own_gain: float
    others_gain: float
    finding: str


class IncumbentRecord(TypedDict):
    """How a policy compares with the logged bidder on the test days.

    That is at equal spend or, where campaigns share auctions, with all of them switched.
    """

    policy_id: NotRequired[str]
    gain: dict[str, float] | None
    """The `mean`, `low` and `high` of the extra value, as a share of the logged bidder's."""
    standing: str
    """no_worse, worse, or unclear where the logs cannot tell."""
    finding: str
    is_incumbent: bool
    """False if the incumbent bid on no test day, so that other logged bids stand in."""
    tags: list[str]
    episodes: int
    budget_spent: float
    """What the logged bidder spent, over its budgets."""
    misses_targets: NotRequired[bool]
    """Whether the policy is shown to miss targets more often."""
    worst_campaign: NotRequired[dict[str, Any]]
    """The gate's check of that name, against the logged bidder."""
    revenue: NotRequired[float]
    """Where campaigns share auctions: the change in what they spend, the platform's revenue."""
    losers: NotRequired[list[dict[str, Any]]]
    """There too: the `campaign_id` and `gain` of those that lose most, the worst first."""


class LiveRecord(TypedDict):
    """The campaigns that our policies bid for on one day. Shares are weighed by money."""

    day: str
    campaigns: int
    planned: float
    spend: float
    share_of_hindsight: float | None
    against_replay: float | None
    """Their value over what the same policies win in the replay of the same auctions, less 1."""
    causes: list[dict[str, Any]]
    """Each `cause` of a shortfall, its `campaigns`, and the value `lost` in money."""
    finding: str
    alerts: list[str]


class EarningsRecord(TypedDict):
    """What has been won over the incumbent. `gain` and `money` have a `mean`, `low` and `high`."""

    since: str
    campaigns: int
    gain: dict[str, float]
    """In expected conversions."""
    share: float
    money: dict[str, float]
    """What the incumbent would have paid for our conversions, less what we did."""
    finding: str


class AuditRecord(TypedDict):
    live: LiveRecord
    earnings: EarningsRecord | None
    withdrawal: str | None
    """Why the champion was withdrawn on this night, if it was."""
    alerts: list[str]
    """All that needs a person."""


class RefreshRecord(TypedDict):
    """A new champion that has the `previous` one's networks."""

    policy_id: str
    previous: str
    reason: str


class ShadowRecord(TypedDict):
    """A shadow's multipliers over the incumbent's. The quantiles are None without `decisions`."""

    policy_id: str
    decisions: int
    campaigns: int
    days: int
    p10: float | None
    median: float | None
    p90: float | None
    finding: str


class Details(TypedDict, total=False):
    """A night's evidence. Every night has the first five keys; the gate adds the others."""

    ingests: list[IngestRecord]
    health: list[CheckRecord]
    """Every check of the night's day, and the failed checks of earlier days."""
    rollout: dict[str, Any] | None
    """The result of `rollout.review`."""
    impact: dict[str, Any] | None
    """The result of `impact.refresh`."""
    failures: list[str]
    """The errors of the impact model, the publishing and the report, which do not end a night."""

    campaign_faults: list[CampaignFault]
    """On every night that reached its health checks."""
    audit: AuditRecord
    """If our policies bid on the night's day."""
    incumbent: IncumbentRecord
    """For the policy that the verdict is about."""
    rivals: RivalsRecord
    canary: CanaryRecord
    refresh: RefreshRecord
    shadow: ShadowRecord
    days: dict[str, list[str]]
    """The `training`, `validation` and `test` days, and any in `reserve`."""
    response: dict[str, Any]
    """How the market's first stage responds to the bid."""
    prices: PricesRecord
    caveats: list[str]
    logged_ratio: float | None
    """The logged bidder's share of what the best single multiplier wins for the same spend."""
    safe_trials: list[TrialRecord]
    seeds: list[TrialRecord]
    test_ratios: dict[str, float]
    """Each policy's share of what the best single multiplier wins on the test days."""
    gate: dict[str, Any]
    """The record of `rollout.gate.Evidence`, if there was a candidate."""
    outcomes: OutcomesRecord
    q_curves: Any
    """For the report's chart of the candidate's critic."""
