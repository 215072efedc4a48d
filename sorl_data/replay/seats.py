"""Plays a replay with a bidder of any kind in each seat: a multiplier, a policy or a function."""

import math
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from typing import NamedTuple

import numpy as np

from sorl_data.bidding.history import MULTIPLIER, SPEND, StepStats
from sorl_data.bidding.shading import Shading, ShadingTable
from sorl_data.errors import SorlError
from sorl_data.estimate.response import Response
from sorl_data.replay.exact import Replay
from sorl_data.replay.playing import Played
from sorl_data.replay.walk import Walk
from sorl_data.serving import Policy
from sorl_data.serving.requests import is_between
from sorl_data.support.arrays import Floats, Ints


class DayTerms(NamedTuple):
    """What a function that bids is told of a campaign's day. None stands for no such term."""

    campaign_id: str
    day: date
    steps_per_day: int
    budget: float
    cpa_target: float | None
    roas_target: float | None
    max_bid: float | None
    conversion_value: float | None = None
    hours: str | None = None
    """Outside them it wins nothing, whatever it bids."""


OwnBidder = Callable[[DayTerms, Sequence[StepStats]], float]
"""From a campaign's terms and the steps of its day so far, to the next step's multiplier."""
Seat = float | Policy | OwnBidder


def check_seat(bidder: Seat, steps: int) -> None:
    if isinstance(bidder, Policy):
        bidder.model.require_steps(steps)
    elif not (callable(bidder) or is_between(bidder, 0, math.inf)):
        raise SorlError(f"The multiplier must be finite and not negative, not {bidder}.")


def shading_of_seats(seats: Mapping[str, Seat]) -> Shading | None:
    """The tables of the policy that shades, for the campaigns that it bids for."""
    policies = {seat for seat in seats.values() if isinstance(seat, Policy) and seat.model.shading}
    if len(policies) > 1:
        raise SorlError("Only one of the policies in a replay may shade its bids.")
    if not (policy := next(iter(policies), None)) or not (shading := policy.model.shading):
        return None
    rows = [row for name, row in shading.rows.items() if seats.get(name) is policy]
    tables = ShadingTable._make(part[rows] for part in shading.tables)
    return Shading(shading.segments, tuple(shading.campaigns[row] for row in rows), tables)


def first_stage_of_seats(seats: Mapping[str, Seat]) -> Response | None:
    """What a policy was trained to expect of a first stage. It plans on auctions beyond the log."""
    stored = (seat.manifest.get("response") for seat in seats.values() if isinstance(seat, Policy))
    responses = (Response(**response) for response in stored if response)
    return next((each for each in responses if each.measured and each.volume > 0), None)


def play_seats(replay: Replay, seats: Sequence[Seat]) -> Played:
    """`seats` has a bidder for each of the replay's episodes."""
    episodes, rows, goal = replay.episodes, np.arange(len(seats)), replay.episodes.goal
    places: dict[Seat, list[int]] = {}
    for row, seat in enumerate(seats):
        places.setdefault(seat, []).append(row)
    walks = {
        seat: _start(replay, seat, np.array(at))
        for seat, at in places.items()
        if isinstance(seat, Policy)
    }
    asked = episodes.table.with_columns(steps_per_day=episodes.steps).select(DayTerms._fields)
    terms, histories = (
        list(map(DayTerms._make, asked.iter_rows())),
        [list[StepStats]() for _ in rows],
    )
    spent, steps = np.zeros(len(rows)), []
    for step in range(episodes.steps):
        multiplier = np.empty(len(rows))
        for seat, at in places.items():
            if isinstance(seat, Policy):
                multiplier[at] = np.exp(seat.model.plan(walks[seat].state, walks[seat].profiles))
            elif callable(seat):
                multiplier[at] = [_ask(seat, terms[row], histories[row]) for row in at]
            else:
                multiplier[at] = seat
        steps.append(
            stats := replay.step(rows, step, multiplier, np.maximum(goal.budget - spent, 0))
        )
        spent += stats[:, SPEND]
        walks = {seat: walk.after(stats[places[seat]]) for seat, walk in walks.items()}
        for seat, history, own in zip(seats, histories, stats, strict=True):
            if callable(seat):
                history.append(_as_reported(own))
    return Played(np.stack(steps, axis=1), episodes.logged[..., MULTIPLIER], goal)


def _start(replay: Replay, policy: Policy, rows: Ints) -> Walk:
    episodes, model = replay.episodes, policy.model
    own = model.rows_of(episodes.table["campaign_id"][rows].to_list())
    profiles = model.profiles_on(own, episodes.weekday[rows]).within(episodes.open_share[rows].T)
    return Walk.start(episodes.goal.take(rows), profiles)


def _ask(bidder: OwnBidder, terms: DayTerms, history: list[StepStats]) -> float:
    multiplier = bidder(terms, history.copy())
    if not is_between(multiplier, 0, math.inf):
        raise SorlError(
            f"The bidder gave campaign {terms.campaign_id!r} the multiplier {multiplier!r} at step "
            f"{len(history)} of {terms.day}. It must be finite and not negative."
        )
    return multiplier


def _as_reported(stats: Floats) -> StepStats:
    multiplier, auctions, offered, wins, won, spend, price, *_ = stats.tolist()
    price = None if math.isnan(price) else price
    return StepStats(multiplier, round(auctions), offered, round(wins), won, spend, price)
