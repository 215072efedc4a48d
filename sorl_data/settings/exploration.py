from typing import Literal

from pydantic import Field

from sorl_data.settings.section import Section


class ExplorationSettings(Section):
    """Safe and efficient exploration (SER) in serving."""

    max_loss: float = Field(0.01, ge=0, le=0.5)
    """The share of value that exploring may cost, or less where the lead over your own bidder is
    small. ξ, σ and the window are fitted to it. 0: off."""
    temperature: float = Field(0.05, ge=1e-9)
    """λ. Smaller follows the critic more; larger is closer to plain Gaussian noise."""
    cells: int = Field(32, ge=2, le=10_000)
    """M, the number of equal cells in the safety zone."""
    centre: Literal["champion", "safe"] = "champion"
    """Draw around the policy itself (champion) or the first safe one (safe), within `max_loss`."""
