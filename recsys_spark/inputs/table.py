"""What every format's reader returns: files of one shape, as one scan."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from urllib.parse import unquote

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, DataFrameReader
from pyspark.sql import functions as F

from recsys_spark.errors import InputError
from recsys_spark.inputs.sources import Source
from recsys_spark.storage.files import spark_path, spark_pattern

SOURCE = "__source"
FAULT = "__fault"


@dataclass(frozen=True)
class Table:
    """`frame` has SOURCE, FAULT (why a row could not be split into cells) and a column `cell(i)` for `names[i]`.

    Going by position keeps the users' names, which may repeat or hold any character, out of Spark's expressions.
    """

    frame: DataFrame
    names: Sequence[str]
    path: str  # Of the first file, for messages.
    sample: Callable[[int], list[str]]  # The first values of a text column.
    properties: dict[str, str] = field(default_factory=dict)  # SQL properties that the scan needs.
    numbers: frozenset[int] = frozenset()  # Columns that are held as text, but were written as JSON numbers.
    is_continental: bool = False  # Saved with semicolons, as is usual where 1.200 means twelve hundred.
    nested: frozenset[int] = frozenset()  # Columns that repeat a field of another column.


def cell(position: int) -> str:
    return f"__cell{position}"


def load_files(reader: DataFrameReader, sources: Sequence[Source], positions: Sequence[int]) -> DataFrame:
    """One scan of the sources at `positions`, with each row's position in SOURCE."""
    paths = [spark_pattern(sources[position].path) for position in positions]
    frame = reader.option("recursiveFileLookup", True).load(paths)
    if len(positions) == 1:
        return frame.withColumn(SOURCE, F.lit(positions[0]))
    position_of = {_comparable(spark_path(sources[position].path)): position for position in positions}
    uris = {re.sub("^file:/+", "/", uri): position_of[_comparable(unquote(uri))] for uri in frame.inputFiles()}
    if not uris:
        return frame.withColumn(SOURCE, F.lit(positions[0]))
    # The key is hashed once for every row, so use the shortest one that tells the files apart.
    keys = {uri.rpartition("/")[2]: position for uri, position in uris.items()}
    key = frame.metadataColumn("_metadata")["file_name"]
    if len(keys) < len(uris):
        keys = {f"file:{uri}" if uri.startswith("/") else uri: position for uri, position in uris.items()}
        key = frame.metadataColumn("_metadata")["file_path"]
    # One literal, since a list of them takes a call to the JVM for each. A URI holds no space and no line break.
    listing = F.lit("\n".join(f"{text} {position}" for text, position in keys.items()))
    entries = frame.sparkSession.range(1, numPartitions=1).select(
        F.explode(F.str_to_map(listing, F.lit("\n"), F.lit(" ")))
    )
    lookup = entries.select(F.col("key").alias("__file"), F.col("value").cast("int").alias("__position"))
    joined = frame.withColumn("__file", key).join(F.broadcast(lookup), "__file", "left")
    position = F.coalesce("__position", F.raise_error("A row came from a file that was not listed."))
    return joined.withColumn(SOURCE, position).drop("__file", "__position")


@contextmanager
def reading(path: str) -> Iterator[None]:
    """Turn Spark's failure to read an input into a message."""
    try:
        yield
    except (PySparkException, Py4JJavaError) as error:
        cause = str(error.java_exception.getMessage() if isinstance(error, Py4JJavaError) else error)
        raise InputError(f"{path} cannot be read: {cause.strip().splitlines()[0][:400]}") from error


def _comparable(uri: str) -> str:
    return re.sub(r"^(\w+):/+", r"\1:/", uri)
