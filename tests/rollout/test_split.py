from datetime import date, timedelta

import pytest

from sorl_data.rollout.split import Split
from sorl_data.settings.rollout import GateSettings

FIRST = date(2026, 3, 2)


def split_of(count, first=0, every=1):
    days = [FIRST + timedelta(first + every * number) for number in range(count)]
    return Split.of(dict.fromkeys(days, 12), GateSettings())


@pytest.mark.parametrize("first", range(4))
@pytest.mark.parametrize(
    ("count", "sizes"),
    [
        (3, [1, 0, 1, 1]),
        (4, [2, 0, 1, 1]),
        (14, [8, 2, 2, 2]),
        (28, [16, 4, 4, 4]),
        (60, [42, 0, 9, 9]),
    ],
)
def test_each_day_has_one_use_and_the_gate_gets_up_to_eight(count, sizes, first):
    split = split_of(count, first)
    assert [len(days) for days in split] == sizes
    assert split.before_test + split.test == [FIRST + timedelta(first + n) for n in range(count)]


@pytest.mark.parametrize("first", range(4))
def test_no_earlier_night_trained_on_a_reserve_day_as_a_log_grows_and_then_moves_on(first):
    trained = set()
    for logged in range(3, 70):
        split = split_of(min(logged, 28), first + max(logged - 28, 0))
        assert trained.isdisjoint(split.reserve)
        trained.update(split.training)


def test_reserve_days_fall_on_different_weekdays():
    assert len({day.weekday() for day in split_of(28).reserve}) == 4


def test_a_log_of_every_fourth_day_keeps_most_days_for_training():
    assert min(len(split_of(14, first, every=4).training) for first in range(4)) == 8


def test_the_second_look_makes_up_eight_days_but_never_with_a_windows_first_two():
    full, short, tiny = split_of(28), split_of(14), split_of(6)
    assert full.second_look == full.reserve
    assert len(short.second_look) == 6
    assert set(short.reserve + short.validation) < set(short.second_look)
    assert tiny.second_look == tiny.before_test[2:]
    assert split_of(3).second_look == split_of(60).second_look == []
