"""What every format's reader returns: files of one shape, as one scan."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import TYPE_CHECKING
from urllib.parse import unquote

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame, DataFrameReader, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, DataType, StructType

from recsys_spark.errors import InputError
from recsys_spark.inputs import limits
from recsys_spark.inputs.columns import ColumnFinder, Header
from recsys_spark.inputs.settings import TextFormat
from recsys_spark.inputs.sources import Source
from recsys_spark.spark.workspace import Workspace
from recsys_spark.storage.files import spark_path, spark_pattern

if TYPE_CHECKING:
    from recsys_spark.inputs.formats.tidy_csv import TidyCsv

SOURCE = "__source"
FAULT = "__fault"
SAMPLE_ROWS = 1000
_LONGEST_SAMPLE = 200


@dataclass(frozen=True)
class Reader:
    """What a format needs to read files. `new_path` gives a temporary folder that the executors can reach."""

    spark: SparkSession
    new_path: Callable[[], str]
    text_format: TextFormat
    finder: ColumnFinder
    workspace: Workspace | None = None  # Whose tasks check large files.


@dataclass(frozen=True)
class Field:
    """A column, or a field that `steps` lead to inside the column `top`. For a list, `kind` is that of its elements."""

    name: str
    kind: DataType
    top: int
    steps: tuple[str, ...] = ()
    lists: tuple[int, ...] = ()  # The lists on the way, outermost first: each by its field's position.
    is_json_number: bool = False  # Held as text, because a double cannot hold every 64-bit id.


@dataclass(frozen=True)
class Table:
    """`frame` has SOURCE, FAULT (why a row could not be split into cells) and `cell(i)` for each top-level field i.

    Going by position keeps the users' names, which may repeat or hold any character, out of Spark's expressions.
    """

    frame: DataFrame
    fields: Sequence[Field]
    sources: Sequence[Source]
    # The first values of a field, where they can be had without a Spark job.
    peek: Callable[[int], list[str | None] | None] = lambda _position: None
    properties: dict[str, str] = field(default_factory=dict)  # SQL properties that the scan needs.
    is_continental: bool = False  # Saved with semicolons, as is usual where 1.200 means twelve hundred.
    notes: tuple[str, ...] = ()
    tidy_csv: "TidyCsv | None" = None  # Set while tasks could read the cells of `frame` from the files themselves.
    rescan: Callable[[Sequence[Source]], DataFrame] | None = None  # `frame`, for other files of such lines.

    @property
    def path(self) -> str:
        """Of the first file, for messages."""
        return self.sources[0].path

    @cached_property
    def names(self) -> list[str]:
        return [one.name for one in self.fields]

    @cached_property
    def header(self) -> Header:
        fields = list(enumerate(self.fields))
        return Header(
            self.names,
            parents={n: one.name[: -len(one.steps[-1]) - 1] for n, one in fields if one.steps},
            structs={n for n, one in fields if isinstance(one.kind, StructType)},
            listed={n for n, one in fields if one.lists},
        )

    def column(self, position: int) -> Column:
        """A field that lies in no list."""
        one = self.fields[position]
        return reduce(Column.getField, one.steps, F.col(cell(one.top)))

    def unnest(self, position: int) -> "Table":
        """A row for each element of a list, which takes the list's place. An empty list leaves one row, with null."""
        one = self.fields[position]
        exploded = self.frame.withColumn("__element", F.explode_outer(self.column(position)))
        element = F.col("__element")
        if one.steps:
            element = F.col(cell(one.top)).withField(".".join(map(quoted, one.steps)), element)
        fields = list(self.fields)
        for n, other in enumerate(fields):
            if other.lists[:1] == (position,):
                fields[n] = replace(other, lists=other.lists[1:])
        frame = exploded.withColumn(cell(one.top), element).drop("__element")
        return replace(self, frame=frame, fields=fields, peek=lambda _position: None)

    def samples(self, positions: Sequence[int]) -> dict[int, list[str | None]]:
        """The first values of these fields, as text and cut short. It takes one Spark job at most."""
        found = {position: values for position in positions if (values := self.peek(position)) is not None}
        if rest := [position for position in positions if position not in found]:
            texts = (F.substring(self.column(position).cast("string"), 1, _LONGEST_SAMPLE) for position in rest)
            with reading(self.path):
                rows = self.frame.select(*texts).take(SAMPLE_ROWS)
            found |= {position: [row[n] for row in rows] for n, position in enumerate(rest)}
        return {n: [value[:_LONGEST_SAMPLE] if value else None for value in found[n]] for n in positions}


def cell(position: int) -> str:
    return f"__cell{position}"


def quoted(name: str) -> str:
    return "`{}`".format(name.replace("`", "``"))


def column_named(name: str) -> Column:
    """A column whose name may hold dots or backticks."""
    return F.col(quoted(name))


def as_table(rows: DataFrame, schema: StructType, sources: Sequence[Source], fault: Column | None = None) -> Table:
    """`rows` has SOURCE and the columns of `schema`."""
    fields: list[Field] = []
    cells = []

    def add(name: str, kind: DataType, top: int, steps: tuple[str, ...], lists: tuple[int, ...]) -> None:
        while isinstance(kind, ArrayType):
            kind, lists = kind.elementType, (*lists, len(fields))
        if len(steps) + len(lists) > limits.DEEPEST_NESTING:
            raise limits.nested_too_deep(sources[0].path)
        fields.append(Field(name, kind, top, steps, lists))
        for inner in kind if isinstance(kind, StructType) else ():
            add(f"{name}.{inner.name}", inner.dataType, top, (*steps, inner.name), lists)

    for outer in schema:
        cells.append((outer.name, len(fields)))
        add(outer.name.strip(), outer.dataType, len(fields), (), ())
    if len(fields) > limits.MOST_COLUMNS:
        raise limits.too_many_columns(sources[0].path)
    faults = F.lit(None).cast("string") if fault is None else fault
    frame = rows.select(SOURCE, faults.alias(FAULT), *(column_named(name).alias(cell(top)) for name, top in cells))
    return Table(frame, fields, sources)


def load_files(reader: DataFrameReader, sources: Sequence[Source]) -> DataFrame:
    """One scan of the sources, with each row's source number in SOURCE."""
    frame = reader.option("recursiveFileLookup", True).load([spark_pattern(source.location) for source in sources])
    if len(sources) == 1:
        return frame.withColumn(SOURCE, F.lit(sources[0].number))
    metadata_field, number_of = _file_keys(frame, sources)
    key_type = "long" if metadata_field == "file_size" else "string"
    # One literal, since a list of them takes a call to the JVM for each. A URI holds no space and no line break.
    listing = F.lit("\n".join(f"{key} {number}" for key, number in number_of.items()))
    one_row = frame.sparkSession.range(1, numPartitions=1)
    entries = one_row.select(F.explode(F.str_to_map(listing, F.lit("\n"), F.lit(" "))))
    lookup = entries.select(F.col("key").cast(key_type).alias("__file"), F.col("value").cast("int").alias("__number"))
    keyed = frame.withColumn("__file", frame.metadataColumn("_metadata")[metadata_field])
    joined = keyed.join(F.broadcast(lookup), "__file", "left")
    number = F.coalesce("__number", F.raise_error("An input file changed while it was being read."))
    return joined.withColumn(SOURCE, number).drop("__file", "__number")


def _file_keys(frame: DataFrame, sources: Sequence[Source]) -> tuple[str, Mapping[str, int]]:
    """The cheapest of Spark's facts about a file that tells these apart. It is looked up once for every row."""
    sizes = {str(source.size): source.number for source in sources}
    # A text file may still be growing.
    if len(sizes) == len(sources) and all(source.format in ("parquet", "orc") for source in sources):
        return "file_size", sizes
    number_of = {_comparable(spark_path(source.location)): source.number for source in sources}
    uris = {re.sub("^file:/+", "file:/", uri): number_of[_comparable(unquote(uri))] for uri in frame.inputFiles()}
    names = {uri.rpartition("/")[2]: number for uri, number in uris.items()}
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
