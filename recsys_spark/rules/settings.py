"""The catalogue, the shop's rules and the size of the lists."""

from pydantic import Field

from recsys_spark.inputs.settings import TextFormat
from recsys_spark.section import Section

LONGEST_LIST = 10_000


class ItemsSettings(TextFormat):
    path: str | None = Field(None, description="The catalogue: a file, a folder or `table:NAME`, with a row per item.")
    item: str | None = Field(None, description="Its column of item ids. Unset: found from the header.")
    title: str | None = Field(None, description="Its column of titles. Unset: `title`, `name` or `description`.")
    text: tuple[str, ...] = Field((), description="Its text columns, for the content models.")
    category: str | None = Field(None, description="Its column of categories. Unset: `category`.")


class RulesSettings(Section):
    allow: str | None = Field(None, description="A file or `table:NAME` of the only items that may be recommended.")
    block: str | None = Field(None, description="A file or `table:NAME` of items that are never recommended.")
    where: str | None = Field(None, description="A SQL condition on the catalogue that an item must meet.")
    exclusions: str | None = Field(None, description="A file or `table:NAME` of users, each with an item to withhold.")
    active_days: float | None = Field(
        None, gt=0, le=1e5, description="Leave out items with no event in this many days before the cut-off."
    )
    repeats: bool = Field(False, description="Whether a list may hold items that the user already has.")
    per_category: int | None = Field(None, ge=1, description="The most items of one category in a list.")


class RecommendSettings(Section):
    k: int = Field(10, ge=1, le=LONGEST_LIST, description="Items per user.")
    users: str | None = Field(None, description="A file or `table:NAME` of the users to score. Unset: all in the log.")


class SimilarSettings(Section):
    k: int = Field(10, ge=1, le=1000, description="Items per item, in the item-to-item tables.")
    min_users: int = Field(
        3, ge=1, description="A pair, or an item popular in a segment, is shown only if this many users share it."
    )
    related_across_categories: bool = Field(False, description="An item's related items come from other categories.")
