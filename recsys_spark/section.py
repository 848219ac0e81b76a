"""The base of every group of settings."""

from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationInfo, field_validator


class Section(BaseModel):
    """Immutable, with no unknown keys and no NaN. Modules that declare one must import neither Spark nor numba."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )

    @field_validator("*", mode="before")
    @classmethod
    def _take_one_for_a_list(cls, value: Any, info: ValidationInfo) -> Any:
        """Let `text = "title"` stand for `text = ["title"]`."""
        wants_list = isinstance(cls.model_fields[str(info.field_name)].default, tuple)
        return (value,) if wants_list and isinstance(value, str | int | float) else value
