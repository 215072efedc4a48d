"""What SER costs with a good and a poor Q, and what it teaches beside plain Gaussian noise."""

from dataclasses import replace

import numpy as np

from sorl_data.bidding.exploration import Exploration
from sorl_data.bidding.network import Network
from sorl_data.research.lab import Lab
from sorl_data.research.study import Finding
from sorl_data.serving import Policy
from sorl_data.serving.model import Model
from sorl_data.simulation.isolation import throwaway
from sorl_data.simulation.profiling import logged_window

_SIGMAS = (0.04, 0.08, 0.16, 0.32)
_TEMPERATURES = (0.01, 0.05, 0.3)
_GAUSSIAN = 1e12
_TEACHING_SIGMA = 0.16
_POOR_PEAK_ERROR = 0.3
_PEAK = 1


def ser(lab: Lab, explored_days: int = 6) -> list[Finding]:
    """As in the paper, exploration is centred on the safe policy and lasts all day."""
    last = lab.nights[-1]
    good_critic = lab.model(last.candidate or last.champion).critic
    model = replace(lab.profiled(lab.safe, lab.window), critic=good_critic)
    return _costs(lab, model) + _lessons(lab, model, explored_days)


def _costs(lab: Lab, model: Model) -> list[Finding]:
    calm, findings = lab.fresh.play(model), []
    critics = {"good": model.critic, "poor": _misled(model.critic, lab.scenario.seed)}
    temperatures = {f"λ = {value}": value for value in _TEMPERATURES} | {"Gaussian": _GAUSSIAN}
    for quality, critic in critics.items():
        for series, temperature in temperatures.items():
            for sigma in _SIGMAS:
                explorer = _exploring(replace(model, critic=critic), sigma, temperature)
                cost = 1 - lab.fresh.play(explorer, explore=True).share / calm.share
                findings.append(Finding(f"Loss with a {quality} Q", series, f"σ {sigma}", cost))
    return findings


def _lessons(lab: Lab, model: Model, days: int) -> list[Finding]:
    explorers = {
        "none": replace(model, exploration=replace(model.exploration, zone=0.0)),
        "Gaussian": _exploring(model, _TEACHING_SIGMA, _GAUSSIAN),
        "SER": _exploring(model, _TEACHING_SIGMA, lab.workspace.settings.exploration.temperature),
    }
    scenario, findings = lab.scenario.model_copy(update={"warm_days": days}), []
    for name, explorer in explorers.items():
        with throwaway(lab.workspace) as empty:
            # One id, so that both explorers draw from the same random numbers.
            policy = Policy(explorer, {"policy_id": "explorer"})
            window = logged_window(empty, scenario, lab.fresh.market, policy)
            data = lab.training_set(window)
        for source, changes in (("logs alone", {"logged_share": 1.0}), ("logs and replay", {})):
            actor = lab.train(data, 0, algorithm="vcql", **changes)
            share = lab.share(actor, window)
            findings.append(Finding(f"V-CQL's share, taught by {source}", "", name, share))
    return findings


def _exploring(model: Model, sigma: float, temperature: float) -> Model:
    cells, last_step = model.exploration.cells, model.profiles.steps - 1
    exploration = Exploration(2 * sigma, sigma, temperature, cells, 0, last_step)
    return replace(model, exploration=exploration)


def _misled(critic: Network, seed: int) -> Network:
    """A critic that is as sure as before, and whose peak is moved by random weights."""
    linear = critic.linear.copy()
    linear[:, _PEAK] += np.random.default_rng(seed).normal(0, _POOR_PEAK_ERROR, len(linear))
    return critic._replace(linear=linear)
