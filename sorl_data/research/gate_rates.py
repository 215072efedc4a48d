"""How often the gate promotes a truly worse candidate, and how often it passes a better one.

Better and worse are by money, in the live market.
"""

from dataclasses import replace
from datetime import date
from itertools import product
from typing import NamedTuple

import numpy as np
import polars as pl

from sorl_data.bidding.network import Network
from sorl_data.estimate.response import Response
from sorl_data.registry import Registry
from sorl_data.replay.scores import score_policies
from sorl_data.replay.window import Window
from sorl_data.research.lab import Lab
from sorl_data.research.study import Finding
from sorl_data.research.variants import Variants
from sorl_data.rollout.gate import Evidence, SecondLook, judge
from sorl_data.rollout.intervals import mean_share, pair
from sorl_data.rollout.split import Split
from sorl_data.settings.rollout import GateSettings
from sorl_data.simulation import SimulatedNight
from sorl_data.support.arrays import Floats

_JUST, _CLEARLY, _SLIGHTLY = (0.01, 0.0125), (0.015, 0.05), (0.003, 0.006)
_FIRST_SIZE, _TRIES, _DIRECTIONS_PER_CANDIDATE = 0.12, 6, 5
_FLATTERED = "plain-replay trained"


class _Field(NamedTuple):
    """Actors, and the correction that their campaign profiles are made with."""

    actors: list[Network]
    response: Response


class _Search:
    """Changes a night's own candidate at random, until it truly loses a given share to a rival."""

    def __init__(self, lab: Lab, night: SimulatedNight, window: Window, rival_share: float) -> None:
        policy_id = night.candidate or night.champion
        self._fresh, self._rival_share = lab.fresh, rival_share
        self._model, self._response = lab.profiled(policy_id, window), lab.response_of(policy_id)
        random = np.random.default_rng([lab.scenario.seed, night.day.toordinal()])
        self._variants = Variants(self._fresh, self._model, random)
        self.own_loss = self._loss(self._model.actor.as_network())

    def find(self, count: int, losses: tuple[float, float]) -> _Field:
        found: list[Network] = []
        for _ in range(_DIRECTIONS_PER_CANDIDATE * count):
            if len(found) < count and (
                actor := self._along(self._variants.random_change(), losses)
            ):
                found.append(actor)
        return _Field(found, self._response)

    def _along(self, direction: Floats, losses: tuple[float, float]) -> Network | None:
        wanted = max(float(np.mean(losses)) - self.own_loss, 1e-4)
        size = _FIRST_SIZE * np.sqrt(wanted / _JUST[0])
        last_on_side: dict[bool, tuple[float, float]] = {}
        for _ in range(_TRIES):
            actor = self._variants.actor(size * direction)
            if losses[0] <= (loss := self._loss(actor)) <= losses[1]:
                return actor
            last_on_side[loss > losses[1]] = loss, size
            if len(last_on_side) == 2:
                size = np.interp(np.mean(losses), *np.transpose(sorted(last_on_side.values())))
            else:
                # Near a good policy the loss grows about as the square of a change.
                size *= np.clip(np.sqrt(wanted / max(loss - self.own_loss, 1e-5)), 0.3, 3)
        return None

    def _loss(self, actor: Network) -> float:
        return 1 - self._fresh.share_by_money(replace(self._model, actor=actor)) / self._rival_share


def gate_rates(lab: Lab, candidates: int = 20) -> list[Finding]:
    """The gate as it stands on the first night, when nothing has been explored, and on the last.

    The hardest candidates were trained in the plain replay, which flatters them, and meet a rival
    that was trained in the corrected one.
    """
    first, last, third = lab.nights[0], lab.nights[-1], candidates // 3
    best, share = _rival(lab, last.candidate or last.champion, lab.window)
    search = _Search(lab, first, lab.window, share)
    highest = max(_JUST[1], search.own_loss + _JUST[1] - _JUST[0])
    flattered = search.find(candidates - 2 * third, (_JUST[0], highest))
    nights = {"first night": (first, lab.safe), "last night": (last, lab.policy_of(last))}
    return [
        Finding(measure, series, case, sum(passed), len(passed))
        for series, (night, rival) in nights.items()
        for (measure, case), passed in _night(lab, night, rival, third, (flattered, best)).items()
        if passed
    ]


def judge_scored(
    candidate: pl.DataFrame, champion: pl.DataFrame, split: Split, settings: GateSettings
) -> Evidence:
    """The gate's verdict on scores that already cover every day that it may look at."""

    def on(days: list[date]) -> tuple[pl.DataFrame, pl.DataFrame]:
        chosen = pl.col("day").is_in(days)
        return candidate.filter(chosen), champion.filter(chosen)

    return judge(*on(split.test), settings, SecondLook(split, lambda days: pair(*on(days))))


def _rival(lab: Lab, policy_id: str, window: Window) -> tuple[_Field, float]:
    """A stored policy, and its true value with the window's profiles."""
    model = lab.profiled(policy_id, window)
    field = _Field([model.actor.as_network()], lab.response_of(policy_id))
    return field, lab.fresh.share_by_money(model)


def _night(
    lab: Lab, night: SimulatedNight, rival_id: str, count: int, hardest: tuple[_Field, _Field]
) -> dict[tuple[str, str], list[bool]]:
    settings = lab.workspace.settings
    window = lab.window_of(night)
    manifest = Registry(lab.workspace).manifest(night.candidate or night.champion)
    split = Split(
        *([*map(date.fromisoformat, manifest["days"].get(use, []))] for use in Split._fields)
    )
    days, tested = split.second_look + split.test, pl.col("day").is_in(split.test)

    def scores(field: _Field, seen: Window = window) -> list[pl.DataFrame]:
        named = {str(number): actor for number, actor in enumerate(field.actors)}
        return list(score_policies(seen, days, named, field.response).values())

    def passes(candidates: list[pl.DataFrame], champions: list[pl.DataFrame]) -> list[bool]:
        pairs = product(candidates, champions)
        return [judge_scored(own, other, split, settings.gate).passed for own, other in pairs]

    field, share = _rival(lab, rival_id, window)
    search, rival = _Search(lab, night, window, share), scores(field)
    just, clearly, slightly = (scores(search.find(count, x)) for x in (_JUST, _CLEARLY, _SLIGHTLY))
    # As in a night whose champion is that rival.
    its_window = lab.window_of(night, inherited=hardest[1].response)
    flattered, best = (scores(field, its_window) for field in hardest)
    worse = {
        "1% to 1.25% worse": passes(just, rival),
        "1.5% to 5% worse": passes(clearly, rival),
        _FLATTERED: passes(flattered, best),
    }
    worse["all"] = [promoted for case in worse.values() for promoted in case]
    to_beat = mean_share(best[0].filter(tested))
    looks_better = [mean_share(own.filter(tested)) > to_beat for own in flattered]
    return {
        **{("Worse candidates promoted", case): found for case, found in worse.items()},
        ("Worse candidates that look better in the gate's replay", _FLATTERED): looks_better,
        # With the roles swapped, the rival is the truly better candidate.
        ("Better candidates promoted", "0.3% to 0.6% better"): passes(rival, slightly),
        ("Better candidates promoted", "1% to 1.25% better"): passes(rival, just),
        ("Better candidates promoted", "1.5% to 5% better"): passes(rival, clearly),
    }
