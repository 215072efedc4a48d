"""Gives a policy campaign profiles from a market's logs."""

from dataclasses import replace

from sorl_data.datasets.builder import build
from sorl_data.datasets.catalog import read_catalog
from sorl_data.estimate.prices.shading import shading_of
from sorl_data.estimate.response import Response
from sorl_data.ingest import ingest_inbox
from sorl_data.market import Bidder, Market
from sorl_data.replay.window import Window
from sorl_data.serving.model import Model
from sorl_data.simulation.scenario import Scenario
from sorl_data.workspace import Workspace


def logged_window(empty: Workspace, scenario: Scenario, market: Market, bidder: Bidder) -> Window:
    """The scenario's warm days as `bidder` plays them, through ingest and the builds."""
    for number in range(scenario.warm_days):
        market.run_day(scenario.logged_day(number), bidder, explore=True).write(empty.inbox)
    ingest_inbox(empty)
    return Window.of(read_catalog(build(empty)), empty.settings.steps_per_day)


def shaded(window: Window) -> Window:
    """The window for a policy that shades, by the window's own price model."""
    return window.with_shading(shading_of(window.prices)) if window.prices else window


def with_profiles(model: Model, window: Window, response: Response | None = None) -> Model:
    """The model with the window's profiles, and with the shading that those were made for."""
    campaigns, profiles = window.latest_profiles(response)
    return replace(model, campaigns=campaigns, profiles=profiles, shading=window.shading)
