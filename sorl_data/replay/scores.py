"""Replays policies auction by auction over held-out days."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import date
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import polars as pl

from sorl_data.bidding.actor import Actor
from sorl_data.bidding.history import AUCTIONS, SPEND, VALUE_WON, WINS
from sorl_data.bidding.profiles import Profiles
from sorl_data.bidding.shading import Shading
from sorl_data.datasets.auctions import UNCERTAIN
from sorl_data.estimate.prices.model import PriceModel
from sorl_data.estimate.response import Response
from sorl_data.replay.corrected import CorrectedReplay
from sorl_data.replay.exact import CONVERSIONS
from sorl_data.replay.joint import CorrectedJointReplay
from sorl_data.replay.playing import Bidder, Played, Player, actor_bidder, play_each
from sorl_data.replay.shared_day import DRAWS_ON_MODEL
from sorl_data.replay.walk import rows_of
from sorl_data.replay.window import Window
from sorl_data.serving.model import Model
from sorl_data.support.arrays import TINY, Flags, Ints

STAKE = pl.when("shared").then("optimal_spend")
"""What weighs an episode in shared auctions. Its value is then priced as in the equilibrium."""
_MONEY_GONE = 0.99


class _Player(NamedTuple):
    actor: Actor
    profiles: Profiles
    at_logged_spend: bool
    in_canary: Flags | None = None
    others: Actor | None = None
    """Bids where `in_canary` does not hold. Without it, the logged bids are made there."""


_Players = Mapping[str, _Player]


@dataclass(frozen=True)
class Stored:
    """A registered policy. It reads the window's profiles up to `through`, and then its own."""

    model: Model
    through: date
    response: Response | None = None
    """The correction that it was trained with."""

    def profiles(self, episodes: pl.DataFrame, window: Window) -> Profiles:
        campaigns = episodes["campaign_id"].to_list()
        own = self.model.rows_of(campaigns)
        in_service = (episodes["day"] > self.through).to_numpy()
        if in_service.all():
            return self.model.profiles.take(own)
        both = window.profiles(episodes, self.response).join(self.model.profiles)
        return both.take(np.where(in_service, len(episodes) + own, np.arange(len(episodes))))


@dataclass(frozen=True)
class Canary:
    """A policy on some campaigns, beside its `rival` or else the logged bids on the others."""

    policy: Actor | Stored
    campaigns: Collection[str]
    rival: Actor | Stored | None


def score_policies(
    window: Window,
    days: list[date],
    policies: Mapping[str, Actor | Stored | Canary],
    trained_with: Response | None = None,
    reference: Window | None = None,
    at_logged_spend: Collection[str] = (),
    with_steps: bool = False,
) -> dict[str, pl.DataFrame]:
    """A row per episode for each policy. No profile knows the day it is used on, or a later one.

    A bare actor reads its profiles with the correction it was `trained_with`, as it will in
    serving. The replay uses the window's own, which may know better. A stored policy shades as it
    does in serving. Shares are of the optima of `reference`, by default `window`. Where prices are
    unknown, `share_draws` has the share under each refitted price model. `with_steps` adds the
    replayed `steps`.

    The policies named in `at_logged_spend` get the money that was really spent, not the budget.
    Where campaigns share auctions they all switch at once, and keep at least their budgets: more
    money there mostly raises their own prices, and the change is judged as it will be made.
    """
    episodes = window.on(days)
    optima = (reference or window).optima(episodes)
    scores = {}
    # Only these episodes draw on the price model, so the others need no second replay.
    in_doubt = (
        pl.when("shared").then(DRAWS_ON_MODEL.any().over("day", "shared")).otherwise(UNCERTAIN)
    )
    uncertain = np.flatnonzero(episodes.select(in_doubt).to_numpy())
    refitted = window.refitted_prices if len(uncertain) else []
    for shading, names in _by_shading(policies, window).items():
        own = window.with_shading(shading)
        chosen = {name: policies[name] for name in names}
        players = _players(chosen, episodes, own, trained_with, at_logged_spend)
        first = _played(own, episodes, None, players, optima, with_steps)
        again = _taking(players, uncertain)
        others = [
            _played(own, episodes[uncertain], prices, again, optima[uncertain], with_steps=False)
            for prices in refitted
        ]
        for name in names:
            scores[name] = _with_draws(first[name], uncertain, [each[name] for each in others])
    return {name: scores[name] for name in policies}


def _by_shading(
    policies: Mapping[str, Actor | Stored | Canary], window: Window
) -> dict[Shading | None, list[str]]:
    groups: dict[Shading | None, list[str]] = {}
    for name, policy in policies.items():
        policy = policy.policy if isinstance(policy, Canary) else policy
        shading = policy.model.shading if isinstance(policy, Stored) else window.shading
        groups.setdefault(shading, []).append(name)
    return groups


def _players(
    policies: Mapping[str, Actor | Stored | Canary],
    episodes: pl.DataFrame,
    window: Window,
    trained_with: Response | None,
    at_logged_spend: Collection[str],
) -> _Players:
    of_bare_actors = cache(lambda: window.profiles(episodes, trained_with))

    def player(policy: Actor | Stored | Canary, at_spend: bool) -> _Player:
        if isinstance(policy, Stored):
            return _Player(policy.model.actor, policy.profiles(episodes, window), at_spend)
        if not isinstance(policy, Canary):
            return _Player(policy, of_bare_actors(), at_spend)
        in_canary = episodes["campaign_id"].is_in(list(policy.campaigns)).to_numpy()
        own, rival = (
            player(each or policy.policy, at_spend) for each in (policy.policy, policy.rival)
        )
        profiles = rival.profiles.join(own.profiles).take(
            np.arange(len(episodes)) + len(episodes) * in_canary
        )
        return _Player(
            own.actor, profiles, at_spend, in_canary, rival.actor if policy.rival else None
        )

    return {name: player(policy, name in at_logged_spend) for name, policy in policies.items()}


def _taking(players: _Players, rows: Ints | slice) -> _Players:
    return {
        name: own._replace(profiles=own.profiles.take(rows), in_canary=rows_of(own.in_canary, rows))
        for name, own in players.items()
    }


def _with_draws(scores: pl.DataFrame, rows: Ints, others: list[pl.DataFrame]) -> pl.DataFrame:
    """Adds `share_draws`, from the scores of `rows` under each other price model."""
    if not others:
        return scores
    draws = np.tile(scores["share"].to_numpy()[:, None], len(others))
    draws[rows] = np.column_stack([each["share"] for each in others])
    return scores.with_columns(share_draws=draws)


def _played(
    window: Window,
    episodes: pl.DataFrame,
    prices: PriceModel | None,
    players: _Players,
    optima: pl.DataFrame,
    with_steps: bool,
) -> dict[str, pl.DataFrame]:
    def about(batch: slice) -> tuple[_Players, pl.DataFrame]:
        return _taking(players, batch), optima[batch]

    parts = list(window.over_replays(partial(_play_batch, with_steps), episodes, about, prices))
    return {name: pl.concat(part[name] for part in parts) for name in players}


def _bidder(player: _Player) -> Bidder:
    own, in_canary = actor_bidder(player.actor), player.in_canary
    if player.others is None or in_canary is None:
        return own
    others = actor_bidder(player.others)
    return lambda *asked: np.where(in_canary, own(*asked), others(*asked))


def _play_batch(
    with_steps: bool,
    replay: CorrectedReplay | CorrectedJointReplay,
    about: tuple[_Players, pl.DataFrame],
) -> dict[str, pl.DataFrame]:
    players, optima = about
    table = replay.episodes.table
    terms = table.select("day", "campaign_id", "budget", "optimal_spend", "weight", stake=STAKE)
    as_spent = terms.with_columns(budget=table["spend"], optimal_spend=table["spend"])
    if isinstance(replay, CorrectedJointReplay):
        as_spent = terms.with_columns(budget=pl.max_horizontal("budget", table["spend"]))
        replay.joint.as_logged = np.concatenate(
            [_as_logged(own, len(table)) for own in players.values()]
        )
    tables = [as_spent if own.at_logged_spend else terms for own in players.values()]
    bidding = [
        Player(_bidder(own), own.profiles, table["budget"].to_numpy())
        for own, table in zip(players.values(), tables, strict=True)
    ]
    return {
        name: _rows(replay, table, played, optima, with_steps and not players[name].at_logged_spend)
        for name, table, played in zip(players, tables, play_each(replay, bidding), strict=True)
    }


def _as_logged(player: _Player, count: int) -> Flags:
    return (
        np.zeros(count, np.bool_)
        if player.in_canary is None or player.others
        else ~player.in_canary
    )


def _rows(
    replay: CorrectedReplay | CorrectedJointReplay,
    table: pl.DataFrame,
    played: Played,
    optima: pl.DataFrame,
    with_steps: bool,
) -> pl.DataFrame:
    """The replayed `steps` take most of a score's memory, so they are kept only on request."""
    spend = played.steps[..., SPEND]
    spent_share = spend.cumsum(axis=1) / (played.goal.budget[:, None] + TINY)
    auctions = replay.logged[..., AUCTIONS]
    missed = (auctions[:, 1:] * (spent_share[:, :-1] >= _MONEY_GONE)).sum(axis=1)
    optimum, attainable = optima.to_numpy().T
    return table.with_columns(
        wins=played.total(WINS),
        value=played.total(VALUE_WON),
        spend=played.total(SPEND),
        ratio=played.score / optimum,
        share=played.score / attainable,
        covered_share=played.covered_score / attainable,
        coverage=(played.covered_spend + TINY) / (played.total(SPEND) + TINY),
        missed=missed / auctions.sum(axis=1),
        unspent=np.maximum(1 - played.total(SPEND) / (table["optimal_spend"].to_numpy() + TINY), 0),
        over_target=played.goal.is_missed(played.total(VALUE_WON), played.total(SPEND)) * 1.0,
        spent_share=spent_share,
        **({"steps": played.steps[..., :CONVERSIONS]} if with_steps else {}),
    )
