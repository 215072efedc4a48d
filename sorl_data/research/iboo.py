"""The gap between replay and market: what it costs in training, and in ranking policies."""

from dataclasses import replace
from typing import Any

import numpy as np

from sorl_data.learn.training import TrainingSet
from sorl_data.replay.playing import actor_bidder
from sorl_data.replay.scores import score_policies
from sorl_data.replay.window import Window
from sorl_data.research.lab import Lab
from sorl_data.research.market_training import in_the_market
from sorl_data.research.study import TRUE_SHARE, Finding
from sorl_data.research.variants import Variants
from sorl_data.simulation.live import LiveEpisodes
from sorl_data.support.arrays import Floats

_CHANGE_SIZES = (0.02, 0.2)
_RANKED_DAYS = 5
_GAPS = {"under 0.5%": (0, 0.005), "0.5% to 1%": (0.005, 0.01), "over 1%": (0.01, np.inf)}


def iboo(lab: Lab, policies: int = 24) -> list[Finding]:
    plain, corrected = (lab.window_of(lab.nights[-1], correct) for correct in (False, True))
    return _training(lab, plain, corrected) + _ranking(lab, plain, corrected, policies)


def _training(lab: Lab, plain: Window, corrected: Window) -> list[Finding]:
    data, market = lab.training_set(corrected), lab.fresh.market
    live = replace(
        data,
        training=in_the_market(data.training, market),
        validation=in_the_market(data.validation, market),
    )
    ddpg, logs_alone = {"algorithm": "ddpg"}, {"algorithm": "ddpg", "logged_share": 1.0}
    paper = {"algorithm": "vcql", "preset": "paper-simulated"}
    arms: dict[str, tuple[Window, TrainingSet, dict[str, Any]]] = {
        "DDPG, market": (corrected, live, ddpg),
        "DDPG, corrected replay": (corrected, data, ddpg),
        "DDPG, plain replay": (plain, lab.training_set(plain), ddpg),
        "DDPG, fixed log": (corrected, data, logs_alone),
        "V-CQL, fixed log": (corrected, data, logs_alone | {"algorithm": "vcql"}),
        "V-CQL, paper-simulated": (corrected, data, paper),
        "V-CQL, paper-production": (corrected, data, paper | {"preset": "paper-production"}),
    }
    shares = {
        name: lab.share(lab.train(days, 0, **changes), window)
        for name, (window, days, changes) in arms.items()
    }
    findings = [Finding(TRUE_SHARE, "", name, share) for name, share in shares.items()]
    best = shares.pop("DDPG, market")
    return findings + [
        Finding("Loss against training in the market", "", name, 1 - share / best)
        for name, share in shares.items()
    ]


def _ranking(lab: Lab, plain: Window, corrected: Window, policies: int) -> list[Finding]:
    """Replay and market play the same days with the same profiles, so only the replay can err."""
    random = np.random.default_rng(lab.scenario.seed)
    champion = lab.policy_of(lab.nights[-1])
    trained_with = lab.response_of(champion)
    variants = Variants(lab.fresh, lab.profiled(champion, corrected), random)
    sizes = np.geomspace(*_CHANGE_SIZES, policies)
    actors = {str(size): variants.actor(size * variants.random_change()) for size in sizes}
    days = corrected.catalog["day"].unique().sort().to_list()[1:][-_RANKED_DAYS:]
    table = corrected.on(days)
    live = LiveEpisodes.of(lab.fresh.market, table.select("day", "campaign_id").iter_rows())
    optimum = table["attainable_value"].to_numpy()

    findings = []
    for name, window in (("plain replay", plain), ("corrected replay", corrected)):
        profiles = window.profiles(table, trained_with)
        played = [live.play(actor_bidder(actor), profiles) for actor in actors.values()]
        true_gaps = _gaps(np.array([(live.score(totals) / optimum).mean() for totals in played]))
        scores = score_policies(window, days, actors, trained_with).values()
        wrong = _gaps(np.array([own["share"].to_numpy().mean() for own in scores])) * true_gaps < 0
        for case, (low, high) in _GAPS.items():
            if (pairs := (low <= np.abs(true_gaps)) & (np.abs(true_gaps) < high)).any():
                measure = "Pairs of policies ranked wrongly, by their true gap"
                findings.append(Finding(measure, name, case, wrong[pairs].mean()))
    return findings


def _gaps(shares: Floats) -> Floats:
    first, second = np.triu_indices(len(shares), 1)
    return np.asarray(shares[first] / shares[second] - 1)
