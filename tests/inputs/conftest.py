import pytest

from recsys_spark.inputs.events import read_events
from recsys_spark.inputs.settings import InputSettings
from recsys_spark.inputs.sources import find_sources
from recsys_spark.session import sql_properties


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
def read(spark):
    """The events at a path, and their rows as dicts. These name their file, and hold times as UTC text."""

    def collect(path, date_order=None, **settings):
        settings = InputSettings(**settings)
        sources = find_sources(str(path), settings)
        events = read_events(spark, sources, settings, date_order)
        with sql_properties(spark, {**events.properties, "spark.sql.session.timeZone": "UTC"}):
            rows = events.frame.withColumn("timestamp", events.frame["timestamp"].cast("string")).collect()
        return events, [{**row.asDict(), "file": sources[row.source].path.rpartition("/")[2]} for row in rows]

    return collect
