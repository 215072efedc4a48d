"""The training loop that all gradient learners share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from sorl_data.bidding.actor import Actor
from sorl_data.bidding.features import FEATURES
from sorl_data.bidding.network import Network
from sorl_data.errors import SorlError
from sorl_data.learn.experience import Days, Transitions, near, replayed_transitions
from sorl_data.learn.learner import Batch, Learner

Curve = list[dict[str, Any]]
"""A row per round: its mean loss terms, and its actor's score if there is a judge."""

_COLUMN_WIDTHS = [len(FEATURES) if "state" in name else 1 for name in Batch._fields]
# A whole day is worth about as many units as it has steps, so this loss is far from any sane one.
_DIVERGED_LOSS = 1e6


class DivergedError(SorlError):
    """Training blew up, so its result is not a candidate."""


@dataclass(frozen=True)
class Fitted:
    actor: Actor
    critic: Network
    curve: Curve


def fit(learner: Learner, days: Days, judge: Callable[[Network], float] | None = None) -> Fitted:
    """Alternates replaying and learning. With a `judge`, returns the round that it likes best."""
    settings = learner.settings
    logged = days.logged(settings.shaped_reward)
    logged = logged.take(learner.random.permutation(len(logged.action))[: settings.buffer])
    rounds: list[Fitted] = []
    curve: Curve = []
    for number in range(settings.rounds):
        table, logged_rows = _experience(learner, days, logged)
        terms = _learn(learner, table, logged_rows, number)
        actor, critic = learner.actor.export(), learner.critic.export()
        finite = all(np.isfinite(weights).all() for weights in (*actor, *critic))
        if not (finite and all(abs(term) < _DIVERGED_LOSS for term in terms.values())):
            raise DivergedError(f"training diverged in round {number + 1}")
        curve.append({"round": number + 1, **terms, "validation": judge and judge(actor)})
        rounds.append(Fitted(actor, critic, curve))
    return rounds[int(np.argmax([row["validation"] for row in curve])) if judge else -1]


def _experience(learner: Learner, days: Days, logged: Transitions) -> tuple[torch.Tensor, int]:
    """A round's transitions as one table, the logged ones first, and how many those are."""
    settings = learner.settings
    parts = [logged]
    if learner.uses_replay and settings.logged_share < 1:
        actor = learner.actor.export()
        replayed = replayed_transitions(
            days, actor, settings.replayed_days, settings.shaped_reward, learner.random
        )
        parts = [near(logged, actor), replayed]
    table = np.empty((sum(len(part.action) for part in parts), sum(_COLUMN_WIDTHS)), np.float32)
    places = np.split(table, np.cumsum(_COLUMN_WIDTHS[:-1]), axis=1)
    for place, *columns in zip(places, *parts, strict=True):
        np.concatenate([column.reshape(-1, place.shape[1]) for column in columns], out=place)
    if len(table) == 0:
        raise DivergedError("no logged action lies in the policy's range, so nothing can be learnt")
    return torch.from_numpy(table).to(settings.device), len(parts[0].action)


def _learn(
    learner: Learner, table: torch.Tensor, logged_rows: int, number: int
) -> dict[str, float]:
    settings, random = learner.settings, learner.random
    updates, size = settings.updates_per_round, settings.batch_size
    # A handful of logged rows must not be drawn far more often than the replayed ones.
    share = min(settings.logged_share, 4 * logged_rows / len(table))
    from_log = size if logged_rows == len(table) else round(size * share)
    # The replayed days have been drawn by their money already.
    money = table[: max(logged_rows, 1), -1].cpu().double().numpy()
    draws = [random.choice(len(money), size=(updates, from_log), p=money / money.sum())]
    if from_log < size:
        # Both rows of a pair go into one batch. The critic's error in the state's worth is common
        # to them, so it cancels out of the gradient that tells which way to move the action.
        wanted = size - from_log
        pairs = random.integers((len(table) - logged_rows) // 2, size=(updates, -(-wanted // 2)))
        both = logged_rows + 2 * pairs[..., None] + np.arange(2)
        draws.append(both.reshape(updates, -1)[:, :wanted])
    history = []
    for update, rows in enumerate(torch.from_numpy(np.hstack(draws)).to(settings.device)):
        batch = Batch(*table.index_select(0, rows).split(_COLUMN_WIDTHS, dim=1))
        terms = learner.update(batch, (number + update / updates) / settings.rounds)
        history.append(torch.stack(list(terms.values())).detach())
    return dict(zip(terms, torch.stack(history).mean(dim=0).tolist(), strict=True))
