"""What every format's reader returns: files of one shape, as one scan."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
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
    metadata_field, position_of = _file_keys(frame, {position: sources[position] for position in positions})
    key_type = "long" if metadata_field == "file_size" else "string"
    # One literal, since a list of them takes a call to the JVM for each. A URI holds no space and no line break.
    listing = F.lit("\n".join(f"{key} {position}" for key, position in position_of.items()))
    one_row = frame.sparkSession.range(1, numPartitions=1)
    entries = one_row.select(F.explode(F.str_to_map(listing, F.lit("\n"), F.lit(" "))))
    lookup = entries.select(F.col("key").cast(key_type).alias("__file"), F.col("value").cast("int").alias("__position"))
    keyed = frame.withColumn("__file", frame.metadataColumn("_metadata")[metadata_field])
    joined = keyed.join(F.broadcast(lookup), "__file", "left")
    position = F.coalesce("__position", F.raise_error("An input file changed while it was being read."))
    return joined.withColumn(SOURCE, position).drop("__file", "__position")


def _file_keys(frame: DataFrame, sources: Mapping[int, Source]) -> tuple[str, dict[str, int]]:
    """The cheapest of Spark's facts about a file that tells these apart. It is looked up once for every row."""
    sizes = {str(source.size): position for position, source in sources.items()}
    # A text file may still be growing.
    if len(sizes) == len(sources) and all(source.format in ("parquet", "orc") for source in sources.values()):
        return "file_size", sizes
    position_of = {_comparable(spark_path(source.path)): position for position, source in sources.items()}
    uris = {re.sub("^file:/+", "file:/", uri): position_of[_comparable(unquote(uri))] for uri in frame.inputFiles()}
    names = {uri.rpartition("/")[2]: position for uri, position in uris.items()}
    return ("file_name", names) if len(names) == len(uris) else ("file_path", uris)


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
