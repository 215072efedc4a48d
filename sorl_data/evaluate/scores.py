"""Replays policies auction by auction over held-out days."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from functools import cache, partial

import numpy as np
import polars as pl

from sorl_data.core.actor import Actor
from sorl_data.core.arrays import TINY, Ints
from sorl_data.core.history import AUCTIONS, SPEND, VALUE_WON
from sorl_data.core.profiles import Profiles
from sorl_data.core.shading import Shading
from sorl_data.prices.model import PriceModel
from sorl_data.replay.auctions import UNCERTAIN
from sorl_data.replay.corrected import CorrectedReplay, Response
from sorl_data.replay.exact import CONVERSIONS
from sorl_data.replay.playing import Played, actor_bidder, play_each
from sorl_data.replay.window import Window
from sorl_data.serving.model import Model

_MONEY_GONE = 0.99

_Players = Mapping[str, tuple[Actor, Profiles]]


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


def score_policies(
    window: Window,
    days: list[date],
    policies: Mapping[str, Actor | Stored],
    trained_with: Response | None = None,
    reference: Window | None = None,
) -> dict[str, pl.DataFrame]:
    """A row per episode for each policy. No profile knows the day it is used on, or a later one.

    A bare actor reads its profiles with the correction it was `trained_with`, as it will in
    serving. The replay uses the window's own, which may know better. A stored policy shades as it
    does in serving. Shares are of the optima of `reference`, by default `window`. Where prices are
    unknown, `share_draws` has the share under each refitted price model.
    """
    return score_episodes(
        window, window.on(days), policies, trained_with, reference, with_steps=True
    )


def score_episodes(
    window: Window,
    episodes: pl.DataFrame,
    policies: Mapping[str, Actor | Stored],
    trained_with: Response | None = None,
    reference: Window | None = None,
    with_steps: bool = False,
) -> dict[str, pl.DataFrame]:
    """`score_policies` on rows of the window's catalog, whose `budget` may have been changed.

    The replayed `steps` take most of a score's memory, so they are kept only on request.
    """
    optima = (reference or window).optima(episodes)
    scores = {}
    # Only these episodes draw on the price model, so the others need no second replay.
    uncertain = np.flatnonzero(episodes.select(UNCERTAIN).to_numpy())
    refitted = window.refitted_prices if len(uncertain) else []
    for shading, names in _by_shading(policies, window).items():
        own = window.with_shading(shading)
        players = _players({name: policies[name] for name in names}, episodes, own, trained_with)
        first = _played(own, episodes, None, players, optima, with_steps)
        again = _taking(players, uncertain)
        others = [
            _played(own, episodes[uncertain], prices, again, optima[uncertain], False)
            for prices in refitted
        ]
        for name in names:
            scores[name] = _with_draws(first[name], uncertain, [each[name] for each in others])
    return {name: scores[name] for name in policies}


def _by_shading(
    policies: Mapping[str, Actor | Stored], window: Window
) -> dict[Shading | None, list[str]]:
    groups: dict[Shading | None, list[str]] = {}
    for name, policy in policies.items():
        shading = policy.model.shading if isinstance(policy, Stored) else window.shading
        groups.setdefault(shading, []).append(name)
    return groups


def _players(
    policies: Mapping[str, Actor | Stored],
    episodes: pl.DataFrame,
    window: Window,
    trained_with: Response | None,
) -> _Players:
    of_bare_actors = cache(lambda: window.profiles(episodes, trained_with))
    return {
        name: (policy.model.actor, policy.profiles(episodes, window))
        if isinstance(policy, Stored)
        else (policy, of_bare_actors())
        for name, policy in policies.items()
    }


def _taking(players: _Players, rows: Ints | slice) -> _Players:
    return {name: (actor, profiles.take(rows)) for name, (actor, profiles) in players.items()}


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


def _play_batch(
    with_steps: bool, replay: CorrectedReplay, about: tuple[_Players, pl.DataFrame]
) -> dict[str, pl.DataFrame]:
    players, optima = about
    played = play_each(replay, [(actor_bidder(actor), own) for actor, own in players.values()])
    return {
        name: _rows(replay, own, optima, with_steps)
        for name, own in zip(players, played, strict=True)
    }


def _rows(
    replay: CorrectedReplay, played: Played, optima: pl.DataFrame, with_steps: bool
) -> pl.DataFrame:
    episodes = replay.episodes
    spend = played.steps[..., SPEND]
    spent_share = spend.cumsum(axis=1) / (episodes.column("budget")[:, None] + TINY)
    auctions = replay.logged[..., AUCTIONS]
    missed = (auctions[:, 1:] * (spent_share[:, :-1] >= _MONEY_GONE)).sum(axis=1)
    optimum, attainable = optima.to_numpy().T
    return episodes.table.select("day", "campaign_id", "budget", "optimal_spend").with_columns(
        value=played.total(VALUE_WON),
        spend=played.total(SPEND),
        ratio=played.score / optimum,
        share=played.score / attainable,
        covered_share=played.covered_score / attainable,
        coverage=(played.covered_spend + TINY) / (played.total(SPEND) + TINY),
        missed=missed / auctions.sum(axis=1),
        unspent=np.maximum(1 - played.total(SPEND) / (episodes.column("optimal_spend") + TINY), 0),
        spent_share=spent_share,
        **({"steps": played.steps[..., :CONVERSIONS]} if with_steps else {}),
    )
