"""The catalogue: a row per item, with whatever the shop knows about it."""

from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recsys_spark.errors import InputError
from recsys_spark.inputs.side_tables import find_column, match_ids, read_side_table
from recsys_spark.inputs.table import column_named
from recsys_spark.rules.settings import ItemsSettings
from recsys_spark.spark.frames import read_frame
from recsys_spark.spark.workspace import Workspace

_TITLE_NAMES = ("title", "name", "productname", "itemname", "producttitle", "booktitle", "description")


class Catalogue:
    """`frame` has `item`, of the log's type, and the file's other columns. An item may have several rows."""

    def __init__(self, workspace: Workspace, settings: ItemsSettings, log_items: DataFrame) -> None:
        """`log_items` has one column, of the ids as the log writes them."""
        given = read_side_table(
            workspace.spark, workspace.temp_table, str(settings.path), settings, {"item": settings.item}, "items"
        )
        self.settings = settings
        self.frame: DataFrame = match_ids(given, "item", log_items).where(F.col("item").isNotNull())
        for name in filter(None, (settings.category, *settings.text)):
            self.column(name, "items.text" if name in settings.text else "items.category")

    @staticmethod
    def if_set(workspace: Workspace, settings: ItemsSettings, histories: str) -> "Catalogue | None":
        if not settings.path:
            return None
        return Catalogue(workspace, settings, read_frame(workspace.spark, histories).select(F.explode("items")))

    @cached_property
    def ids(self) -> pa.Array:
        return pc.unique(self.frame.select("item").toArrow()["item"])

    def column(self, name: str, setting: str) -> Column:
        return column_named(find_column(self.frame, name, setting))

    def titles(self) -> pa.Table | None:
        """`item` and `title`, if the catalogue has titles."""
        if self.settings.title:
            return self._one_per_item(self.column(self.settings.title, "items.title"), "title")
        for name in _TITLE_NAMES:
            try:
                return self._one_per_item(self.column(name, "items.title"), "title")
            except InputError:
                continue
        return None

    def categories(self) -> pa.Table:
        """`item` and `category`, which can be null."""
        category = self.column(self.settings.category or "category", "items.category").cast("string")
        spread = self.frame.groupBy("item").agg(F.min(category).alias("category"), F.max(category).alias("other"))
        found = spread.toArrow()
        doubtful = found.filter(pc.not_equal(found["category"], found["other"])).slice(0, 1).to_pylist()
        if doubtful:
            raise InputError(
                "The catalogue puts item {item} in two categories, {category} and {other}.".format(**doubtful[0])
            )
        return found.drop_columns("other")

    def _one_per_item(self, value: Column, name: str) -> pa.Table:
        return self.frame.groupBy("item").agg(F.min(value.cast("string")).alias(name)).toArrow()
