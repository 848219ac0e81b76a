from collections import Counter

import pytest

from tests.nights import day, days

QUERY = {"input__select": "SELECT user, item, time FROM input WHERE item != 'i0';"}


def selected(rows):
    return Counter(row for row in rows if row[1] != "i0")


def test_nights_under_a_query_add_expire_and_withdraw_files(site):
    first, second = (site.write(f"{number}.csv", day(number)) for number in (0, 1))
    assert "rows that input.select was given: 120" in site.ingest(**QUERY).json["notes"]
    first.unlink()
    site.write("2.csv", day(2))
    site.ingest(**QUERY)
    assert site.stored() == selected(days(0, 2))
    site.command("withdraw", second)
    site.ingest(**QUERY)
    assert site.stored() == selected([*day(0), *day(2)])


def test_broken_rows_are_counted_although_the_query_never_sees_them(site):
    site.write("log.csv", [*day(0, 200), ("u1", "i1", "2026-01-01", "extra")])
    assert site.ingest(**QUERY).json["rejected"] == {"broken row": 1}


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("SELECT nothing FROM input", "`price`"),
        ("DROP TABLE input", "not a valid query"),
        ("SELECT * FROM input WHERE price > 0", "try_cast"),
        ("SELECT price FROM input", "no user column"),
    ],
)
def test_a_bad_query_names_its_fault(site, query, cause):
    site.write("log.csv", [("u", "A", "0.5")], "user,item,price")
    site.stops("input.select", cause, input__select=query)
