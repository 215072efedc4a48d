from pydantic import SecretStr

from sorl_data.settings.section import Section


class OperationsSettings(Section):
    """Who hears of a night, and where its work is done."""

    webhook_url: SecretStr | None = None
    """Gets a JSON POST for failures, promotions and rollbacks. $SORL_WEBHOOK_URL overrides it."""
    dask_scheduler: str | None = None
    """A Dask scheduler's address, such as tcp://host:8786. Workers must reach the workspace."""
