"""Which events count as interest, and how much."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from recsys_spark.section import Section


class FeedbackSettings(Section):
    min_rating: float | Literal["auto", "none"] = Field(
        "auto", description="The least latest rating that counts. `auto`: the upper half of the scale. `none`: any."
    )
    unrated: tuple[float, ...] | None = Field(
        None, description="Ratings that stand for no rating, such as `[0]`. Unset: the run stops if 0 or −1 seems to."
    )
    subtract_returns: bool = Field(True, description="A purchase that was returned in full does not count.")
    events: dict[str, Annotated[float, Field(ge=0, le=1e6)]] = Field(
        {},
        description="The event types to keep, each with its weight in the history; 0 ignores one. Empty: all, with "
        "weight 1.",
    )
    negative_events: tuple[str, ...] | None = Field(
        None,
        description="Event types that take interest back. Unset: those whose names speak of a refund, a return, a "
        "cancellation, a removal or a dislike.",
    )

    @field_validator("unrated", "negative_events", mode="before")
    @classmethod
    def _take_one_for_several(cls, value: object) -> object:
        return (value,) if isinstance(value, str | int | float) else value

    @field_validator("events", mode="before")
    @classmethod
    def _spell_as_stored(cls, events: object) -> object:
        if isinstance(events, str | list):
            events = dict.fromkeys([events] if isinstance(events, str) else events, 1.0)
        return (
            {str(name).strip().lower(): weight for name, weight in events.items()}
            if isinstance(events, dict)
            else events
        )


class HistorySettings(Section):
    window_days: float | None = Field(
        None, gt=0, le=1e5, description="Only this many days before the cut-off count. Older items stay seen."
    )
    half_life_days: float | None = Field(
        None, gt=0, le=1e5, description="An event this long before the cut-off has half the weight in scoring."
    )
    min_item_users: int = Field(1, ge=1, description="Items with fewer users are left out of the model.")
    min_user_items: int = Field(1, ge=1, description="Users with fewer items are not counted, but still get lists.")
    max_items: int = Field(2000, ge=2, description="Longer histories are sampled to this size for counting.")
    recent_days: float = Field(30, gt=0, le=1e5, description="How far back an event makes an item recently popular.")
