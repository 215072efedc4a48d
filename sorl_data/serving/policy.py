"""A policy as a bidder uses it: a campaign's day so far in, a multiplier and bids out."""

from collections.abc import Mapping, Sequence
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sorl_data.bidding.arithmetic import ARRAYS, NUMBERS
from sorl_data.bidding.caps import Caps
from sorl_data.bidding.day import observe_history
from sorl_data.bidding.decision import DaySoFar, Request
from sorl_data.bidding.exploration import campaign_seed, seeded_uniform
from sorl_data.bidding.history import StepStats
from sorl_data.bidding.opening import OpenShares, open_day
from sorl_data.bidding.terms import Terms
from sorl_data.serving import requests
from sorl_data.serving.artifact import Artifact, read_artifact
from sorl_data.serving.auctions import read_auctions
from sorl_data.serving.batches import Batch
from sorl_data.serving.decisions import Decision, Decisions
from sorl_data.serving.errors import ArtifactError, RequestError
from sorl_data.serving.flight import Flight, remaining, with_own_terms
from sorl_data.serving.incumbent import Incumbent
from sorl_data.serving.model import Model
from sorl_data.serving.progress import read_progress
from sorl_data.serving.tokens import Carried, write_token
from sorl_data.storage.locations import Url, locate
from sorl_data.support.arrays import Floats

INCUMBENT_KIND = "incumbent"

Entry = TypeVar("Entry")
OneOrEach: TypeAlias = Entry | Sequence[Entry | None] | NDArray[Any] | None


class Policy:
    """An immutable policy. It keeps no state, so threads and replicas can share the work."""

    def __init__(self, model: Model, manifest: dict[str, Any]) -> None:
        self.model = model
        self.manifest = manifest
        self.policy_id: str = manifest["policy_id"]
        self.steps_per_day = model.profiles.steps
        self.caps = Caps.of_manifest(manifest)
        self._workspace_zone: str = manifest.get("settings", {}).get("timezone", "UTC")

    def within(self, caps: Caps) -> "Policy":
        """Returns this policy under further caps."""
        tighter = self.caps.tightened(caps, NUMBERS)
        return Policy(self.model, self.manifest | tighter.to_manifest())

    def knows(self, campaign_id: str) -> bool:
        """Says whether the campaign was in the logs. Any other gets the cold start."""
        return self.model.row_of(campaign_id) < len(self.model.campaigns)

    def timezone(self, campaign_id: str | None = None) -> str:
        """Returns the zone that a campaign's days were last in or, without one, the workspace's."""
        if campaign_id is None:
            return self._workspace_zone
        own: str = self.model.profiles.timezone.item(self.model.row_of(campaign_id))
        return own or self._workspace_zone

    def limits(self, campaign_id: str) -> tuple[float, float]:
        """Returns the least and the greatest multiplier of a campaign without caps or targets."""
        return self.model.limits(campaign_id)

    def shades(self, campaign_id: str) -> bool:
        """Says whether `bids` shades this campaign's first-price bids."""
        return self.model.shading is not None and campaign_id in self.model.shading.rows

    def decide(
        self,
        campaign_id: str,
        day: date,
        budget: float | Flight,
        history: requests.History = (),
        explore: bool = True,
        cpa_target: float | None = None,
        *,
        roas_target: float | None = None,
        step: int | None = None,
        spent: float | None = None,
        last_step: StepStats | None = None,
        token: str | None = None,
        corrections: Mapping[int, StepStats] | None = None,
        report_lag: int = 0,
        max_bid: float | None = None,
        max_multiplier: float | None = None,
        max_change: float | None = None,
        incumbent: Incumbent | None = None,
        conversion_value: float | None = None,
        hours: str | None = None,
        timezone: str | None = None,
    ) -> Decision:
        """Decides how a campaign bids in one step.

        Describe the day so far with `history`, or with `step` and `spent`. To those two, add
        `last_step` and `token` whenever you have them.

        Args:
            campaign_id: The campaign.
            day: The day, in the campaign's time zone.
            budget: The whole day's budget as it stands now, or a `Flight`.
            history: Every earlier step of the day, from midnight.
            explore: Whether to draw around the planned multiplier, inside the safety zone.
            cpa_target, roas_target: Default: the campaign's latest in the logs. 0 means none.
            step: The step to decide, from 0. Default: `len(history)`.
            spent: What the day has spent so far.
            last_step: The latest reported step.
            token: The `token` of the campaign's last decision, whichever policy made that.
            corrections: Earlier steps as they are now known, by their numbers.
            report_lag: How many of the latest steps `spent` and `last_step` leave out entirely.
                Wins that are heard of late need no declaring.
            max_bid: A cap on each bid. Default: the campaign's latest in the logs.
            max_multiplier: A cap on the multiplier.
            max_change: A cap on its change from the last step's, as a share. Of each cap here and
                the one that the policy was exported with, the tighter holds.
            incumbent: Your own bidder's multiplier. The decision is then a draw around that,
                guided by this policy's critic, and bears your bidder's `policy_id`.
            conversion_value: The revenue that a conversion is expected to bring. 0 means unknown.
            hours: When it may bid, such as "Mon-Fri 08:00-18:00", or "always".
            timezone: The campaign's. It places `hours` on a day when the clocks change, and a
                flight's times. The default of these three is the campaign's latest in the logs.

        Returns:
            The decision. The same arguments always give the same one.

        Raises:
            RequestError: A number is negative or not finite, the day is over, the arguments
                contradict each other, or the token is damaged or another campaign's.
        """
        requests.check_campaign(campaign_id)
        epoch_day = requests.epoch_day(day)
        progress = read_progress(
            campaign_id, day, history, step, spent, last_step, token, report_lag, corrections
        )
        requests.check_length(progress.step, self.steps_per_day, campaign_id)
        usual = self.model.profile_on(self.model.row_of(campaign_id), day.weekday())
        given = Terms(budget, cpa_target, roas_target, max_bid, conversion_value, hours, timezone)
        terms = requests.terms(campaign_id, with_own_terms(given), usual.logged_terms(NUMBERS))
        zone = terms.timezone or self._workspace_zone
        money = remaining(budget, campaign_id, zone) if isinstance(budget, Flight) else terms.budget
        open_shares = OpenShares.of(terms.hours, day, zone, self.steps_per_day)
        profile, opening, outlook = open_day(NUMBERS, usual, epoch_day, money, open_shares)
        reports, reported = progress.reports(self.steps_per_day), progress.reported
        today = observe_history(reports, opening, profile)
        caps = requests.caps(campaign_id, max_multiplier, max_change)
        if not incumbent:  # The settings cap what policies decide, not your own bidder.
            caps = caps.tightened(self.caps, NUMBERS)
        bidder_id = incumbent.policy_id if incumbent else self.policy_id
        draws = bool(explore and self.model.exploration.covers(progress.step))
        seed = campaign_seed(bidder_id, campaign_id) if draws else 0
        last = progress.last_multiplier
        so_far = DaySoFar(progress.step, reported, today, progress.known_spend, last)
        uniform = seeded_uniform(seed, epoch_day, progress.step)
        choice, state, planned, money_left, max_spend, bid_cap = self.model.decide(
            NUMBERS,
            Request(profile, epoch_day, terms, caps, so_far, draws, uniform, outlook),
            (incumbent.multiplier, incumbent.zone) if incumbent else None,
        )
        carried = Carried(progress.step, choice.multiplier, last, reports[:reported])
        return Decision(
            policy_id=bidder_id,
            campaign_id=campaign_id,
            day=day,
            step=progress.step,
            budget=float(planned),
            money_left=float(money_left),
            multiplier=float(choice.multiplier),
            planned_multiplier=float(choice.planned),
            density=float(choice.density) or None,
            state=tuple(self.model.shown(state.features).tolist()),
            features=self.model.features,
            max_bid=bid_cap,
            max_spend=float(max_spend),
            token=write_token(campaign_id, day, carried),
        )

    def decide_many(
        self,
        campaign_ids: Sequence[str],
        day: date | Sequence[date],
        budgets: Sequence[float | Flight] | Floats,
        histories: requests.Histories | None = None,
        explore: bool = True,
        cpa_targets: OneOrEach[float] = None,
        *,
        roas_target: OneOrEach[float] = None,
        step: OneOrEach[int] = None,
        spent: OneOrEach[float] = None,
        last_step: OneOrEach[StepStats] = None,
        token: OneOrEach[str] = None,
        corrections: OneOrEach[Mapping[int, StepStats]] = None,
        report_lag: OneOrEach[int] = None,
        max_bid: OneOrEach[float] = None,
        max_multiplier: OneOrEach[float] = None,
        max_change: OneOrEach[float] = None,
        conversion_value: OneOrEach[float] = None,
        hours: OneOrEach[str] = None,
        timezone: OneOrEach[str] = None,
    ) -> Decisions:
        """Does `decide` for each campaign, with the same results to rounding.

        `day` and each argument from `cpa_targets` on is one for all campaigns, or a list with one
        for each, in which None takes the default. `histories` is a list of histories of any
        lengths or, much faster, one array of (campaigns, steps so far, the fields of StepStats)
        with NaN for an unknown price.

        Returns:
            The decisions as columns, in the order of `campaign_ids`.

        Raises:
            RequestError: As `decide` does, for any one campaign, or if the lengths differ.
        """
        batch = Batch(self.model, campaign_ids, day, self._workspace_zone)
        ids = batch.ids
        histories = (
            np.empty((len(ids), 0, len(StepStats._fields))) if histories is None else histories
        )
        if len(histories) != len(ids):
            raise RequestError("There must be one history for each campaign.")
        reports = {
            "step": step,
            "spent": spent,
            "last_step": last_step,
            "token": token,
            "report_lag": report_lag,
            "corrections": corrections,
        }
        if all(given is None for given in reports.values()):
            groups = batch.groups_of_histories(histories)
        else:
            columns = [requests.for_each(*item, len(ids)) for item in reports.items()]
            each = zip(ids, batch.days, histories, *columns, strict=True)
            groups = batch.groups_of_progress([read_progress(*one) for one in each])
        terms = Terms(budgets, cpa_targets, roas_target, max_bid, conversion_value, hours, timezone)
        caps = requests.many_caps(ids, max_multiplier, max_change).tightened(self.caps, ARRAYS)
        seeds = self._seeds(batch) if explore else None
        return batch.decide(self.policy_id, groups, terms, caps, seeds)

    def bids(
        self,
        decision: Decision,
        values: ArrayLike,
        auction_type: ArrayLike = "first_price",
        floor: ArrayLike | None = None,
        context: Mapping[str, ArrayLike] | None = None,
    ) -> Any:
        """What to bid on each auction of the step that `decision` is for.

        Each argument after `decision` has an entry for each auction, or is a single one for all.

        Args:
            decision: The campaign's decision for this step, with this policy's `policy_id`.
            values: What each auction is worth, in the units of the logs' `value`.
            auction_type: "first_price" or "second_price".
            floor: The least bid that the exchange accepts. None or NaN if there is none.
            context: The auctions' `x_…` columns, by name.

        Returns:
            An array of bids, or one float if every argument was single. A bid is
            `multiplier × value` or, at first price with shading, lower. It is never over the
            decision's `max_bid`.

        Raises:
            RequestError: The decision is another policy's or an incumbent's, a number is negative
                or not finite, an auction type is unknown, or the arguments differ in length.
        """
        # A multiplier suits only the shading that it was planned for, which a refresh changes.
        if decision.policy_id != self.policy_id:
            raise RequestError(
                f"This decision is {decision.policy_id}'s, so {self.policy_id} cannot bid it. Keep "
                "the policy that decided until the step ends, or decide the step again. Your own "
                "bidder bids a decision that explores around it."
            )
        auctions = read_auctions(values, auction_type, floor, context)
        bids = np.minimum(auctions.bids(decision, self.model.shading), decision.max_bid)
        return bids if auctions.shape else float(bids)

    @cached_property
    def _known_seeds(self) -> NDArray[np.uint64]:
        seeds = [campaign_seed(self.policy_id, campaign) for campaign in self.model.campaigns]
        return np.array([*seeds, 0], np.uint64)

    def _seeds(self, batch: Batch) -> NDArray[np.uint64]:
        seeds = self._known_seeds[batch.rows]
        for unknown in np.flatnonzero(batch.rows == len(self.model.campaigns)):
            seeds[unknown] = campaign_seed(self.policy_id, batch.ids[unknown])
        return seeds


def load(folder: str | Path | Url) -> Policy:
    """Opens an exported policy, checking its format version and every file's checksum.

    Args:
        folder: The path or URL of an export, or of a serving folder, whose champion is opened.

    Raises:
        ArtifactError: The policy is missing, damaged or of a later format, or the folder's
            champion is the incumbent.
    """
    artifact = read_artifact(locate(folder, "The policy's folder"))
    if artifact.manifest.get("kind") == INCUMBENT_KIND:
        raise ArtifactError(
            f"{folder} has no champion policy: your own bidder is to bid. "
            "`load_rollout` opens it, and says whether a canary takes any campaigns."
        )
    return policy_of(artifact)


def policy_of(artifact: Artifact) -> Policy:
    return Policy(Model.from_artifact(artifact), artifact.manifest)
