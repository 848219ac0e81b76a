"""What a run must pass, where it is published, and how long it is kept."""

from pydantic import Field, model_validator

from recsys_spark.section import Section


class GateSettings(Section):
    max_user_loss: float = Field(
        0.2, ge=0, le=1, description="The share of the published run's users that may be lost."
    )
    max_coverage_loss: float = Field(
        0.5,
        ge=0,
        le=1,
        description="The share by which the distinct recommended items, the eligible items or the catalogue may fall.",
    )
    max_feed_age_days: float = Field(3, gt=0, description="How long before `--as-of` the newest event may be.")
    min_night_size: float = Field(
        0.07, ge=0, le=1, description="The least size of tonight's input, as a share of a usual day's."
    )
    min_night_kept: float = Field(
        0.1, ge=0, le=1, description="The least share of tonight's rows that is kept, as a share of what usually is."
    )
    verify_users: int = Field(25, ge=1, le=10_000, description="Users whose lists are recomputed before publishing.")


class PublishSettings(Section):
    delta: str | None = Field(None, description="A Delta table for the lists: a path with a `/`, or a table's name.")
    delta_similar: str | None = Field(None, description="A Delta table for the similar items.")
    keep_runs: int = Field(7, ge=2, description="Published runs to keep, and as many unpublished ones.")

    @model_validator(mode="after")
    def _check_distinct(self) -> "PublishSettings":
        if self.delta and self.delta == self.delta_similar:
            raise ValueError("publish.delta and publish.delta_similar must be different tables")
        return self
