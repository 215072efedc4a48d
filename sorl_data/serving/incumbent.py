"""Explores around the multiplier of the user's own bidder: the warm boot of Mou et al. (2022)."""

import math
from dataclasses import dataclass
from datetime import date

import numpy as np

from sorl_data.bidding.arithmetic import NUMBERS
from sorl_data.bidding.caps import Choice, within
from sorl_data.bidding.exploration import Exploration, campaign_seed, seeded_uniform
from sorl_data.bidding.history import StepStats
from sorl_data.bidding.terms import Terms
from sorl_data.serving import requests
from sorl_data.serving.decisions import Decision
from sorl_data.serving.errors import RequestError
from sorl_data.serving.flight import Flight, even_budget, with_own_terms
from sorl_data.serving.progress import read_progress

_CELLS = 32
# The zone's edge is two standard deviations out, as in the zones that a night fits.
_SIGMAS_IN_ZONE = 2
_MAX_ZONE = 1.0


@dataclass(frozen=True)
class Incumbent:
    """What your own bidder would bid with in one step of one campaign."""

    policy_id: str
    """The tag of its impressions."""
    multiplier: float
    zone: float = 0.1
    """ξ, the largest shift of the log multiplier: 0.1 is about 10% either way."""

    def __post_init__(self) -> None:
        if not (isinstance(self.policy_id, str) and self.policy_id):
            raise RequestError(f"The incumbent's policy_id must be text, not {self.policy_id!r}.")
        if not requests.is_between(self.multiplier, 0, requests.MAX_INPUT):
            raise RequestError(
                "The incumbent's multiplier must be finite and not negative, "
                f"not {self.multiplier!r}."
            )
        if not requests.is_between(self.zone, 0, _MAX_ZONE):
            raise RequestError(
                f"The zone must be from 0 to under {_MAX_ZONE:g}, not {self.zone!r}."
            )

    def explore(
        self,
        campaign_id: str,
        day: date,
        budget: float | Flight,
        history: requests.History = (),
        *,
        step: int | None = None,
        spent: float | None = None,
        last_step: StepStats | None = None,
        report_lag: int = 0,
        max_bid: float | None = None,
        max_multiplier: float | None = None,
        max_change: float | None = None,
    ) -> Decision:
        """Draws a multiplier near this one. It needs no policy, so no critic guides the draw.

        The arguments and errors are those of `Policy.decide`.

        Returns:
            A decision under the incumbent's own `policy_id`. Bid it, and record it.
        """
        requests.check_campaign(campaign_id)
        epoch_day = requests.epoch_day(day)
        if isinstance(budget, Flight):
            own = with_own_terms(Terms(budget, hours=None, timezone=None))
            budget = even_budget(
                budget, campaign_id, day, requests.terms(campaign_id, own, Terms(0.0))
            )
        budget = requests.amount("budget", budget, campaign_id)
        progress = read_progress(
            campaign_id, day, history, step, spent, last_step, None, report_lag
        )
        caps = requests.caps(campaign_id, max_multiplier, max_change)
        choice = Choice(self.multiplier, self.multiplier, 0.0)
        if self.zone and self.multiplier:
            sigma = self.zone / _SIGMAS_IN_ZONE
            exploration = Exploration(self.zone, sigma, 1.0, _CELLS, 0, progress.step)
            seed = campaign_seed(self.policy_id, campaign_id)
            uniform = seeded_uniform(seed, epoch_day, progress.step)
            shift, density = exploration.draw(np.zeros(_CELLS), uniform, NUMBERS)
            drawn = self.multiplier * math.exp(shift)
            choice = Choice(self.multiplier, drawn, density / drawn)
        choice = within(choice, self.zone, *caps.bounds(progress.last_multiplier, NUMBERS), NUMBERS)
        money_left = max(budget - progress.known_spend, 0.0)
        return Decision(
            policy_id=self.policy_id,
            campaign_id=campaign_id,
            day=day,
            step=progress.step,
            budget=budget,
            money_left=money_left,
            multiplier=float(choice.multiplier),
            planned_multiplier=float(choice.planned),
            density=float(choice.density) or None,
            state=(),
            features=(),
            max_bid=requests.cap("max_bid", max_bid, campaign_id),
            max_spend=money_left,
            token=None,
        )
