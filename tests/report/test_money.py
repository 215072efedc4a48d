import numpy as np
import polars as pl
import pytest

from sorl_data.query import query
from sorl_data.records.nights import Night
from sorl_data.records.outcomes import store_outcomes
from sorl_data.report import write_report
from tests.estimate.test_outcomes import logged
from tests.report.browser import seen_in_browser

AWKWARD = '</script><img src=x onerror="alert(1)">'


def made_up_night(workspace, count):
    """Campaign n spends n a day. Only c7 has no revenue, and the first has an awkward name."""
    random, names = np.random.default_rng(0), [AWKWARD, *(f"c{n}" for n in range(2, count + 1))]
    catalog = pl.DataFrame(
        logged(name, day, n, n * random.uniform(0.1, 0.2), has_revenue=name != "c7")
        for n, name in enumerate(names, 1)
        for day in (1, 2, 3)
    ).with_columns(budget="spend", completeness=0.6)
    played = catalog.with_columns(pl.col("value") * random.normal(1.03, 0.03, len(catalog)))
    folder = workspace.nights / "2026-03-03_made_up"
    details = {"outcomes": store_outcomes(folder, catalog, {"p": played}, 0.9)}
    night = Night("2026-03-03", "promoted", "why", "p", "p", details=details)
    night.save(folder)
    return night


def test_the_page_and_sql_give_the_same_campaigns(workspace):
    page = write_report(workspace, made_up_night(workspace, 12)).read_text()
    rows = query(workspace, "FROM outcomes").to_pylist()
    assert [row["spend"] for row in rows] == [3 * n for n in range(12, 0, -1)]
    assert all(f'data-key="{row["cpa"]:.6g}"' in page for row in rows)
    assert "as reported, incomplete" in page
    assert AWKWARD not in page


def test_a_night_whose_campaigns_are_gone_still_shows_its_totals(workspace):
    night = made_up_night(workspace, 3)
    next(workspace.nights.glob("*/outcomes.parquet")).unlink()
    page = write_report(workspace, night).read_text()
    assert "In money" in page
    assert "<script" not in page
    assert len(query(workspace, "FROM outcomes")) == 0


def test_a_browser_sorts_and_searches_the_campaigns(workspace, tmp_path):
    script = """
        const table = page.getElementById('campaigns'), search = page.getElementById('search');
        const names = () => [...table.tBodies[0].rows].filter(row => !row.hidden)
            .map(row => row.cells[0].textContent);
        const sorted = column => { table.tHead.rows[0].cells[column].click(); return names(); };
        const seen = [names()[0], sorted(1)[1],
            sorted(7).at(-1), sorted(7).at(-1), sorted(0).at(-1)];
        search.value = ' C19';
        search.dispatchEvent(new Event('input'));
        return [...seen, names().length, page.getElementById('found').textContent,
            page.images.length, page.documentElement.scrollWidth <= 400].join();
    """
    page = write_report(workspace, made_up_night(workspace, 200))
    seen = seen_in_browser(page, tmp_path, script)
    assert seen == "c200,c2,c7,c7,c200,11,11 of 200 campaigns,0,true"


@pytest.mark.parametrize(
    ("verdict", "champion", "more", "headline"),
    [
        ("kept", None, {}, "Your own bidder stays"),
        ("canary", None, {}, "A canary starts beside your own bidder"),
        ("kept", "a", {"refresh": {}}, "The champion is kept, with fresh profiles"),
    ],
)
def test_the_page_leads_with_the_incumbent(workspace, verdict, champion, more, headline):
    gain = {"mean": -0.086, "low": -0.1, "high": -0.07}
    fault = {"campaign_id": "in cents", "days": ["2026-03-02"], "finding": "values jumped"}
    incumbent = {"gain": gain, "standing": "worse", "is_incumbent": True}
    incumbent |= {"policy_id": "p", "finding": "p wins 8.6% less value than your own bidder"}
    details = {"incumbent": incumbent, "campaign_faults": [fault]} | more
    page = write_report(workspace, Night("2026-03-02", verdict, "why", champion, details=details))
    header = page.read_text().split("</header>")[0]
    assert f"<h1>{headline}</h1>" in header
    assert '<b class="warning">-8.6%</b>' in header
    assert "in cents" in header
    assert "<code>p</code> wins 8.6% less value" in header
