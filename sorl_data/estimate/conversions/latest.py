"""The conversion rates that the latest logged days show."""

from datetime import date

from sorl_data import lake
from sorl_data.estimate.conversions.rates import Rates, learn_rates
from sorl_data.support.resources import sql_text
from sorl_data.workspace import Workspace


def latest_rates(workspace: Workspace, through: date | None = None) -> Rates:
    impressions = lake.snapshot(workspace, "impressions")
    logged = sorted(day for day in impressions.files_by_day if day and day <= (through or day))
    with lake.connect(workspace) as connection:
        lake.create_view(connection, impressions, logged[-workspace.settings.learn.history_days :])
        return learn_rates(connection.sql(sql_text("build/conversion_counts")).pl())
