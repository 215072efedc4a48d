from dataclasses import replace

from sorl_data.market import PRESETS, Market
from sorl_data.market.by_step import Habits, play_by_step
from sorl_data.market.hard_day import HardDay, Trouble
from sorl_data.research.reporting import findings_of
from tests.serving.models import DAY, STEPS, random_policy

POLICY = random_policy()
MARKET = Market(
    replace(PRESETS["exchange"], campaigns=2, impressions_per_step=30, steps_per_day=STEPS)
)


def test_each_trouble_changes_the_day():
    found = {finding.case: finding.value for finding in findings_of(POLICY, MARKET, [DAY])}
    assert len(set(found.values())) == len(found) == 7
    assert 1 / 1.5 < found["budget raised by half at noon"] <= 1
    whole_day = play_by_step(POLICY, [HardDay(MARKET, DAY, Trouble())], Habits(pause=(0, 24)))
    assert not whole_day.spend.any()
