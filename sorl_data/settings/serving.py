from pydantic import Field, field_validator

from sorl_data.settings.section import Section
from sorl_data.storage.locations import local_path


class ServingSettings(Section):
    """Where policies are published, and how `sorl serve` answers."""

    folder: str | None = Field(None, min_length=1)
    """Every promotion and rollback is published here. A relative path starts at the workspace."""
    poll_seconds: float = Field(1.0, ge=0.01, le=3600)
    """How often the server looks for a promotion or a rollback."""
    max_batch: int = Field(2000, ge=1)
    """The most decisions in one request."""
    max_body_mb: float = Field(32.0, gt=0)
    """The largest request, in megabytes."""

    @field_validator("folder")
    @classmethod
    def _local_folder(cls, folder: str | None) -> str | None:
        # Refused here, because by the time it is published to, the promotion has been recorded.
        if folder is not None:
            local_path(folder, "The [serving] folder in sorl.toml")
        return folder
