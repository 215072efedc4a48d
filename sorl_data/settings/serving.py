from pydantic import Field, field_validator

from sorl_data.settings.section import Section
from sorl_data.storage.locations import locate


class ServingSettings(Section):
    """Where policies are published, what caps them, and how `sorl serve` answers."""

    folder: str | None = Field(None, min_length=1)
    """The folder or URL that every change is published to. A relative path is in the workspace."""
    poll_seconds: float = Field(1.0, ge=0.01, le=3600)
    """How often the server looks for a promotion or a rollback."""
    upload_seconds: float = Field(30.0, ge=0.01, le=3600)
    """How often the server joins the small objects of records that it has put in a bucket."""
    max_batch: int = Field(2000, ge=1)
    """The most decisions in one request."""
    max_body_mb: float = Field(32.0, gt=0)
    """The largest request, in megabytes."""
    max_bid: float | None = Field(None, gt=0)
    """No bid exceeds this. Exports carry the three caps, and a request can only tighten them."""
    max_multiplier: float | None = Field(None, gt=0)
    """No multiplier exceeds this."""
    max_change: float | None = Field(None, gt=0)
    """The most that a multiplier moves from one step to the next, as a share: 0.2 is 20%."""

    @property
    def caps(self) -> dict[str, float]:
        """The caps that are set, by name."""
        return self.model_dump(
            include={"max_bid", "max_multiplier", "max_change"}, exclude_none=True
        )

    @field_validator("folder")
    @classmethod
    def _usable_folder(cls, folder: str | None) -> str | None:
        # Refused here, because by the time it is published to, the promotion has been recorded.
        if folder is not None:
            locate(folder, "The [serving] folder in sorl.toml")
        return folder
