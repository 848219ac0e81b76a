"""Tasks store and count clean Parquet and CSV. The `join` plan does both in the JVM, and must give the same."""

from collections import Counter
from datetime import datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import csv

from recsys_spark.inputs.formats import tidy_csv
from recsys_spark.settings.sections import resolve
from recsys_spark.storage import tables
from recsys_spark.work_folder import WorkFolder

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


def stored_by_both_plans(spark, path, is_clean):
    work_folder, found = WorkFolder(spark, path.parent), []
    for plan in ("block", "join"):
        given = {"engine.plan": plan, "input.basket": "order", "input.real_ids": ["NA", "-1"]}
        rows = work_folder.store(path, resolve(given)).rows
        folder = f"{rows.root}/{rows.batches[0].path}"
        found.append((Counter(tuple(row.values()) for row in tables.read_arrow(folder).to_pylist()), rows.profile))
        is_by_tasks = "parquet-cpp" in tables.read_footer(tables.part_files(folder)[0]).created_by
        assert is_by_tasks == (plan == "block" and is_clean)
    assert found[0] == found[1]
    return found[0][1]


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
    profile = stored_by_both_plans(spark, tmp_path / "log.parquet", is_clean=value == "u1")
    assert profile.suspects["user"] == {"NA": 1} and profile.returns > 50


@pytest.mark.parametrize(
    ("last_line", "is_clean"),
    [
        ('"u""1","a,b",2026-01-31T10:00:00.25,.5,-2e0,"",12" vinyl\r\n\r\nu2,a,2026-01-31 10:00:00,,,View,7', True),
        (
            "user,item,timestamp,rating,quantity,event,order\nu1,short\n,,,,,,\n u2 ,b,2026-01-31,1,1,view,7\n"
            "u3,,2026-01-31,1,1,view,7\nu3,é,2026-01-31,1,1,view,7\nu3,c,31 Jan 2026,1,1,view,7\n  \n",
            True,
        ),
        ('u1, "a,b",2026-01-31 10:00:00,1,view,7', False),
        ('"u"1,a,2026-01-31 10:00:00,1,1,view,7', False),
        ("u1,a,2026-01-31 10:00:00+01:00,1,1,view,7", False),
        ("u1,a,2026-01-31 10:00:00,inf,1,view,7", False),
    ],
)
def test_tasks_and_the_jvm_read_csv_alike(spark, tmp_path, last_line, is_clean):
    rows = zip(*pa.table(CLEAN).to_pydict().values(), strict=True)
    lines = [",".join("" if value is None else str(value) for value in row) for row in (list(CLEAN), *rows)]
    (tmp_path / "log.csv").write_text("\n".join([*lines, last_line]))
    assert stored_by_both_plans(spark, tmp_path / "log.csv", is_clean).whole.rows >= ROWS


@pytest.mark.parametrize(
    ("name", "times", "is_clean"),
    [
        ("log.csv", [828124615, 1767225600], True),
        ("log.parquet", [1767225600123, 1767225600999], True),
        ("log.parquet", [1767225600, 1767225600123], False),
        ("log.csv", [1767225600123456789, 1767225601123456789], False),
    ],
)
def test_tasks_and_the_jvm_read_epoch_numbers_alike(spark, tmp_path, name, times, is_clean):
    log = pa.table({"user": ["u", "v"], "item": ["a", "b"], "timestamp": times, "order": ["x", "y"]})
    (csv.write_csv if name.endswith("csv") else pq.write_table)(log, tmp_path / name)
    assert stored_by_both_plans(spark, tmp_path / name, is_clean).whole.kept == 2


def test_a_ruled_line_is_no_header(spark, tmp_path):
    (tmp_path / "log.csv").write_text("first,a\n---,---\nsecond,a\nthird,b\n")
    rows = WorkFolder(spark, tmp_path).store(tmp_path / "log.csv", resolve({"input.columns": ["user", "item"]})).rows
    assert sorted(row.user for row in rows.frames()[0].collect()) == ["first", "second", "third"]


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("header", [(), ("user", "item")])
def test_pieces_of_any_size_hold_each_row_once(tmp_path, monkeypatch, ending, header):
    users, file = [str(7**n) for n in range(20)], tmp_path / "log.csv"
    file.write_bytes(ending.join([",".join(header)] * bool(header) + [f"{user},a" for user in users]).encode())
    dialect = tidy_csv.TidyCsv(",", 2, bool(header), frozenset())
    for size in range(2, 40):
        monkeypatch.setattr(tidy_csv, "PIECE_BYTES", size)
        pieces = [dialect.read(str(file), piece, [0]) for piece in range(-(-file.stat().st_size // size))]
        assert [user for piece in pieces for user in piece.cells["0"].drop_null().to_pylist()] == users
