import pytest

from recsys_spark.inputs.events import read_events
from recsys_spark.inputs.memory import Memory
from recsys_spark.inputs.settings import InputSettings
from recsys_spark.inputs.sources import list_input
from recsys_spark.spark.session import sql_properties


@pytest.fixture
def write(tmp_path):
    """Save files, given as name -> text or bytes, and return their folder."""

    def save(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path

    return save


@pytest.fixture
def read(spark, tmp_path_factory):
    """The events at a path, and their rows as dicts. These name their file, and hold times as UTC text."""

    def collect(path, date_order=None, **settings):
        settings = InputSettings(**settings)
        sources = list_input(str(path), settings).sources
        events = read_events(
            spark, lambda: str(tmp_path_factory.mktemp("copy")), sources, settings, Memory(date_order=date_order)
        )
        with sql_properties(spark, {**events.properties, "spark.sql.session.timeZone": "UTC"}):
            rows = events.frame.withColumn("timestamp", events.frame["timestamp"].cast("string")).collect()
        return events, [{**row.asDict(), "file": sources[row.source].path.rpartition("/")[2]} for row in rows]

    return collect
