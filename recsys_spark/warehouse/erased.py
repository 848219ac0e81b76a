"""The users who have been erased, as salted hashes of their canonical ids. Their rows are blanked in every ingest.

The type of the ids can change after an erasure, so each hash says how widely it matches:

    INTEGER    erased where ids were integers: any spelling of that number, as text too
    TEXT       erased where ids were text: that canonical text
    ALIAS      the number that such a text reads as, which is the same user only where ids are integers
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import unquote

import pyarrow as pa
import xxhash
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StringType

from recsys_spark.inputs.ids import canonical
from recsys_spark.inputs.parsing.rejections import FORGOTTEN
from recsys_spark.inputs.parsing.rows import AS_WRITTEN
from recsys_spark.inputs.parsing.values import as_integer_id, canonical_text
from recsys_spark.spark.frames import read_frame
from recsys_spark.storage import tables
from recsys_spark.warehouse.records import State
from recsys_spark.warehouse.store import Warehouse

ALIAS, TEXT, INTEGER = range(3)
MATCH = "__erased"
_SPARKS_SEED = 42
_MOST_WORDS_IN_AN_ID = 12


@dataclass(frozen=True)
class Erased:
    spark: SparkSession
    salt: str
    table: str | None

    @staticmethod
    def of(spark: SparkSession, warehouse: Warehouse, state: State) -> "Erased":
        return Erased(spark, state.id, state.erased and warehouse.at(state.erased, "users"))

    @cached_property
    def scopes(self) -> dict[int, int]:
        """How widely each hash matches."""
        return dict(zip(*tables.read_arrow(self.table).to_pydict().values(), strict=True)) if self.table else {}

    def hash(self, text: str) -> int:
        """As Spark's `xxhash64(salt, text)`."""
        seed = xxhash.xxh64_intdigest(self.salt.encode(), _SPARKS_SEED)
        return int.from_bytes(xxhash.xxh64_digest(text.encode(errors="replace"), seed), "big", signed=True)

    def hashes_of(self, user: str, are_integers: bool) -> dict[int, int]:
        """What erasing this id adds, the id's own hash first."""
        number, text = canonical(user, are_integers=True), canonical(user, are_integers=False)
        if are_integers and number:
            return {self.hash(number): INTEGER}
        own = {self.hash(text): TEXT} if text else {}
        return own | ({self.hash(number): ALIAS} if number and number != text else {})

    def write(self, scopes: Mapping[int, int], table: str) -> "Erased":
        tables.write_arrow(
            pa.table({"hash": pa.array(scopes, pa.int64()), "scope": pa.array(scopes.values(), pa.int32())}), table
        )
        return Erased(self.spark, self.salt, table)

    def matched(self, rows: DataFrame, column: str, as_written: str | None = None) -> DataFrame:
        """`rows` with MATCH: the hash by which the id in `column` is erased, or null."""
        if not self.table:
            return rows.withColumn(MATCH, F.lit(None).cast("long"))
        ids, forms = F.col(column), []
        if rows.schema[column].dataType != StringType():
            forms.append((ids.cast("string"), ALIAS))
            forms += [(canonical_text(F.col(as_written)), TEXT)] if as_written and TEXT in self.scopes.values() else []
        else:
            forms.append((canonical_text(ids), TEXT))
            forms += [(as_integer_id(ids).cast("string"), INTEGER)] if INTEGER in self.scopes.values() else []
        known, names = read_frame(self.spark, self.table), [f"{MATCH}{n}" for n in range(len(forms))]
        for name, (form, least_scope) in zip(names, forms, strict=True):
            hashes = known.where(F.col("scope") >= least_scope).select(F.col("hash").alias(name))
            rows = rows.join(F.broadcast(hashes), self._hashed(form) == F.col(name), "left")
        return rows.withColumn(MATCH, F.coalesce(*names)).drop(*names)

    def without(self, rows: DataFrame, column: str = "user") -> DataFrame:
        return self.matched(rows, column).where(F.col(MATCH).isNull()).drop(MATCH) if self.table else rows

    def blank(self, rows: DataFrame) -> DataFrame:
        """An erased user's rows stay countable, and hold nothing."""
        if not self.table:
            return rows
        is_kept = F.col(MATCH).isNull()
        blanks = {name: F.when(is_kept, F.col(name)) for name in rows.columns if name != "source"}
        blanks["rejected"] = F.when(is_kept, F.col("rejected")).otherwise(FORGOTTEN)
        return (
            self.matched(rows, "user", AS_WRITTEN if AS_WRITTEN in rows.columns else None)
            .withColumns(blanks)
            .drop(MATCH)
        )

    def is_named_in(self, text: str, ids: Iterable[str] = ()) -> bool:
        """Whether a path or a setting holds an erased id as a run of its words, or any of `ids` anywhere."""
        text = unquote(text)
        words = list(re.finditer(r"[^\W_]+", text)) if self.table else []
        runs = (
            text[one.start() : other.end()]
            for n, one in enumerate(words)
            for other in words[n : n + _MOST_WORDS_IN_AN_ID]
        )
        forms = (form for run in runs for form in {canonical(run, True), canonical(run, False)} if form)
        return any(one in text for one in ids) or any(self.hash(form) in self.scopes for form in forms)

    def redact(self, path: str, ids: Iterable[str] = ()) -> str:
        return "/".join("(erased)" if self.is_named_in(part, ids) else part for part in path.split("/"))

    def _hashed(self, form: Column) -> Column:
        return F.when(form.isNotNull(), F.xxhash64(F.lit(self.salt), form))
