"""What a campaign would spend and win under another budget or target."""

from sorl_data.forecast.scenarios import Forecast, forecast, forecast_many

__all__ = ["Forecast", "forecast", "forecast_many"]
