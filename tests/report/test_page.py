import base64
import copy
import re
from dataclasses import replace
from datetime import UTC, date, datetime
from itertools import pairwise
from xml.etree import ElementTree

import pytest
from matplotlib.figure import Figure

from sorl_data.errors import SorlError
from sorl_data.nightly import Night, read_nights
from sorl_data.report import charts, write_report
from sorl_data.workspace import Workspace
from tests.registry.policies import copy_of
from tests.report.browser import seen_in_browser

AWKWARD = '<script>alert(1)</script>"$\\frac{$ {{7*7}} 广告\x07'
CHANGE = {"metric": "value", "mean": -0.1, "low": -0.2, "high": -0.01}


def drawings(page):
    encoded = re.findall(r"data:image/svg\+xml;base64,([^\"]+)", page)
    return [ElementTree.fromstring(base64.b64decode(svg)) for svg in encoded]


@pytest.fixture(scope="module")
def full_page(trained_workspace, tmp_path_factory):
    """A second night with every part, and awkward text wherever a log could put it."""
    from sorl_data import impact
    from tests.impact.logs import deliver, simulated_table

    workspace = copy_of(trained_workspace, Workspace.open(tmp_path_factory.mktemp("page") / "ws"))
    deliver(workspace, simulated_table(500))
    impact.refresh(workspace)
    (night,) = read_nights(workspace)
    details = copy.deepcopy(night.details)
    details["gate"]["worst_campaigns"][0]["campaign_id"] = AWKWARD
    details["gate"]["worst_campaigns"][1]["campaign_id"] = "$\\frac{$ <b>"
    details["health"] = [{"name": "tags", "passed": False, "day": "2026-03-02", "finding": AWKWARD}]
    details["ingests"] = [{"file": AWKWARD, "status": "refused", "message": AWKWARD}]
    details["rollout"] = {
        "canary": "b",
        "champion": "a",
        "share": 0.2,
        "verdict": "rolled_back",
        "reason": AWKWARD,
        "canary_campaigns": 3,
        "champion_campaigns": 9,
        "changes": [CHANGE],
    }
    now = datetime.now(UTC).isoformat()
    return write_report(workspace, replace(night, reason=AWKWARD, details=details, finished_at=now))


def test_the_verdict_comes_first_and_then_every_part(full_page, trained_workspace):
    page = full_page.read_text()
    assert [title.strip() for title in re.findall(r"<h[12]>([^<]+)", page)] == [
        "The canary is rolled back",
        "Canary on live traffic",
        "In money",
        "Campaigns",
        "The night's reasons",
        "Candidate against fallback",
        "Pacing",
        "Worst campaigns",
        "Auctions and prices",
        "Q against the action",
        "Training",
        "Coverage",
        "Auctions logged",
        "Data health",
        "Delayed ad impact",
        "History of policies",
    ]
    gain = read_nights(trained_workspace)[0].details["gate"]["gain"]
    assert f"{gain['low']:+.2%} to {gain['high']:+.2%}" in page
    assert (full_page.parent / "latest.html").read_text() == page


def test_text_from_logs_stays_text_and_nothing_is_fetched(full_page):
    page = full_page.read_text()
    assert page.count("<script") == 1
    assert "&lt;script&gt;" in page
    assert "{{7*7}}" in page
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)', page))
    assert any("$\\frac{$ <b>" in "".join(svg.itertext()) for svg in drawings(page))


def test_a_browser_draws_every_chart_on_a_narrow_screen(full_page, tmp_path):
    script = """
        const drawn = [...page.images].filter(image => image.naturalWidth);
        return `${drawn.length} drawn, overflow ${page.documentElement.scrollWidth > 400}`;
    """
    assert seen_in_browser(full_page, tmp_path, script) == "12 drawn, overflow false"


def test_an_older_record_is_shown_on_the_same_yardstick(workspace, trained_workspace):
    (night,) = read_nights(trained_workspace)
    newer = ("incumbent", "outcomes", "prices", "campaign_faults")
    details = copy.deepcopy({key: part for key, part in night.details.items() if key not in newer})
    details["logged_ratio"] = 0.654
    for side in ("candidate", "champion"):
        details["gate"][side] |= {
            "ratio": {"mean": 0.705, "low": 0.7, "high": 0.71},
            "share": 0.937,
        }
    page = write_report(workspace, replace(night, details=details)).read_text()
    shown = page.split("</header>")[0] + "".join(drawings(page)[1].itertext())
    assert shown.count("0.937") == 4
    assert "0.705" not in shown
    assert "0.654" not in shown


@pytest.mark.parametrize(
    ("verdict", "health", "headline"),
    [
        ("failed", None, "The night failed"),
        ("promoted", None, "A first policy"),
        ("kept", [{"name": "volume", "passed": False, "day": "2026-03-02"}], "logs are broken"),
        ("kept", [{"name": "volume", "passed": False, "day": "2026-03-01"}], "champion is kept"),
    ],
)
def test_a_night_without_evidence_still_gets_its_page(workspace, verdict, health, headline):
    night = Night("2026-03-02", verdict, "why", "a", details={"health": health})
    (found,) = re.findall("<h1>(.*)</h1>", write_report(workspace, night).read_text())
    assert headline in found
    assert ("broken" in found) == ("broken" in headline)


def test_a_renewal_is_not_taken_for_a_first_champion(workspace):
    night = Night("2026-03-02", "promoted", "why", "renewed", "rejected", "earlier")
    (found,) = re.findall("<h1>(.*)</h1>", write_report(workspace, night).read_text())
    assert "profiles are renewed" in found


def test_a_failure_is_reported_from_a_damaged_workspace(workspace, trained_workspace):
    workspace = copy_of(trained_workspace, workspace)
    (workspace.registry / "history.jsonl").write_text("{")
    max((workspace.lake / "impressions" / "_delta_log").glob("*.json")).write_text("{")
    page = write_report(workspace, Night("", "failed", "why", None)).read_text()
    assert page.count("sorl doctor") == 2


def test_a_day_without_a_night_has_no_report(trained_workspace, sorl):
    assert "No night has run yet" in sorl("report", code=1).stderr
    with pytest.raises(SorlError, match="for 2020-01-01"):
        write_report(trained_workspace, date(2020, 1, 1))


def test_dates_are_spread_out_though_the_logged_days_are_not():
    days = [date(2026, month, number) for month in (3, 12) for number in range(1, 15)]
    figure = Figure()
    charts.volume(figure, [{"day": day, "auctions": 1} for day in days], {})
    ticks = sorted(figure.axes[0].get_xticks())
    assert min(b - a for a, b in pairwise(ticks)) > 40
