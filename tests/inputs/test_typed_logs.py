from datetime import datetime, time
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import orc

from recsys_spark.errors import InputError
from recsys_spark.inputs.events import read_events
from recsys_spark.inputs.formats.columnar import table_version
from recsys_spark.inputs.memory import Memory
from recsys_spark.inputs.settings import InputSettings
from recsys_spark.inputs.sources import Source, list_input
from recsys_spark.spark.session import sql_properties


def plan(spark, path):
    return read_events(spark, None, list_input(path, InputSettings()).sources, InputSettings(), Memory())


def test_one_instant_in_every_type(tmp_path, read):
    utc, local = datetime(2026, 7, 1, 10), datetime(2026, 7, 1, 12)
    columns = {
        "nanos": pa.array([utc], pa.timestamp("ns", "UTC")),
        "naive-nanos": pa.array([local], pa.timestamp("ns")),
        "naive-micros": pa.array([local], pa.timestamp("us")),
        "int96": pa.array([utc], pa.timestamp("ns")),
        "seconds": pa.array([1782900000], pa.uint32()),
        "millis": pa.array([1782900000000.0]),
        "text": pa.array(["2026-07-01 12:00"]).dictionary_encode(),
    }
    for name, column in columns.items():
        table = pa.table({"user": [1], "item": ["a"], "ts": column, "opens": [time(9)], "rating": pa.nulls(1)})
        pq.write_table(table, tmp_path / f"{name}.parquet", use_deprecated_int96_timestamps=name == "int96")
    _, rows = read(tmp_path, time_zone="Europe/Berlin")
    assert {row["file"]: row["timestamp"] for row in rows} == {f"{name}.parquet": str(utc) for name in columns}


def test_nanosecond_times_keep_their_fraction(tmp_path, read):
    times = pa.array([datetime(2026, 7, 1, 10, 0, 0, 250_000)], pa.timestamp("ns", "UTC"))
    pq.write_table(pa.table({"user": [1], "item": ["a"], "ts": times}), tmp_path / "a.parquet")
    assert read(tmp_path)[1][0]["timestamp"] == "2026-07-01 10:00:00.25"


def test_numeric_ids_stay_exact_or_are_rejected(tmp_path, read):
    users = [17850.0, 123456789012.0, float("nan"), 1.5, 2.0**60]
    pq.write_table(pa.table({"user": users, "item": [Decimal(2**62 + 1)] * 5}), tmp_path / "a.parquet")
    orc.write_table(pa.table({"item": [2**62], "user": pa.array([7], pa.int32())}), tmp_path / "b.orc")
    _, rows = read(tmp_path)
    assert [row["rejected"] or (row["user"], row["item"]) for row in sorted(rows, key=lambda row: row["source"])] == [
        (17850, 2**62 + 1),
        (123456789012, 2**62 + 1),
        "no user",
        *["bad user id"] * 2,
        (7, 2**62),
    ]


def test_text_ids_in_one_file_make_all_ids_text(write, read):
    folder = write({"a.csv": "user,item\n007,x\n"})
    pq.write_table(pa.table({"user": [7], "item": [1]}), folder / "b.parquet")
    assert sorted(row["user"] for row in read(folder)[1]) == ["007", "7"]


def test_a_catalog_table(spark, read):
    spark.sql("SELECT 3 AS customer_id, 'a' AS sku, DATE'2026-01-02' AS day").createOrReplaceTempView("shop_log")
    events, [row] = read("table:shop_log")
    assert (row["user"], row["item"], row["timestamp"]) == (3, "a", "2026-01-02 00:00:00")
    assert dict(events.frame.dtypes)["user"] == "int"
    assert table_version(spark, Source("table:shop_log", "table")) is None
    with pytest.raises(InputError, match="no_such_log"):
        read("table:no_such_log")


def test_planning_a_parquet_log_runs_no_job(spark, tmp_path):
    for part in range(40):
        pq.write_table(pa.table({"user": [part], "item": [1], "ts": ["2026-01-01"]}), tmp_path / f"{part}.parquet")
    jobs = set(spark.sparkContext.statusTracker().getJobIdsForGroup())
    plan(spark, str(tmp_path))
    assert set(spark.sparkContext.statusTracker().getJobIdsForGroup()) <= jobs


def test_the_shop_log_needs_no_settings(spark, datasets):
    events = plan(spark, str(datasets / "online-retail/by-day"))
    assert [name for [name] in events.memory.columns.values()] == ["CustomerID", "StockCode", "InvoiceDate", "Quantity"]
    with sql_properties(spark, events.properties):
        assert dict(events.frame.groupBy("rejected").count().collect()) == {None: 406_829, "no user": 135_080}


def test_the_other_public_logs_need_no_settings(spark, datasets):
    logs = [*datasets.glob("*/interactions.parquet"), datasets / "gowalla", datasets / "ml-latest-small/ratings.csv"]
    for path in logs:
        events = plan(spark, str(path))
        assert events.frame.first()["rejected"] is None
    assert [name for [name] in events.memory.columns.values()] == ["userId", "movieId", "timestamp", "rating"]
