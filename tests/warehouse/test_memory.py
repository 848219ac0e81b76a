"""A warehouse reads each night as it read the first, and no single row decides a rule for everyone."""

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.helpers import random_log, read_lists
from tests.nights import day, days, pasted, record

HEADER = "user,item,timestamp,rating,quantity"


def rated(number):
    return [(*row, 1 + n % 5, 1) for n, row in enumerate(day(number))]


def test_a_column_that_is_renamed_or_lost_stops_the_night(site):
    site.write("1.csv", rated(0), HEADER)
    site.ingest()
    for role, name in (("rating", "note"), ("quantity", "amount"), ("timestamp", "moment"), ("user", "visitor_id")):
        site.write("2.csv", rated(1), HEADER.replace(role, name))
        site.stops("2.csv", f"input.{role}")
    site.write("2.csv", rated(1), HEADER.replace("rating", "stars"))
    assert site.ingest(*pasted(site.stops("renamed"))).json["funnel"]["removed"]["rated low"] > 40
    site.write("3.csv", [row[:4] for row in rated(2)], "user,item,timestamp,stars")
    assert site.ingest(*pasted(site.stops("no quantity column"))).json["rows_read"] == 180


def test_a_column_that_appears_is_not_used_in_silence(site):
    site.write("1.csv", day(0), "user,item,timestamp")
    site.ingest()
    site.write("2.csv", rated(1), HEADER)
    site.stops("rating", "earlier input was read with none")
    assert site.ingest(input__rating="rating", input__quantity='""').json["columns"]["rating"] == "rating"


def test_integer_ids_keep_their_type_when_a_csv_file_arrives(site):
    site.logs.mkdir()
    pq.write_table(random_log(), site.logs / "1.parquet")
    site.ingest()
    for unfit in ("guest7", "007"):
        site.write("2.csv", [(unfit, 3)], "user,item")
        site.stops("input.user_type", unfit)
    site.write("2.csv", [(5000, 3)], "user,item")
    lists = pq.read_table(site.run().json["recommendations"])
    assert (lists["user"].type, lists["item"].type) == (pa.int64(), pa.int64())
    assert 5000 in lists["user"].to_pylist()


def test_stored_text_ids_are_not_dropped_to_become_integers(site):
    site.write("1.csv", [("17", "A"), ("ann", "B")], "user,item")
    site.ingest()
    site.write("2.csv", [("18", "A")], "user,item")
    (site.logs / "1.csv").unlink()
    site.stops("'ann'", "would be lost", input__user_type="integer")


@pytest.mark.parametrize("stray", [-1, 10, 999])
def test_one_stray_rating_does_not_move_the_scale(site, datasets, stray):
    ratings = pd.read_parquet(datasets / "ml-latest-small/interactions.parquet")
    site.logs.mkdir()
    with_stray = pd.concat([ratings, ratings[:1].assign(user=9999, rating=float(stray))])
    with_stray.to_parquet(site.logs / "ratings.parquet", coerce_timestamps="us")
    assert site.ingest().json["interactions"] == (ratings["rating"] > 2.75).sum() + (stray > 0)


def test_a_night_on_another_scale_stops(site):
    site.write("1.csv", [row for number in range(3) for row in rated(number)], HEADER)
    site.ingest()
    site.write("2.csv", [(*row[:3], 2 * row[3], 1) for row in rated(3)], HEADER)
    assert site.ingest(*pasted(site.stops("scale up to 5"))).status == 0


@pytest.mark.parametrize("year", [2101, 2026])
def test_one_event_with_a_wrong_date_does_not_decide_what_is_recent(site, tmp_path, year):
    site.write("log.csv", [*days(0, 2), ("u1", "odd", f"{year}-09-01 00:00:00")])
    (tmp_path / "users.txt").write_text("stranger\n")
    summary = site.run(recommend__users=tmp_path / "users.txt").json
    assert read_lists(summary["recommendations"])["stranger"][0] == "i0"
    assert summary["newest_event"].startswith("2026-01-03")


def test_a_cutoff_needs_times_and_cannot_lie_in_the_future(site):
    site.write("log.csv", [row[:2] for row in day(0)], "user,item")
    for cutoff, cause in (("2026-01-01", "needs times"), ("2062-12-02", "in the future")):
        outcome = site.run("--as-of", cutoff, "--force")
        assert outcome.status == 2 and cause in outcome.err
    assert record(site.warehouse)["runs"] == []


def test_a_cutoff_forced_far_past_the_events_does_not_make_later_nights_backfills(site):
    site.write("1.csv", days(0, 1))
    assert site.run("--as-of", "2026-12-02", "--force").json["published"]
    site.write("2.csv", days(2, 6))
    assert site.run("--as-of", "2026-01-08").json["published"]
