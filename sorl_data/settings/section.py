from pydantic import BaseModel, ConfigDict, ValidationError


class Section(BaseModel):
    """A table of sorl.toml. The docstring under each field is that key's documentation."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False
    )


def problems(error: ValidationError, for_unknown_key: str) -> str:
    return "; ".join(
        (f"{'.'.join(map(str, problem['loc']))}: " if problem["loc"] else "")
        + (for_unknown_key if problem["type"] == "extra_forbidden" else problem["msg"])
        for problem in error.errors()
    )
