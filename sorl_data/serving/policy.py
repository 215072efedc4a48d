"""A policy as a bidder uses it: a campaign's day so far in, a multiplier out."""

import math
from collections.abc import Mapping, Sequence
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sorl_data.core.arithmetic import NUMBERS
from sorl_data.core.arrays import Floats, Ints
from sorl_data.core.exploration import campaign_seed, seeded_uniform
from sorl_data.core.memory import remember
from sorl_data.core.profiles import Profiles
from sorl_data.core.state import observe, read_state
from sorl_data.serving import requests
from sorl_data.serving.artifact import Artifact, read_artifact
from sorl_data.serving.auctions import read_auctions
from sorl_data.serving.decisions import Decision, Decisions
from sorl_data.serving.errors import ArtifactError, RequestError
from sorl_data.serving.model import Model
from sorl_data.storage.locations import local_path

INCUMBENT_KIND = "incumbent"

# A batch is worked in parts whose intermediate arrays stay in the processor's cache.
_ROWS_AT_ONCE = 512


class Policy:
    """An immutable policy. It keeps no state, so threads and replicas can share the work."""

    def __init__(self, model: Model, manifest: dict[str, Any]) -> None:
        self.model = model
        self.manifest = manifest
        self.policy_id: str = manifest["policy_id"]
        self.steps_per_day = model.profiles.steps
        self._single_profiles: dict[int, Profiles] = {}

    def knows(self, campaign_id: str) -> bool:
        """Whether the campaign was in the logs. Any other gets the cold start."""
        return self.model.row_of(campaign_id) < len(self.model.campaigns)

    def limits(self, campaign_id: str) -> tuple[float, float]:
        """The least and the greatest multiplier that this campaign can get."""
        return self.model.limits(campaign_id)

    def decide(
        self,
        campaign_id: str,
        day: date,
        budget: float,
        history: requests.History = (),
        explore: bool = True,
        cpa_target: float | None = None,
        *,
        max_bid: float | None = None,
    ) -> Decision:
        """The multiplier for step `len(history)`.

        `cpa_target` defaults to the campaign's latest in the logs; 0 means none.
        """
        requests.check_campaign(campaign_id)
        epoch_day = requests.epoch_day(day)
        budget = requests.amount("budget", budget, campaign_id)
        stats = requests.history_array(history)
        model, step = self.model, len(stats)
        requests.check_length(step, self.steps_per_day, campaign_id)
        requests.check_histories(stats[None], (campaign_id,), (0,))
        row = model.row_of(campaign_id)
        if (profiles := self._single_profiles.get(row)) is None:
            profiles = self._single_profiles[row] = model.profiles.single(row)
        given_target = profiles.cpa_target if cpa_target is None else cpa_target
        target = requests.amount("cpa_target", given_target, campaign_id)

        sums = remember(stats, profiles).T.tolist()
        state = read_state(NUMBERS, sums, step, budget, target, profiles)
        draws = explore and model.exploration.covers(step)
        planned = chosen = model.plan(state, profiles, draws, NUMBERS)
        density = None
        if draws:
            uniform = seeded_uniform(campaign_seed(self.policy_id, campaign_id), epoch_day, step)
            chosen, density = model.draw(state, planned, uniform, NUMBERS)
        return Decision(
            policy_id=self.policy_id,
            campaign_id=campaign_id,
            day=day,
            step=step,
            budget=budget,
            money_left=float(state.money_left),
            multiplier=math.exp(chosen),
            planned_multiplier=math.exp(planned),
            density=None if density is None else float(density),
            state=tuple(model.shown(state.features).tolist()),
            features=model.features,
            max_bid=math.inf
            if max_bid is None
            else requests.amount("max_bid", max_bid, campaign_id),
        )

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
            decision: The campaign's decision for this step.
            values: What each auction is worth, in the units of the logs' `value`.
            auction_type: "first_price" or "second_price".
            floor: The least bid that the exchange accepts. None or NaN if there is none.
            context: The auctions' `x_…` columns, by name.

        Returns:
            An array of bids, or one float if every argument was single. A bid is
            `multiplier × value` or, at first price with shading, lower. It is never over the
            decision's `max_bid`.

        Raises:
            RequestError: A number is negative or not finite, an auction type is unknown, or the
                arguments differ in length.
        """
        auctions = read_auctions(values, auction_type, floor, context)
        bids = np.minimum(auctions.bids(decision, self.model.shading), decision.max_bid)
        return bids if auctions.shape else float(bids)

    def decide_many(
        self,
        campaign_ids: Sequence[str],
        day: date | Sequence[date],
        budgets: Sequence[float] | Floats,
        histories: requests.Histories,
        explore: bool = True,
        cpa_targets: Sequence[float | None] | Floats | None = None,
        *,
        max_bid: float | Sequence[float | None] | Floats | None = None,
    ) -> Decisions:
        """`decide` for each campaign, with the same results to rounding.

        `histories` is a list of histories of any lengths or, much faster, one array of
        (campaigns, steps so far, the fields of StepStats) with NaN for an unknown price.
        """
        if isinstance(campaign_ids, str):
            raise RequestError("campaign_ids must be a list, with an id for each decision.")
        ids, count = list(campaign_ids), len(campaign_ids)
        for one_of_each_type in dict(zip(map(type, ids), ids, strict=True)).values():
            requests.check_campaign(one_of_each_type)
        days, epoch_days = requests.days(day, count)
        if len(histories) != count:
            raise RequestError("There must be one history for each campaign.")
        rows = self.model.rows_of(ids)
        targets = self.model.profiles.cpa_target[rows]
        if cpa_targets is not None:
            targets = requests.amounts("cpa_target", cpa_targets, ids, targets)
        out = Decisions(
            policy_id=self.policy_id,
            campaign_id=ids,
            day=days,
            step=np.empty(count, np.int64),
            budget=requests.amounts("budget", budgets, ids),
            money_left=np.empty(count),
            multiplier=np.empty(count),
            planned_multiplier=np.empty(count),
            density=np.full(count, np.nan),
            state=np.empty((count, len(self.model.features))),
            features=self.model.features,
            max_bid=requests.optional_amounts("max_bid", max_bid, ids, math.inf),
        )
        for positions, stats in requests.by_step(histories):
            step = stats.shape[1]
            for start in range(0, len(positions), _ROWS_AT_ONCE):
                part = slice(start, start + _ROWS_AT_ONCE)
                at = positions[part]
                requests.check_length(step, self.steps_per_day, ids[at[0]])
                requests.check_histories(stats[part], ids, at)
                profiles = self.model.profiles.take(rows[at])
                memory = remember(stats[part], profiles)
                state = observe(memory, step, out.budget[at], targets[at], profiles)
                draws = explore and self.model.exploration.covers(step)
                planned = chosen = self.model.plan(state, profiles, draws)
                if draws:
                    uniform = seeded_uniform(self._seeds(ids, rows, at), epoch_days[at], step)
                    chosen, out.density[at] = self.model.draw(state, planned, uniform)
                out.step[at] = step
                out.money_left[at] = state.money_left
                out.state[at] = self.model.shown(state.features)
                out.multiplier[at] = np.exp(chosen)
                out.planned_multiplier[at] = np.exp(planned)
        return out

    @cached_property
    def _known_seeds(self) -> NDArray[np.uint64]:
        seeds = [campaign_seed(self.policy_id, campaign) for campaign in self.model.campaigns]
        return np.array([*seeds, 0], np.uint64)

    def _seeds(self, ids: list[str], rows: Ints, at: Ints) -> NDArray[np.uint64]:
        seeds = self._known_seeds[rows[at]]
        for unknown in np.flatnonzero(rows[at] == len(self.model.campaigns)):
            seeds[unknown] = campaign_seed(self.policy_id, ids[at[unknown]])
        return seeds


def load(folder: str | Path) -> Policy:
    """Opens an exported policy, checking its format version and every file's checksum.

    Args:
        folder: An export, or a serving folder, whose champion is then opened.

    Raises:
        ArtifactError: The policy is missing, damaged or of a later format, or the folder's
            champion is the incumbent.
    """
    artifact = read_artifact(local_path(folder, "The policy's folder"))
    if artifact.manifest.get("kind") == INCUMBENT_KIND:
        raise ArtifactError(
            f"{folder} has no champion policy: your own bidder is to bid. "
            "`load_rollout` opens it, and says whether a canary takes any campaigns."
        )
    return policy_of(artifact)


def policy_of(artifact: Artifact) -> Policy:
    return Policy(Model.from_artifact(artifact), artifact.manifest)
