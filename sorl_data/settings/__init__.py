"""The settings of a workspace, read from its sorl.toml. Every key is optional."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError, field_validator, model_validator

from sorl_data.errors import SorlError
from sorl_data.settings.bidding import BiddingSettings, ExplorationSettings
from sorl_data.settings.health import HealthSettings
from sorl_data.settings.impact import ImpactSettings
from sorl_data.settings.ingest import IngestSettings
from sorl_data.settings.learn import LearnSettings
from sorl_data.settings.migration import in_force
from sorl_data.settings.operations import OperationsSettings
from sorl_data.settings.rollout import GateSettings, IncumbentSettings, RolloutSettings
from sorl_data.settings.section import Section, problems
from sorl_data.settings.serving import ServingSettings
from sorl_data.support.zones import known_zone

__all__ = ["Settings", "read_settings"]


class Settings(Section):
    """The workspace as a whole."""

    timezone: str = "UTC"
    """Cuts days, and is the zone of timestamps without an offset. An IANA name."""
    steps_per_day: int = Field(96, ge=2, le=1440)
    """How many times a day a policy sets its multiplier."""
    memory_limit_mb: int = Field(600, ge=200)
    """What DuckDB may hold in memory before it spills to disk. It uses a core for each 150 MB.
    For each 300 MB, ingest checks one large file at a time, and the build takes one shard. A day's
    shards wait in memory if they fit in half of it."""

    ingest: IngestSettings = IngestSettings()
    health: HealthSettings = HealthSettings()
    bidding: BiddingSettings = BiddingSettings()
    learn: LearnSettings = LearnSettings()
    gate: GateSettings = GateSettings()
    incumbent: IncumbentSettings = IncumbentSettings()
    rollout: RolloutSettings = RolloutSettings()
    exploration: ExplorationSettings = ExplorationSettings()
    serving: ServingSettings = ServingSettings()
    impact: ImpactSettings = ImpactSettings()
    operations: OperationsSettings = OperationsSettings()

    @model_validator(mode="before")
    @classmethod
    def _migrated(cls, given: Any) -> Any:
        return in_force(given) if isinstance(given, Mapping) else given

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        return known_zone(name).key


def read_settings(path: Path) -> Settings:
    if not path.exists():
        return Settings()
    try:
        return Settings.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise SorlError(f"{path} is not valid UTF-8 TOML: {error}") from None
    except ValidationError as error:
        raise SorlError(f"{path}: {problems(error, 'unknown setting')}") from None
