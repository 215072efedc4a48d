"""The critic's view of a few typical states, for a person to look at."""

from typing import Any

import numpy as np

from sorl_data.bidding.network import advantages
from sorl_data.bidding.profiles import Profiles
from sorl_data.bidding.state import State
from sorl_data.replay.curves import CurveReplay
from sorl_data.replay.playing import play
from sorl_data.serving.model import Model
from sorl_data.support.arrays import Floats

_SHARES_OF_DAY = (0.15, 0.5, 0.85)
_SHIFTS = np.linspace(-0.6, 0.6, 49)


def q_curves(model: Model, replay: CurveReplay, profiles: Profiles) -> list[dict[str, Any]]:
    """Q less its peak, early, midway and late, in the episode whose action is the median."""
    steps = {int(share * profiles.steps) for share in _SHARES_OF_DAY}
    curves = []

    def watch(state: State, profiles: Profiles, step: int) -> Floats:
        planned = model.plan(state, profiles)
        if step in steps:
            actions = planned - state.anchor
            row = np.argsort(actions)[len(actions) // 2]
            around = actions[row] + _SHIFTS
            q = advantages(model.critic, state.features[[row]], around[None])[0]
            curves.append(
                {
                    "step": step,
                    "actions": around.round(4).tolist(),
                    "q": q.round(5).tolist(),
                    "planned_action": float(actions[row]),
                    "zone": model.exploration.zone,
                }
            )
        return planned

    play(replay, watch, profiles)
    return curves
