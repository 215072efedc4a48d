"""Trains one policy, with any of the algorithms, from one seed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from sorl_data.bidding.actor import Actor
from sorl_data.bidding.network import Network
from sorl_data.errors import SorlError
from sorl_data.learn.algorithms import LEARNERS
from sorl_data.learn.algorithms.evaluation import Evaluation
from sorl_data.learn.controllers import fit_even_pacer, fit_pid, planner
from sorl_data.learn.experience import Days
from sorl_data.learn.loop import Fitted, fit
from sorl_data.replay.playing import actor_bidder, play
from sorl_data.replay.window import Window
from sorl_data.settings.learn import LearnSettings
from sorl_data.support.arrays import Floats

CONTROLLERS: dict[str, Callable[[Days], Actor]] = {
    "pacer": fit_even_pacer,
    "pid": fit_pid,
    "resolver": planner,
}
# Chosen by hand on the simulated market; `critic_of` says why it is steep.
_FIRST_CURVATURE = 3.0


@dataclass(frozen=True)
class TrainingSet:
    training: Days
    validation: Days
    optimum: Floats
    """Of each validation episode."""

    @classmethod
    def of(
        cls, window: Window, training: list[date], validation: list[date], max_episodes: int
    ) -> "TrainingSet":
        taught, checked = (window.curves(days, max_episodes) for days in (training, validation))
        profiles = (
            window.summaries().on(training).profiles(taught.episodes.table, borrow_later_days=True)
        )
        return cls(
            Days(taught, profiles),
            Days(checked, window.profiles(checked.episodes.table)),
            window.optima(checked.episodes.table)["attainable_value"].to_numpy(),
        )

    def judge(self, actor: Actor) -> float:
        """The actor's share of the optimum on the validation days, weighed by money."""
        replay = self.validation.replay
        score = play(replay, actor_bidder(actor), self.validation.profiles).score
        return float(score / self.optimum @ self.validation.money)


def train(
    data: TrainingSet,
    settings: LearnSettings,
    seed: int,
    actor: Network | None = None,
    critic: Network | None = None,
) -> Fitted:
    """Trains `settings.algorithm`, starting from `actor` and `critic`, which is also Qref."""
    check_device(settings.device)
    random = np.random.default_rng(seed)
    with one_thread():
        if settings.algorithm in CONTROLLERS:
            tuned = CONTROLLERS[settings.algorithm](data.training)
            return Fitted(tuned, critic_of(tuned.as_network(), data, settings, random), [])
        learner = LEARNERS[settings.algorithm](settings, actor, critic, random)
        fitted = fit(learner, data.training, data.judge)
        if learner.learns_q:
            return fitted
        return replace(fitted, critic=critic_of(fitted.actor.as_network(), data, settings, random))


@contextmanager
def one_thread() -> Iterator[None]:
    """Networks this small gain nothing from threads, which would also reorder their sums."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1, user_api="blas"):
            yield
    finally:
        torch.set_num_threads(threads)


def critic_of(
    actor: Network, data: TrainingSet, settings: LearnSettings, random: np.random.Generator
) -> Network:
    """Q of an actor that was fitted without one: SER draws by it, and V-CQL starts from it."""
    brief = settings.model_copy(update={"rounds": 1})
    # Q peaks near a good actor's action, so that is where the parabola starts. It starts steep,
    # because a flat one explains a slight slope by a far peak, which the next actor would run to.
    in_the_middle = np.array([0.0, 1.0, 0.0])
    start = actor._replace(
        linear=actor.linear * in_the_middle,
        weight_3=actor.weight_3 * in_the_middle,
        bias_3=actor.bias_3 * in_the_middle + [0, 0, _FIRST_CURVATURE],
    )
    return fit(Evaluation(brief, actor, start, random), data.training).critic


def check_device(device: str) -> None:
    try:
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0]
        raise SorlError(f"learn.device = {device!r} cannot be used here: {reason}") from None
