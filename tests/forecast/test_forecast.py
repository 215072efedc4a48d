import pytest

from sorl_data.errors import SorlError
from sorl_data.forecast import forecast
from tests.logs import auction, budget, deliver, workspace_with

# So many conversions that their ratio is not drawn toward 1.
K = 1024


def logs(folder, wins_only=False):
    """Each day has auctions of value K at prices 1 to 100. The cheapest n cost n (n + 1) / 2, the
    budget buys 40, and every second one converts K times, for 60 in all."""
    workspace = workspace_with(folder)
    rows = [
        auction(
            24 * day + price * 37 % 100 * 0.24,
            K,
            price,
            40,
            conversions=K * sold,
            revenue=60 * sold,
        )
        for day in range(2)
        for price in range(1, 41 if wins_only else 101)
        for sold in [float(price <= 40 and price % 2)]
    ]
    deliver(workspace, "impressions", rows)
    deliver(workspace, "campaigns", [budget(820, day=f"2026-03-0{n}") for n in (1, 2)])
    return workspace


@pytest.fixture(scope="module")
def priced(tmp_path_factory):
    return logs(tmp_path_factory.mktemp("forecast"))


def column(found, name):
    return [row[name] for row in found.rows]


def test_more_budget_buys_dearer_auctions_until_there_are_none(priced):
    found = forecast(priced, "a", values=[465, 1830, 1e5])
    assert column(found, "spend") == pytest.approx([465, 820, 1830, 5050], rel=0.01)
    assert column(found, "expected_conversions") == pytest.approx(
        [K * n for n in (15, 20, 30, 50)], rel=0.01
    )
    assert column(found, "change") == pytest.approx([-0.25, 0, 0.5, 1.5], abs=0.02)
    assert found.rows[1]["marginal_cpa"] == pytest.approx(80 / K, rel=0.05)
    assert column(found, "limited_by") == ["budget"] * 3 + ["auctions"]
    assert column(found, "supported") == [True] * 3 + [False]


@pytest.mark.parametrize(("term", "value"), [("cpa_target", 31 / K), ("roas_target", 60 / 31)])
def test_a_tighter_target_is_met_by_spending_less(priced, term, value):
    (row,) = [row for row in forecast(priced, "a", term, [value]).rows if not row["present"]]
    assert (row["cpa"], row["spend"]) == pytest.approx((31 / K, 465), rel=0.01)
    assert row["limited_by"] == "target"


def test_a_log_of_wins_supports_no_higher_bid(tmp_path):
    found = forecast(logs(tmp_path, wins_only=True), "a", values=[465, 1230])
    assert column(found, "supported") == [True, True, False]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["b"], "no healthy logs"), (["a", "budget", [0]], "above 0"), (["a", "bid"], "Cannot vary")],
)
def test_a_question_without_an_answer_is_refused(priced, arguments, message):
    with pytest.raises(SorlError, match=message):
        forecast(priced, *arguments)


def test_the_command_prints_the_rows_and_draws_them(priced, sorl, tmp_path):
    figure = tmp_path / "plot.svg"
    ran = sorl("forecast", "a", "--vary", "cpa-target", "--figure", figure, "-w", priced.root)
    assert "now" in ran.stdout
    assert "The logs support bids from 0.50 to 2.01 times" in ran.stderr
    assert "Beyond the logs" in figure.read_text()
