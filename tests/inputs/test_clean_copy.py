"""Tasks store and count clean Parquet. The `join` plan does both in the JVM, and must give the same."""

from collections import Counter
from datetime import datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from recsys_spark.sandbox import Sandbox
from recsys_spark.settings import resolve
from recsys_spark.storage import tables

ROWS = 300
CLEAN = {
    "user": [None if n % 7 == 0 else "NA" if n == 1 else f"u{n % 40}" for n in range(ROWS)],
    "item": pa.array([n % 23 - 1 for n in range(ROWS)], pa.int32()),
    "timestamp": [datetime(1969, 12, 20) + timedelta(hours=5 * n) for n in range(ROWS)],
    "rating": pa.array([[1, 4.5, 5, None, 3.1][n % 5] for n in range(ROWS)], pa.float32()),
    "quantity": [[1, 2, -1][n % 3] for n in range(ROWS)],
    "event": [["View", "view", "purchase", None][n % 4] for n in range(ROWS)],
    "order": list(range(ROWS)),
}


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("user", "u1"),
        ("user", "u1\u00a0"),
        ("user", ""),
        ("item", None),
        ("timestamp", datetime(1, 1, 1)),
        ("rating", float("nan")),
        ("event", "ÄNDERN"),
    ],
)
def test_tasks_and_the_jvm_store_and_count_the_same(spark, tmp_path, column, value):
    log = pa.table(CLEAN)
    last = pa.table(log[-1:].to_pydict() | {column: [value]}, log.schema)
    pq.write_table(pa.concat_tables([log, last]), tmp_path / "log.parquet", row_group_size=100)
    sandbox, found = Sandbox(spark, tmp_path), []
    for plan in ("block", "join"):
        given = {"engine.plan": plan, "input.basket": "order", "input.real_ids": ["NA", "-1"]}
        rows = sandbox.store(tmp_path / "log.parquet", resolve(given)).rows
        folder = f"{rows.root}/{rows.batches[0].path}"
        found.append((Counter(tuple(row.values()) for row in tables.read_arrow(folder).to_pylist()), rows.profile))
        is_by_tasks = "parquet-cpp" in next(tables.footers(folder)).created_by
        assert is_by_tasks == (plan == "block" and value == "u1")
    assert found[0] == found[1]
    assert found[0][1].suspects["user"] == {"NA": 1} and found[0][1].returns > 50
