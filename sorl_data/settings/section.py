from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

# Format 1 spelt its limits with these prefixes. Each such key is an alias of today's.
_EARLIER_PREFIXES = {"most": "max", "largest": "max", "least": "min"}


class Section(BaseModel):
    """A table of sorl.toml. The docstring under each field is that key's documentation."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False
    )

    @model_validator(mode="before")
    @classmethod
    def _resolve_aliases(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        for key in given:
            if (name := cls._field_meant(key)) != key and name in given:
                raise ValueError(f"{key} is an earlier name of {name}: give only one of them")
        return {cls._field_meant(key): value for key, value in given.items()}

    @classmethod
    def _field_meant(cls, key: str) -> str:
        return current_key(key) if current_key(key) in cls.model_fields else key

    if not TYPE_CHECKING:  # So that mypy still finds a misspelt setting.

        def __getattr__(self, key: str) -> Any:
            name = self._field_meant(key)
            return getattr(self, name) if name != key else super().__getattr__(key)


def current_key(key: str) -> str:
    """Today's spelling of a setting's name, such as `max_loss` for `most_loss`."""
    prefix, underscore, rest = key.partition("_")
    return _EARLIER_PREFIXES.get(prefix, prefix) + underscore + rest


def problems(error: ValidationError, for_unknown_key: str) -> str:
    return "; ".join(
        f"{'.'.join(map(str, problem['loc']))}: "
        + (for_unknown_key if problem["type"] == "extra_forbidden" else problem["msg"])
        for problem in error.errors()
    )
