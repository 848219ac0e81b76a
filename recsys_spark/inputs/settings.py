"""Where a table's columns are, and how its text is written."""

import codecs
from typing import Literal
from zoneinfo import ZoneInfo

from pydantic import Field, field_validator

from recsys_spark.section import Section

IdType = Literal["auto", "integer", "text"]


class TextFormat(Section):
    format: Literal["auto", "csv", "json", "parquet", "orc", "delta", "table"] = Field(
        "auto", description="The kind of input. `auto` goes by each file's name, then by its first bytes."
    )
    separator: str | None = Field(
        None, description="Between the cells of a text file. Unset: a comma, semicolon, tab, `|` or `::`, as found."
    )
    encoding: str = Field("utf-8", description="Of text files, such as `latin-1`, `windows-1252` or `utf-16`.")
    columns: tuple[str, ...] = Field((), description="The names of all the columns, for text files with no header.")

    @field_validator("separator")
    @classmethod
    def _check_separator(cls, separator: str | None) -> str | None:
        if separator is not None and (not separator or set(separator) & set('"\r\n')):
            raise ValueError("must be one or more characters, with no quote or line break")
        return "\t" if separator in ("tab", "\\t") else separator

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, encoding: str) -> str:
        try:
            "".encode(codecs.lookup(encoding).name)
        except LookupError:
            raise ValueError("must name an encoding, such as utf-8, latin-1, windows-1252 or utf-16") from None
        return encoding


class InputSettings(TextFormat):
    user: str | None = Field(None, min_length=1, description="The column of user ids. Unset: found from the header.")
    item: str | None = Field(None, min_length=1, description="The column of item ids. Unset: found from the header.")
    timestamp: str | None = Field(None, description='The column of times. Unset: found from the header. `""`: none.')
    rating: str | None = Field(None, description='The column of ratings. Unset: found from the header. `""`: none.')
    quantity: str | None = Field(
        None, description='The column of quantities, negative for returns. Unset: found from the header. `""`: none.'
    )
    event: str | None = Field(None, description='The column of event types. Unset: found from the header. `""`: none.')
    basket: str | None = Field(None, description="The column of basket or order ids. Read only when named.")
    segment: str | None = Field(None, description="The column of user segments. Read only when named.")
    user_type: IdType = Field(
        "auto", description="`integer` reads `17850.0` as 17850. `auto` keeps the input's type; CSV ids are text."
    )
    item_type: IdType = Field("auto", description="As `user_type`, for items.")
    placeholder_users: tuple[str, ...] = Field(
        (), description="Ids that stand for nobody, such as `guest` or `0`. Their rows are skipped and counted."
    )
    timestamp_format: str | None = Field(
        None,
        min_length=1,
        description="`day-first`, `month-first`, `seconds`, `milliseconds`, `microseconds`, `nanoseconds`, "
        "or a Spark pattern such as `dd/MM/yyyy HH:mm`. Unset: whatever has only one reading.",
    )
    time_zone: str = Field("UTC", description="The zone of times that state none, such as `Europe/London`.")
    filter: str | None = Field(None, description="A SQL condition on the input's columns. Other rows are skipped.")
    max_malformed_share: float = Field(
        0.01, ge=0, le=1, description="The run stops when a larger share of the rows is malformed."
    )

    @field_validator("time_zone")
    @classmethod
    def _check_time_zone(cls, zone: str) -> str:
        if zone.upper() == "UTC":
            return "UTC"
        try:
            ZoneInfo(zone)
        except (KeyError, ValueError, OSError):
            raise ValueError("must name a time zone, such as UTC, Europe/London or America/New_York") from None
        return zone
