import shutil

import pyarrow.parquet as pq
import pytest

from tests.helpers import command, read_lists, read_rows, run, write_log


def ingest(shop, **settings):
    return shop.command("ingest", "--input", shop.logs, "--run-id", "next", **settings)


def test_a_rerun_a_copy_and_an_expired_file_change_no_count(shop):
    before = shop.status()
    shutil.copy(shop.logs / "day2.csv", shop.logs / "day2 (1).csv")
    (shop.logs / "day1.csv").unlink()
    after = ingest(shop).json
    assert (after["rows_read"], after["interactions"]) == (before["rows_read"], before["interactions"])
    assert after["notes"][:2] == [
        "0 of 2 files were new or changed, with 0 rows",
        "files skipped as copies of another: 1",
    ]


def test_late_and_corrected_files_end_as_one_run_over_the_final_files(shop, tmp_path):
    shop.deliver(3)
    day = shop.logs / "day1.csv"
    day.write_text(day.read_text().replace(",i4,", ",i5,"))
    incremental, whole = shop.run().json, run(shop.logs, tmp_path).json
    assert incremental["notes"][0].startswith("2 of 3 files")
    assert incremental["rows_read"] == whole["rows_read"]
    assert read_rows(incremental["recommendations"]) == read_rows(whole["recommendations"])


def test_a_withdrawn_file_stays_out_until_it_is_corrected(shop):
    total, withdrawn = shop.status()["rows_read"], shop.command("withdraw", shop.logs / "day2.csv").json["rows"]
    assert withdrawn == shop.deliver(2)
    assert ingest(shop).json["rows_read"] == total - withdrawn
    assert shop.deliver(3, "day2.csv") + total - withdrawn == ingest(shop).json["rows_read"]


@pytest.mark.parametrize("name", ["empty.csv", "missing*.csv"])
def test_no_input_leaves_what_was_published(shop, tmp_path, name):
    (tmp_path / "empty.csv").write_text("user,item,time\n")
    assert run(tmp_path / name, shop.warehouse).status == 2
    assert shop.status()["run_id"] == "first"


def test_two_spellings_of_an_id_are_never_two_users(spark, tmp_path):
    write_log(tmp_path / "logs/1.csv", {"17850": "A", "2": "ABC"})
    write_log(tmp_path / "logs/2.csv", {"17850.0": "B"})
    refused = run(tmp_path / "logs", tmp_path / "w")
    assert refused.status == 2 and "input.user_type" in refused.err
    (tmp_path / "logs/1.csv").unlink()
    summary = run(tmp_path / "logs", tmp_path / "w", input__user_type="integer").json
    assert read_lists(summary["recommendations"]) == {17850: ["C"]}


def test_rejected_rows_are_kept_and_other_columns_are_not(spark, tmp_path):
    (tmp_path / "log.csv").write_text("user,item,email\n0042,A,a@example.org\n,A,b@example.org\nnull,B,\nü,C,\n")
    summary = run(tmp_path / "log.csv", tmp_path / "w").json
    assert (summary["rows_read"], summary["rows_rejected"], summary["rejected"]) == (4, 1, {"no user": 1})
    assert read_lists(summary["recommendations"]) == {"0042": ["B", "C"], "null": ["A", "C"], "ü": ["A", "B"]}
    assert any("no pairs" in note for note in summary["notes"])
    stored = pq.read_table(next((tmp_path / "w/batches").iterdir()))
    assert stored["rejected"].to_pylist().count("no user") == 1
    assert "example.org" not in str(stored.to_pylist())


def test_a_crawler_is_capped_for_counting_only(spark, tmp_path):
    items = [f"i{number}" for number in range(50_000)]
    log = write_log(tmp_path / "log.csv", {"crawler": items, "u1": ["i1", "x"], "u2": ["i1", "y"]})
    summary = run(log, tmp_path / "w").json
    assert "histories sampled down to 2,000 items for counting: 1" in summary["notes"]
    assert sorted(read_lists(summary["recommendations"])["crawler"]) == ["x", "y"]
    assert sum(pq.read_table(f"{summary['model']}/items")["users"].to_pylist()) == 2004


def test_a_newer_format_is_refused(shop):
    (shop.warehouse / "_commits/0000009999.json").write_text('{"format": 99, "anything": "else"}')
    outcome = command("status", "--warehouse", shop.warehouse)
    assert outcome.status == 2 and "Upgrade" in outcome.err
