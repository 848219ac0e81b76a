"""What earlier releases stored must open in this one. Add a fixture for each format, and never edit one."""

import json
import shutil
from collections import Counter
from pathlib import Path

import pytest

from recsys_spark import load
from recsys_spark.storage.version import FORMAT
from tests.helpers import command, read_lists, run
from tests.nights import Site

FIXTURES = Path(__file__).parents[1] / "formats"


@pytest.fixture(params=range(1, FORMAT + 1))
def stored(request, tmp_path):
    return shutil.copytree(FIXTURES / str(request.param), tmp_path / "stored")


def test_a_stored_warehouse_opens_and_carries_on(spark, stored):
    warehouse, expected = stored / "warehouse", json.loads((stored / "lists.json").read_text())

    def published():
        return read_lists(command("status", "--warehouse", warehouse, "--json").json["recommendations"])

    assert published() == expected
    assert command("verify", "--warehouse", warehouse).status == 0
    (stored / "day3.csv").write_text("user,item,time\nnew,A,2026-01-03\nerased,A,2026-01-03\n")
    summary = run(stored / "day3.csv", warehouse, "--reuse-model", recommend__k=3).json
    assert (summary["rows_read"], summary["rejected"]) == (20, {"forgotten user": 3, "no user": 1})
    assert set(published()) == {*expected, "new"}
    assert command("rollback", "--warehouse", warehouse).status == 0
    assert published() == expected


def test_a_saved_model_opens(spark, stored):
    with load(spark, stored / "model") as model:
        rows = model.recommend(spark.createDataFrame([("u", "A")], "user string, item string")).orderBy("rank")
        assert model.settings.model.name == "conditional"
        assert [(row["item"], row["score"]) for row in rows.collect()] == [("B", 0.75), ("C", 0.5)]


def test_nights_of_format_1_keep_their_rows_withdrawals_and_erasures(spark, tmp_path):
    """Three nights, one of them gzipped and one withdrawn. Format 1 erased 7, and missed 42, stored as 42.00."""
    site = Site(shutil.copytree(FIXTURES / "1-nights", tmp_path / "site"))
    before = site.stored()
    assert any(row[0] == "42.00" for row in before) and not any(row[0] == "7" for row in before)
    assert site.run().json["notes"][0].startswith("0 of 4 files")
    assert site.stored() == Counter({row: count for row, count in before.items() if row[0] != "42.00"})
    assert site.command("rollback").status == 0 and "42.00" not in site.lists()

    assert site.command("withdraw", site.logs / "day1.csv").json["rows"] == 20
    assert site.command("withdraw", site.logs / "day4.csv", "--undo").status == 0
    assert site.ingest().json["rows_read"] == 60
    assert not {"7", "42.00"} & set(site.histories())
