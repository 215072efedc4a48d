"""One decision, written once for single requests, batches, replays and the ONNX graph.

what has been heard → the belief → the planner → the actor's correction → the draw → the limits
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from sorl_data.bidding.actor import Actor
from sorl_data.bidding.arithmetic import ARRAYS, Arithmetic, Value
from sorl_data.bidding.caps import Caps, Choice, within
from sorl_data.bidding.day import Day
from sorl_data.bidding.exploration import Exploration
from sorl_data.bidding.flights import Limits, Outlook
from sorl_data.bidding.network import Network, advantages
from sorl_data.bidding.profiles import Profiles
from sorl_data.bidding.state import State, log_multiplier_of, read_state
from sorl_data.bidding.terms import Terms
from sorl_data.support.arrays import TINY, Floats


class DaySoFar(NamedTuple):
    """What a bidder has reported of a campaign's day."""

    step: Value
    reported: Value
    """The number of steps that `day` covers. It is less than `step` under a `report_lag`."""
    day: Day
    known_spend: Value
    """In steps that are not fully reported too."""
    last_multiplier: Value
    """0 if it is not known."""


class Request(NamedTuple):
    """All that a decision depends on, checked."""

    profiles: Profiles
    day: Value
    """In days since 1970."""
    terms: Terms
    caps: Caps
    so_far: DaySoFar
    draws: Value
    """Whether the step explores."""
    uniform: Value
    """The random number behind its draw."""
    outlook: Outlook | None = None
    """Of a flight. The day's budget is then planned again."""


class Decided(NamedTuple):
    choice: Choice
    state: State
    budget: Value
    money_left: Value
    max_spend: Value
    max_bid: Value


@dataclass(frozen=True)
class Decider:
    """The part of a policy that is the same for every campaign."""

    actor: Actor
    critic: Network
    centre: Actor
    """The actor that explored steps stay close to: `actor` itself, or the first safe policy."""
    exploration: Exploration

    def decide(
        self, ops: Arithmetic, asked: Request, around: tuple[float, float] | None = None
    ) -> Decided:
        """`around` is another bidder's multiplier and zone, which then replace the plan."""
        profiles, terms, so_far = asked.profiles, asked.terms, asked.so_far
        max_cost = profiles.steered_cost(terms, asked.day, ops)
        low, high = asked.caps.bounds(so_far.last_multiplier, ops)
        budget, max_bid = terms.budget, ops.minimum(terms.max_bid, asked.caps.max_bid)
        if asked.outlook:
            limits = Limits(max_cost, high, max_bid)
            budget = asked.outlook.replanned(ops, so_far.day, so_far.reported, limits, profiles)
        state = read_state(ops, so_far.day, so_far.reported, budget, max_cost, profiles)

        if around:
            planned, zone = around
            plan: Value = math.log(max(planned, TINY))
            centre = min(max(planned, low), high)
            low, high = max(low, centre * math.exp(-zone)), min(high, centre * math.exp(zone))
        else:
            plan = self.plan(state, profiles, asked.draws, ops)
            planned, high = ops.exp(plan), ops.minimum(high, ops.exp(state.plan.ceiling))
            low = ops.minimum(low, high)
        choice = Choice(planned, planned, 0 * planned)
        if ops.may_hold(asked.draws):
            drawn, density = self.draw(state, plan, asked.uniform, ops)
            sent = ops.where(asked.draws, ops.exp(drawn), planned)
            choice = Choice(planned, sent, ops.where(asked.draws, density, 0.0))
        choice = within(choice, self.exploration.zone, low, high, ops)
        is_open = ops.pick(profiles.open_share.T, so_far.step) > 0
        choice = Choice(*[each * is_open for each in choice])

        # Steps that a declared lag hides are taken to have spent as planned.
        now, then = (ops.pick(profiles.spend_share_left.T, at) for at in so_far[:2])
        unspent = ops.maximum(budget - so_far.known_spend, 0.0)
        money_left = ops.minimum(state.plan.money_left * (now / then), unspent)
        max_spend = ops.minimum(state.plan.max_spend, money_left) * is_open
        return Decided(choice, state, budget, money_left, max_spend, max_bid)

    def plan(
        self, state: State, profiles: Profiles, draws: Value = False, ops: Arithmetic = ARRAYS
    ) -> Floats:
        """The log multiplier before the random draw, if this step `draws` one."""
        action = self.actor.act(state, profiles, ops)
        if self.centre is not self.actor and ops.may_hold(draws):
            action = ops.where(draws, self.centre.act(state, profiles, ops), action)
        return log_multiplier_of(action, state, profiles, ops)

    def draw(
        self, state: State, planned: Floats, uniform: Floats, ops: Arithmetic = ARRAYS
    ) -> tuple[Floats, Floats]:
        """The explored log multiplier, and the density of the draw per unit of multiplier."""
        actions = (planned - state.anchor) + ops.for_every_row(self.exploration.shifts)
        q_values = advantages(self.critic, state.features, actions.T)
        shift, density = self.exploration.draw(q_values, uniform, ops)
        return planned + shift, density * ops.exp(-planned - shift)
