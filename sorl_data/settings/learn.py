from typing import Any, Literal

from pydantic import Field, model_validator

from sorl_data.settings.section import Section

Algorithm = Literal[
    "vcql", "pacer", "pid", "resolver", "uscb", "bc", "ddpg", "bcq", "cql_h", "cql_rho", "iql"
]

# Mou et al. (NeurIPS 2022): their state and reward, logs alone, plain Adam, and their two tables.
_PAPER: dict[str, Any] = {
    "state": "paper",
    "shaped_reward": False,
    "logged_share": 1.0,
    "weight_decay": 0.0,
}
_PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "paper-simulated": _PAPER
    | {"learning_rate": 1e-4, "soft_update": 0.01, "batch_size": 200, "buffer": 1_000}
    | {"discount": 0.99, "alpha_1": 0.002, "alpha_2": 0.002, "beta": 0.001},
    "paper-production": _PAPER
    | {"learning_rate": 2e-5, "soft_update": 0.01, "batch_size": 64, "buffer": 10_000}
    | {"discount": 0.999, "alpha_1": 0.001, "alpha_2": 0.001, "beta": 0.002},
}


class LearnSettings(Section):
    """Training the candidate."""

    algorithm: Algorithm = "vcql"
    """vcql, or a baseline: pacer, pid, resolver, uscb, bc, ddpg, bcq, cql_h, cql_rho, iql."""
    preset: Literal["default", "paper-simulated", "paper-production"] = "default"
    """Sets the keys below that you leave out: default, paper-simulated or paper-production."""
    seed: int = Field(0, ge=0, lt=2**31)
    """The first seed. The same data, settings and seed give the same weights."""
    seeds: int = Field(3, ge=1)
    """How many seeds are trained. The best on the validation days is the candidate."""
    device: str = "cpu"
    """Where torch trains: cpu, cuda, cuda:1 and so on."""
    history_days: int = Field(28, ge=3)
    """How many of the latest days a night uses."""
    min_episodes: int = Field(150, ge=0)
    """With few campaigns, older days are added until there are this many campaign-days."""
    max_episodes: int = Field(600, ge=1)
    """Training takes a sample of this many campaign-days, if there are more."""
    state: Literal["market", "paper"] = "market"
    """What the networks see: market (every feature), or paper (money left, time, money spent)."""
    shaped_reward: bool = True
    """Reward a step by what it loses against hindsight, not by its raw value."""
    rounds: int = Field(5, ge=1)
    """Each round replays days around the current actor, then learns from them."""
    updates_per_round: int = Field(300, ge=1)
    """Gradient steps in a round."""
    replayed_days: int = Field(250, ge=1)
    """Campaign-days replayed in a round, each with a budget of its own."""
    logged_share: float = Field(0.1, ge=0, le=1)
    """The share of a batch that is logged rather than replayed. At 1, nothing is replayed."""
    buffer: int = Field(200_000, ge=1)
    """At most this many logged transitions, drawn at random, are learnt from."""
    batch_size: int = Field(512, ge=1)
    """Transitions in a gradient step."""
    width: int = Field(64, ge=1)
    """Units in each of the two hidden layers. A change forgoes the warm start of those layers."""
    learning_rate: float = Field(2e-3, gt=0)
    """Adam's rate at the start. It falls to a twentieth along a cosine."""
    weight_decay: float = Field(0.3, ge=0)
    """Pulls the hidden layers towards zero, and so the policy towards a linear one."""
    soft_update: float = Field(0.02, gt=0, le=1)
    """How fast the target networks follow."""
    discount: float = Field(0.5, ge=0, le=1)
    """γ. The shaped reward already prices the money spent, so a short horizon is enough."""
    alpha_1: float = Field(0.002, ge=0)
    """α1, which pushes Q down at uniformly drawn actions."""
    alpha_2: float = Field(0.002, ge=0)
    """α2, which pushes Q up at the behaviour policy's action."""
    beta: float = Field(0.001, ge=0)
    """β, which holds Q's shape to the champion's critic."""

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return _PRESETS.get(str(given.get("preset")), {}) | given
