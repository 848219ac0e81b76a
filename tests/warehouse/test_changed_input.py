"""Stored rows leave only when someone says so."""

import gzip
from collections import Counter

import pytest

from tests.nights import as_csv, day, days, pasted, record


def test_a_rolling_export_stores_every_event_once(site):
    for night in range(3):
        site.write("last7days.csv", days(night, night + 6))
        summary = site.ingest().json
    assert site.stored() == Counter(days(0, 8)) and summary["rows_read"] == 540
    assert [(note["removed"], note["added"], note["kept"]) for note in summary["files"]] == [(0, 60, 60)]


def test_a_table_whose_old_rows_expire(site, spark):
    for rows in (days(0, 6), days(1, 7), days(2, 7)):
        spark.createDataFrame(rows, "user string, item string, time string").createOrReplaceTempView("expiring")
        assert site.ingest(input="table:expiring").status == 0
    assert site.stored() == Counter(days(0, 7))


def test_a_daily_file_with_a_late_event_loses_nothing(site):
    late = ("u1", "i1", "2026-01-01 12:00:00")
    for rows in (day(0), [late, *day(1)]):
        site.write("today.csv", rows)
        assert site.ingest().status == 0
    assert site.stored() == Counter([late, *days(0, 1)])


def test_a_daily_file_without_times_stops_until_a_setting_says_what_it_is(site):
    nights = [[row[:2] for row in day(number)] for number in (0, 1)]
    site.write("today.csv", nights[0], "user,item")
    site.ingest()
    site.write("today.csv", nights[1], "user,item")
    assert site.ingest(*pasted(site.stops("today.csv", "without times"))).status == 0
    assert site.stored() == Counter(nights[0]) | Counter(nights[1])


def test_a_file_that_is_cut_short_stops(site):
    site.write("today.csv", day(0))
    site.ingest()
    site.write("today.csv", day(0)[:3])
    site.stops("today.csv", "57 of its 60", "withdraw")
    assert site.ingest(input__on_change="replace").json["rows_removed"] == 57
    assert site.stored() == Counter(day(0)[:3])


def test_a_correction_is_applied_and_counted(site):
    rows = day(0)
    site.write("day.csv", rows)
    site.ingest()
    corrected = [(rows[2][0], "other", rows[2][2]), *rows[3:]]
    site.write("day.csv", corrected)
    site.write("next.csv", day(1))
    summary = site.ingest().json
    assert site.stored() == Counter([*corrected, *day(1)])
    assert any("corrected" in note and "3 rows removed, 1 rows added" in note for note in summary["notes"])


def test_an_emptied_file_stops_although_an_empty_one_is_known(site):
    site.write("a.csv", day(0))
    site.write("holiday.csv", [])
    assert any("holiday.csv" in note and "empty" in note for note in site.ingest().json["notes"])
    site.write("a.csv", [])
    site.stops("a.csv", "no rows any more")


def test_compressing_and_rotating_change_nothing(site):
    log = site.write("app.csv", day(0)[:40])
    site.ingest()
    # It grew before it was rotated.
    site.write("app.1.csv", day(0))
    site.write("app.csv", day(1))
    site.ingest()
    assert site.stored() == Counter(days(0, 1))
    log.with_name("app.1.csv").unlink()
    log.with_name("app.2.csv.gz").write_bytes(gzip.compress(as_csv(day(0)).encode()))
    assert site.ingest().json["notes"][0].startswith("0 of 2 files")
    assert site.stored() == Counter(days(0, 1))


def test_a_folder_of_parts_that_is_written_again(site):
    for night, rows in enumerate((days(0, 2), [*days(0, 3)[:100], *days(0, 3)[102:]])):
        for old in site.logs.glob("*"):
            old.unlink()
        for part in range(2 + night):
            site.write(f"part-{part}-{night}.csv", rows[part :: 2 + night])
        summary = site.ingest().json
    assert site.stored() == Counter(rows) and summary["rows_removed"] == 2


def test_overlapping_exports_do_not_outweigh_a_return(site):
    purchase, others = ("x", "coat", "2026-01-02 09:00:00", 1), [(*row, 1) for row in days(0, 2)]
    site.write("to-01-02.csv", [*others[:120], purchase], "user,item,time,quantity")
    site.write(
        "to-01-03.csv", [*others[60:], purchase, ("x", "coat", "2026-01-03 09:00:00", -1)], "user,item,time,quantity"
    )
    assert site.ingest().json["funnel"]["unused"] == {"repeated by overlapping files": 61}
    assert site.histories()["x"] == []


def test_withdrawing_can_be_undone_even_once_the_file_has_gone(site):
    site.write("a.csv", day(0))
    mistake = site.write("b.csv", day(1))
    site.ingest()
    assert site.command("withdraw", mistake).json["rows"] == 60
    assert site.stored() == Counter(day(0))
    mistake.unlink()
    assert site.command("withdraw", mistake, "--undo").json["rows"] == 60
    assert site.stored() == Counter(days(0, 1))
    assert site.command("withdraw", mistake, "--undo").status == 2


def test_the_rows_that_left_a_window_can_be_withdrawn_too(site):
    site.write("other.csv", day(20))
    for night in range(2):
        window = site.write("window.csv", days(night, night + 2))
        site.ingest()
    assert site.command("withdraw", window, "--earlier").json["rows"] == 240
    assert site.stored() == Counter(day(20))


@pytest.mark.slow
def test_many_nights_leave_few_batches(site):
    for night in range(20):
        site.write(f"{night}.csv", day(night))
        assert site.ingest().status == 0
    assert len(record(site.warehouse)["batches"]) <= 6 and site.stored() == Counter(days(0, 19))
    assert site.command("withdraw", site.logs / "3.csv").json["rows"] == 60
    assert site.stored() == Counter(days(0, 19)) - Counter(day(3))
