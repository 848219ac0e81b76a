import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.nights import day, files_naming, record

OTHERS = [(user, item) for user in range(1, 9) for item in "ABCDE"[user % 3 :][:3]]


@pytest.mark.parametrize(
    ("stored", "typed", "first", "later"),
    [
        ("42", "0042", "integer", "integer"),
        ("42.00", "42", "auto", "auto"),
        ("0042", "0042", "auto", "integer"),
        ("0042", "42", "integer", "text"),
    ],
)
def test_an_erased_user_stays_gone_however_the_id_is_spelt(site, stored, typed, first, later):
    site.write("1.csv", [*OTHERS, (stored, "A")], "user,item")
    site.run(input__user_type=first)
    assert site.command("show", "--user", typed).status == 0
    assert site.command("forget", "--user", typed).json["rows"] == 1
    assert site.command("show", "--user", typed).status == 2
    site.write("2.csv", [(stored, "B")], "user,item")
    assert site.ingest(input__user_type=later).json["rejected"] == {"forgotten user": 2}
    assert len(site.histories()) == 8


def test_text_ids_that_differ_by_a_leading_zero_are_two_people(site):
    site.write("1.csv", [*OTHERS, ("42", "A"), ("0042", "B")], "user,item")
    site.ingest()
    assert site.command("forget", "--user", "0042").json["rows"] == 1
    assert "42" in site.histories() and "0042" not in site.histories()


def test_an_id_that_matches_nothing_is_named_and_barred(site):
    site.write("1.csv", day(0))
    site.ingest()
    done = site.command("forget", "--user", "u3", "--user", "nobody").json
    assert (done["users"], done["not_found"]) == (1, ["nobody"])
    assert site.command("forget", "--user", "u3").json["erased_before"] == ["u3"]
    site.write("2.csv", [("nobody", "i1", "2026-01-02")])
    site.ingest()
    assert "nobody" not in site.histories()


def test_no_byte_of_an_id_is_left_in_paths_rejected_rows_or_withdrawn_rows(site):
    for user in ("alice", "bob", "carol"):
        site.write(f"user={user}/orders_{user}.csv", [row[1:] for row in day(len(user))], "item,time")
    site.write("user=bob/shifted.csv", [*(row[1:] for row in day(9, 200)), ("i1", "alice")], "item,time")
    site.write("user=alice/README.md", "")
    withdrawn = site.write("user=alice/more.csv", [("i2", "2026-01-05")], "item,time")
    assert site.run().json["rejected"] == {"bad timestamp": 1}
    site.command("withdraw", withdrawn)
    assert files_naming(site.warehouse, "alice")
    assert site.command("forget", "--user", "alice").json["rows"] == 61
    assert files_naming(site.warehouse, "alice") == []

    site.write("user=alice/later.csv", [("i3", "2026-01-06")], "item,time")
    assert site.ingest().json["rows_read"] == 382
    assert files_naming(site.warehouse, "alice") == []


def test_twenty_thousand_erased_ids_do_not_swell_the_record(site, tmp_path):
    site.write("1.csv", day(0))
    site.ingest()
    pq.write_table(pa.table({"user": [f"u{n}" for n in range(20, 20_020)]}), tmp_path / "ids.parquet")
    assert site.command("forget", "--users", tmp_path / "ids.parquet").json["rows"] > 0
    assert len(str(record(site.warehouse))) < 20_000
    site.write("2.csv", day(1))
    site.ingest()
    assert max(int(user[1:]) for user in site.histories()) == 19


def test_lines_that_the_jvm_read_for_the_tasks_are_erased_too(site):
    site.write("1.csv", [*day(0, 200), (" alice ", "i1", "2026-01-01")])
    site.ingest()
    assert list(site.warehouse.glob("batches/*/part-rest-*"))
    assert site.command("forget", "--user", "alice").json["rows"] == 1
    assert len(list(site.warehouse.glob("batches/*"))) == 1
    assert files_naming(site.warehouse, "alice") == []
