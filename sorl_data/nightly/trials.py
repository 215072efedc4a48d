"""A night's training runs. They learn from the training days, and never see the test days."""

import logging
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from sorl_data.bidding.actor import ACTOR_KINDS, Actor, kind_of
from sorl_data.bidding.features import FEATURES
from sorl_data.bidding.network import Network
from sorl_data.errors import SorlError
from sorl_data.nightly.plan import SAFE_TRIALS, NightPlan
from sorl_data.records.details import TrialRecord
from sorl_data.registry import Registry
from sorl_data.replay.window import Window
from sorl_data.serving.artifact import pack_arrays, read_artifact, unpack_arrays, write_artifact
from sorl_data.storage.files import delete, new_folder
from sorl_data.storage.layout import Layout
from sorl_data.storage.locks import trial_lock
from sorl_data.workspace import Workspace

if TYPE_CHECKING:
    from sorl_data.learn.training import TrainingSet

logger = logging.getLogger(__name__)

_PARTS = ("actor", "critic")
# Chosen by hand: about the standard error of a difference on three days of a dozen campaigns.
_LEAD_OF_A_LEARNER = 0.002


@dataclass(frozen=True)
class Trial:
    algorithm: str
    seed: int
    validation: float | None
    """Its share of the optimum on the validation days; None if it failed."""
    failure: str | None
    curve: list[dict[str, Any]]
    actor: Actor | None = None
    critic: Network | None = None
    """Both are None if it failed."""

    @property
    def fitted(self) -> tuple[Actor, Network]:
        """The actor and the critic of a trial that did not fail."""
        assert self.actor
        assert self.critic
        return self.actor, self.critic

    def summary(self) -> TrialRecord:
        fields = {name: value for name, value in vars(self).items() if name not in _PARTS}
        return cast(TrialRecord, fields)

    def save(self, folder: Path) -> None:
        manifest: dict[str, Any] = {"kind": "trial", "features": FEATURES, "trial": self.summary()}
        files = {}
        if self.actor:
            manifest["actor_kind"] = kind_of(self.actor)
            for name, part in zip(_PARTS, self.fitted, strict=True):
                files[f"{name}.npz"] = pack_arrays(part.to_arrays(FEATURES))
        with new_folder(folder) as staged:
            write_artifact(staged, manifest, files)

    @classmethod
    def read(cls, folder: Path) -> "Trial":
        manifest, files = read_artifact(folder)
        if not files:
            return cls(**manifest["trial"])
        features = tuple(manifest["features"])
        actor, critic = (unpack_arrays(files[f"{name}.npz"]) for name in _PARTS)
        return cls(
            **manifest["trial"],
            actor=ACTOR_KINDS[manifest["actor_kind"]].from_arrays(actor, features),
            critic=Network.from_arrays(critic, features),
        )


def read_trials(folder: Path, names: list[str]) -> list[Trial]:
    return [Trial.read(folder / "trials" / name) for name in names]


def best_of(trials: list[Trial], uscb_margin: float = 0) -> Trial | None:
    def standing(trial: Trial) -> float:
        return (trial.validation or 0) - uscb_margin * (trial.algorithm == "uscb")

    finished = [trial for trial in trials if trial.validation is not None]
    return max(finished, key=standing, default=None)


def safe_policy_of(trials: list[Trial]) -> Trial | None:
    """The best of the safe trials. USCB is learnt and can lead by luck, so it needs a margin."""
    return best_of(trials, _LEAD_OF_A_LEARNER)


def run_trial(workspace: Workspace, folder: Path, name: str) -> Trial:
    """Trains one policy and stores it in the night's folder, unless it is there and intact."""
    stored = folder / "trials" / name
    if stored.exists():
        try:
            return Trial.read(stored)
        except SorlError:
            logger.warning(f"the stored trial {name} is damaged, and is being trained again.")
            delete(stored)
    trial = _train(workspace, folder, name)
    with workspace.lock(trial_lock(name)):
        if not stored.exists():
            trial.save(stored)
    return trial


def _train(workspace: Workspace, folder: Path, name: str) -> Trial:
    from sorl_data.learn.loop import DivergedError
    from sorl_data.learn.training import train
    from sorl_data.settings.learn import LearnSettings

    settings = NightPlan.read(folder).settings.learn
    kind, _, which = name.partition("-")
    seed = int(which) if kind == "seed" else settings.seed
    if kind == "safe":
        # The safe policy is the fallback, so settings that make the candidate fail must spare it.
        shared = settings.model_dump(include={"device", "width", "rounds", "replayed_days"})
        updates = min(settings.updates_per_round, LearnSettings().updates_per_round)
        settings = LearnSettings(algorithm=which, updates_per_round=updates, **shared)
    start = _start(workspace, folder, name)
    data = training_set(Layout(workspace.root), folder)
    logger.info(f"Training {settings.algorithm} with seed {seed}")
    try:
        fitted = train(data, settings, seed, *start)
    except DivergedError as error:
        trial = Trial(settings.algorithm, seed, None, str(error), [])
        logger.info(f"  {error}")
    else:
        score = data.judge(fitted.actor)
        trial = Trial(
            settings.algorithm, seed, score, None, fitted.curve, fitted.actor, fitted.critic
        )
        logger.info(f"  {score:.4f} of the optimum on the validation days")
    return trial


@lru_cache(maxsize=1)
def training_set(layout: Layout, folder: Path) -> "TrainingSet":
    from sorl_data.learn.training import TrainingSet

    plan = NightPlan.read(folder)
    window, max_episodes = learning_window(layout, plan), plan.settings.learn.max_episodes
    return TrainingSet.of(window, plan.training, plan.validation, max_episodes)


def learning_window(layout: Layout, plan: NightPlan) -> Window:
    return plan.window(layout, plan.split.before_test)


def summarise_past_days(workspace: Workspace, folder: Path) -> None:
    """Stores the days' summaries that training needs, and would otherwise make for itself."""
    plan = NightPlan.read(folder)
    window = learning_window(workspace, plan)
    window.summaries()
    for days in (plan.training, plan.validation):
        window.curves(days, plan.settings.learn.max_episodes)


def _start(workspace: Workspace, folder: Path, name: str) -> list[Network]:
    """The actor and critic that a run is warm-started from."""
    if parent := NightPlan.read(folder).parent:
        model = Registry(workspace).policy(parent).model
        model.require_steps(NightPlan.read(folder).settings.steps_per_day)
        return [model.actor.as_network(), model.critic]
    earlier = SAFE_TRIALS[: SAFE_TRIALS.index(name)] if name in SAFE_TRIALS else SAFE_TRIALS
    best = safe_policy_of(read_trials(folder, list(earlier)))
    if best is None and earlier:
        raise SorlError("No safe policy could be fitted to these logs.")
    return [best.fitted[0].as_network(), best.fitted[1]] if best else []
