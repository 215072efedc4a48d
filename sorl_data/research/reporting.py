"""What a bidder's ordinary troubles cost: a restart, late wins, a raised budget and a pause."""

from datetime import date

from sorl_data.errors import SorlError
from sorl_data.market import Market
from sorl_data.market.by_step import Habits, play_by_step
from sorl_data.market.hard_day import HardDay, Outcome, Trouble
from sorl_data.market.lateness import Lateness
from sorl_data.registry import Registry
from sorl_data.research.lab import Lab
from sorl_data.research.study import Finding
from sorl_data.serving import Policy

_CALM, _LATE, _TOKENS = Trouble(), Trouble(Lateness(60)), Habits(sends="token")
_COSTS = {
    "restart at noon": (_CALM, Habits(sends="token", restart_at=12)),
    "step and spend alone, all day": (_CALM, Habits(sends="spend")),
    "an hour late, as heard": (_LATE, Habits("under the step that heard it", "token")),
    "an hour late, only in spent": (_LATE, Habits("only in spent", "token")),
}
_SPENDS = {
    "budget raised by half at noon": (Trouble(raise_at_noon=0.5), _TOKENS),
    "paused from 10:00 to 13:00": (_CALM, Habits(sends="token", pause=(10, 13))),
}


def reporting(lab: Lab) -> list[Finding]:
    """Plays the last night's policy on the fresh days, undisturbed and with each trouble."""
    registry, night = Registry(lab.workspace), lab.nights[-1]
    policy_id = night.champion if night.champion in registry.statuses() else night.candidate
    if policy_id is None:
        raise SorlError("The simulated nights trained no policy. Give them more --warm-days.")
    return findings_of(registry.policy(policy_id), lab.fresh.market, lab.scenario.unlogged_days())


def findings_of(policy: Policy, market: Market, days: list[date]) -> list[Finding]:
    def play(trouble: Trouble, habits: Habits) -> Outcome:
        return play_by_step(policy, [HardDay(market, day, trouble) for day in days], habits)

    calm = play(_CALM, _TOKENS)
    won = calm.score > 0
    lost = {case: 1 - play(*how).score[won] / calm.score[won] for case, how in _COSTS.items()}
    outcomes = {"undisturbed": calm} | {case: play(*how) for case, how in _SPENDS.items()}
    shares = {case: outcome.spend / outcome.budget for case, outcome in outcomes.items()}
    return [
        Finding(measure, "", case, float(values.mean()))
        for measure, cases in (("Value lost", lost), ("Share of the budget spent", shares))
        for case, values in cases.items()
    ]
