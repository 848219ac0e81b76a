"""Where a table's columns are, and how its text is written."""

import codecs
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from pydantic import Field, field_validator

from recsys_spark.section import Section

IdType = Literal["auto", "integer", "text"]
_Name = Annotated[str, Field(min_length=1)]
# One column, or several of which the first with a value counts.
Names = _Name | Annotated[tuple[_Name, ...], Field(min_length=1)]
OptionalRole = Literal["timestamp", "rating", "quantity", "refunded", "event", "basket", "segment"]
_FOUND = 'Unset: found from the header. `""`: none.'


class TextFormat(Section):
    format: Literal["auto", "csv", "json", "parquet", "orc", "delta", "table"] = Field(
        "auto", description="The kind of input. `auto` goes by each file's name, then by its first bytes."
    )
    separator: str | None = Field(
        None, description="Between the cells of a text file. Unset: a comma, semicolon, tab, `|` or `::`, as found."
    )
    quoting: Literal["double", "backslash", "none"] | None = Field(
        None,
        description='A quote inside a quoted cell is `double` (`""`) or has a `backslash`; with `none`, no cell is '
        "quoted. Unset: `double`, and a cell that seems to swallow rows stops the run.",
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
    select: str | None = Field(
        None, min_length=1, description="A SQL query over the view `input`, run before columns are chosen."
    )
    tables: dict[Annotated[str, Field(pattern=r"^[A-Za-z]\w*$")], str] = Field(
        {}, description="Further views for `select`: each name with a file, a folder or `table:NAME`."
    )
    user: Names | None = Field(None, description="The column of user ids. Unset: found from the header.")
    item: Names | None = Field(None, description="The column of item ids. Unset: found from the header.")
    timestamp: Names | Literal[""] | None = Field(None, description=f"The column of times. {_FOUND}")
    rating: Names | Literal[""] | None = Field(None, description=f"The column of ratings. {_FOUND}")
    quantity: Names | Literal[""] | None = Field(
        None, description=f"The column of quantities, negative for returns. {_FOUND}"
    )
    refunded: Names | Literal[""] | None = Field(
        None, description=f"The columns of refunded or cancelled quantities, which are all subtracted. {_FOUND}"
    )
    event: Names | Literal[""] | None = Field(None, description=f"The column of event types. {_FOUND}")
    basket: Names | Literal[""] | None = Field(
        None, description="The column of basket or order ids. Read only when named."
    )
    segment: Names | Literal[""] | None = Field(None, description="The column of user segments. Read only when named.")
    optional: tuple[OptionalRole, ...] = Field(
        (), description="The roles, such as `quantity`, for which some files have no column."
    )
    user_type: IdType = Field(
        "auto",
        description="`integer` reads `17850.0` as 17850. `auto` keeps the type of the first input; CSV ids are text.",
    )
    item_type: IdType = Field("auto", description="As `user_type`, for items.")
    placeholder_users: tuple[str, ...] = Field(
        (), description="Ids that stand for nobody, such as `guest` or `0`. Their rows are skipped and counted."
    )
    placeholder_items: tuple[str, ...] = Field((), description="As `placeholder_users`, for items.")
    real_ids: tuple[str, ...] = Field((), description="Ids that look like placeholders, such as `NA`, and are not.")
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
    on_change: Literal["auto", "keep", "replace"] = Field(
        "auto",
        description="Whether stored rows stay (`keep`) or go (`replace`) when their file or table loses them. `auto` "
        "tells a correction from a rolling window, and stops if it cannot.",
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

    def names(self, role: str) -> tuple[str, ...] | None:
        """The columns that were named for a role: none if it is switched off, and None if it is unset."""
        given = getattr(self, role)
        return tuple(filter(None, [given])) if isinstance(given, str) else given
