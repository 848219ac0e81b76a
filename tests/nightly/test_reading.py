import csv
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from recsys_spark.reading import export
from recsys_spark.storage import tables
from recsys_spark.storage.outputs import Output
from tests.helpers import command, read_lists, read_rows, run, write_log


def test_the_demo_prints_lists_with_titles(spark):
    outcome = command("demo")
    assert outcome.status == 0
    assert "User C1 has:" in outcome.out and "Garden seeds" in outcome.out


def test_show_gives_the_history_and_the_list(shop):
    shown = shop.command("show", "--user", "u3").json
    bought = {
        line.split(",")[1]
        for file in shop.logs.iterdir()
        for line in file.read_text().splitlines()
        if line.startswith("u3,")
    }
    assert {row["item"] for row in shown["history"]} == bought
    assert [row["item"] for row in shown["recommendations"]] == shop.lists()["u3"]
    assert shop.command("show", "--user", "nobody").status == 2


@pytest.mark.parametrize("plan", ["block", "join"])
def test_counts_writes_every_pair(spark, tmp_path, plan):
    log = write_log(tmp_path / "log.csv", {"u": "ABC", "v": "AB", "w": "D"})
    where = "--warehouse", tmp_path / "w", "--run-id", "r"
    command("ingest", "--input", log, *where, model__history_damping=0, engine__plan=plan)
    written = command("counts", *where, "--output", tmp_path / "counts", "--json").json
    pairs = {
        row["item"] + row["other"]: (row["users"], row["c"]) for row in pq.read_table(written["pairs"]).to_pylist()
    }
    assert pairs == {"AB": (2, 2), "BA": (2, 2), **dict.fromkeys(["AC", "CA", "BC", "CB"], (1, 1))}
    assert pq.read_table(written["items"]).to_pydict() == {
        "item": list("ABCD"), "users": [2, 2, 1, 1], "n": [2, 2, 1, 1], "pair_total": [3, 3, 2, 0]
    }  # fmt: skip


def test_unknown_users_get_what_is_popular_lately_and_stale_items_can_be_left_out(spark, tmp_path):
    rows = (
        [f"u{n},old,2026-01-01" for n in range(5)] + [f"v{n},new,2026-06-01" for n in range(2)] + ["w,mid,2026-04-20"]
    )
    (tmp_path / "log.csv").write_text("user,item,date\n" + "\n".join(rows))
    (tmp_path / "users.txt").write_text("stranger\n")
    for days, expected in ((365, ["new", "old", "mid"]), (60, ["new", "mid"])):
        summary = run(
            tmp_path / "log.csv", tmp_path / "w", recommend__users=tmp_path / "users.txt", rules__active_days=days
        ).json
        assert read_lists(summary["recommendations"]) == {"stranger": expected}


def test_export_round_trips(shop, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "_ROWS_PER_SORT", 250)
    for name, wide in (("long.parquet", []), ("wide.jsonl", ["--wide"]), ("wide.csv", ["--wide"])):
        assert shop.command("export", "--output", tmp_path / name, *wide).json["rows"] == (60 if wide else 600)
    assert read_rows(tmp_path / "long.parquet") == read_rows(shop.status()["recommendations"])
    lines = map(json.loads, (tmp_path / "wide.jsonl").read_text().splitlines())
    assert {line["user"]: line["items"] for line in lines} == shop.lists()
    header, *rows = csv.reader((tmp_path / "wide.csv").read_text().splitlines())
    assert (header[:2], {user: items for user, *items in rows}) == (["user", "item_1"], shop.lists())
    assert shop.command("export", "--output", tmp_path / "wide.csv").status == 2
    assert shop.command("export", "--output", tmp_path, "--format", "csv", "--overwrite").status == 2


def test_exported_text_cannot_be_a_formula_and_numbers_stay_exact(tmp_path):
    items, user = ["=1+1", "@a", " -2", "+3", 'a,"b"', "0042"], 2**62 + 1
    lists = pa.table({"user": [user] * 6, "rank": np.arange(1, 7), "item": items, "score": [-0.5] * 6})
    tables.write_arrow(lists, str(tmp_path / "lists"))
    for name in ("out.csv", "out.jsonl"):
        export.export(str(tmp_path / "lists"), Output(str(tmp_path / name), overwrite=False), None, wide=False)
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert [row["item"] for row in rows] == ["'=1+1", "'@a", "' -2", "'+3", 'a,"b"', "0042"]
    assert {(row["user"], row["score"]) for row in rows} == {(str(user), "-0.5")}
    assert list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())) == lists.to_pylist()
