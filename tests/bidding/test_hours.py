from datetime import date, datetime

import pytest

from sorl_data.bidding.flight_times import flight_days
from sorl_data.bidding.hours import open_on, weekly_spans
from sorl_data.support.zones import known_zone

WHOLE, LOS_ANGELES = ((0, 1440),), "America/Los_Angeles"


@pytest.mark.parametrize(
    ("text", "week"),
    [
        ("always", [WHOLE] * 7),
        ("00:00-23:59", [WHOLE] * 7),
        ("8:00–18:00", [((480, 1080),)] * 7),
        (
            "Mon-Fri 08:00-12:00,13:00-18:00; Sat 10:00-14:00",
            [((480, 720), (780, 1080))] * 5 + [((600, 840),), ()],
        ),
        ("saturday-Mon, Wed", [WHOLE, (), WHOLE, (), (), WHOLE, WHOLE]),
        ("Sun 22:00-02:00", [((0, 120),)] + [()] * 5 + [((1320, 1440),)]),
    ],
)
def test_hours_are_read_by_weekday(text, week):
    assert list(weekly_spans(text)) == week


@pytest.mark.parametrize(
    "text", ["8-18", "08:00", "08:00-25:00", "09:00-09:00", "Mo 08:00-09:00", "Mon;;Tue", "never"]
)
def test_other_texts_are_refused(text):
    with pytest.raises(ValueError, match=r"is not|is empty"):
        weekly_spans(text)


def test_hours_keep_to_the_clock_on_a_day_of_23_hours():
    zone = known_zone(LOS_ANGELES)
    assert open_on("06:00-15:00", date(2026, 3, 7), zone, 4).tolist() == [0, 1, 0.5, 0]
    short = open_on("06:00-15:00", date(2026, 3, 8), zone, 4)
    assert short * 5.75 == pytest.approx([0.75, 5.75, 2.5, 0])


@pytest.mark.parametrize(
    ("start", "end", "minutes"),
    [
        ("2026-03-02 00:00", "2026-03-15 23:59", (0, 1440)),
        ("2026-03-02 00:00Z", "2026-03-15 23:59:59Z", (0, 1440)),
        ("2026-03-02 00:00", "2026-03-15 00:00", (0, 1440)),
        ("2026-03-02 08:00Z", "2026-03-16 06:59Z", (0, 1440)),
        ("2026-03-02 08:00Z", "2026-03-16 07:00Z", (0, 1440)),
        ("2026-03-02 08:00", "2026-03-16 06:59", (0, 1440)),
        ("2026-03-02 14:00", "2026-03-15 12:00", (840, 720)),
        ("2026-03-02 22:00Z", "2026-03-16 01:00Z", (840, 1080)),
        ("2026-03-02 08:00Z", "2026-03-16 00:00Z", (0, 1020)),
        ("2026-03-03 00:00Z", "2026-03-16 06:59Z", (960, 1440)),
        ("2026-03-02 14:00-08:00", "2026-03-16 00:00-07:00", (840, 1440)),
    ],
)
def test_a_flights_times_are_read_as_the_days_that_they_mean(start, end, minutes):
    found = flight_days(*map(datetime.fromisoformat, (start, end)), LOS_ANGELES)
    assert found == (date(2026, 3, 2), minutes[0], date(2026, 3, 15), minutes[1])
