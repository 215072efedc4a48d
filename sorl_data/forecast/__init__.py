"""What a campaign would spend and win under another budget or target."""

from sorl_data.forecast.scenarios import Forecast, forecast

__all__ = ["Forecast", "forecast"]
