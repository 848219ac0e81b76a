import pytest

from recsys_spark.errors import InputError

INSTANT = "2026-03-14 20:05:00"


def log(column, values):
    return f"user;item;{column}\n" + "".join(f"u;i;{value}\n" for value in values)


def test_spellings_of_times(write, read):
    same = [
        *("1773518700", "1773518700000", "1773518700000000", "1773518700000000000", "1773518700.0", "20260314200500"),
        *("2026-03-14 20:05:00", "2026-03-14T20:05:00.000Z", "2026-03-15T01:35:00+05:30", "2026-03-14 15:05 -0500"),
        *("2026/03/14 20:05", "2026-03-14 8:05 pm", "2026-03-14 20:05:00 UTC", "20260314T200500Z", "14.03.2026 20:05"),
        *("14/3/2026 8:05:00 PM", "Mar 14, 2026 8:05 PM", "Sat, 14 March 2026 20:05:00 GMT", "14-Mar-2026 20:05"),
    ]
    days = ["2026-03-14", "2026-3-14", "20260314", "March 14th, 2026", "14/03/2026 12:00 AM"]
    bad = ["now", "12:30", "202401", "2024", "2024-01", "46025.35", "2026-02-30", "0001-01-01", "03/04/26", "0"]
    bad += ["2026-03-14 20:05:00 BST", "2026-03-14 13:00 PM", "9" * 30, "1" * 18]
    events, rows = read(write({"a.csv": log("time", [*same, *days, *bad, "", "NULL"])}))
    assert [(row["timestamp"], row["rejected"], row["detail"]) for row in rows] == [
        *[(INSTANT, None, None)] * len(same),
        *[("2026-03-14 00:00:00", None, None)] * len(days),
        *[(None, "bad timestamp", text) for text in bad],
        *[(None, "no timestamp", None)] * 2,
    ]
    assert events.memory.date_order == "day-first"


def test_the_order_of_day_and_month_is_never_guessed(write, read):
    doubtful = ["03/04/2026"] * 100
    folder = write({"a.csv": log("date", doubtful), "b.csv": log("date", [*doubtful, "03/25/2026"])})
    with pytest.raises(InputError, match=r"03/04/2026.*input\.timestamp_format"):
        read(folder / "a.csv")
    events, rows = read(folder)
    assert (events.memory.date_order, rows[0]["timestamp"]) == ("month-first", "2026-03-04 00:00:00")
    assert read(folder / "a.csv", date_order="day-first")[1][0]["timestamp"] == "2026-04-03 00:00:00"
    with pytest.raises(InputError, match="with the day in earlier files"):
        read(write({"c.csv": log("date", ["03/25/2026"])}) / "c.csv", date_order="day-first")


@pytest.mark.parametrize(
    ("time_format", "text", "expected"),
    [
        ("month-first", "7/4/26 8:26", "2026-07-04 12:26:00"),
        ("yy.dd.MM HH'h'", "26.04.01 08h", "2026-01-04 13:00:00"),
        ("seconds", "86400", "1970-01-02 00:00:00"),
    ],
)
def test_a_stated_format_and_zone(spark, write, read, time_format, text, expected):
    before = spark.conf.getAll
    _, rows = read(write({"a.csv": log("ts", [text])}), timestamp_format=time_format, time_zone="America/New_York")
    assert rows[0]["timestamp"] == expected
    assert spark.conf.getAll == before


def test_spellings_of_numbers(write, read):
    good = {"2": 2, "-2.5": -2.5, "4,5": 4.5, "−3": -3, "(3)": -3, "3-": -3, "1 200": 1200, "1,200.5": 1200.5}
    good |= {"1.200,5": 1200.5, "1e2": 100, "": None, "NaN": None}
    bad = ["1,200", "1.200", "1d", "inf", "1e999", "2 pcs"]
    _, rows = read(write({"a.csv": log("Qty", [*good, *bad])}))
    assert [(row["quantity"], row["detail"]) for row in rows] == [
        *[(number, None) for number in good.values()],
        *[(None, text) for text in bad],
    ]


def test_integer_ids_and_skipped_rows(write, read):
    users = ["17850.0", "17850", str(2**63 - 1), f"{2**63 - 2}.0", "", "Guest", "0.0", "1.5", "1.23457E+11", str(2**63)]
    folder = write({"a.csv": "user,item\n" + "".join(f"{user},i\n" for user in users) + "7,\n"})
    _, rows = read(folder, user_type="integer", placeholder_users=("guest", "0"))
    assert [row["rejected"] or row["user"] for row in rows] == [
        *(17850, 17850, 2**63 - 1, 2**63 - 2, "no user"),
        *["placeholder user"] * 2,
        *["bad user id"] * 3,
        "no item",
    ]
    assert {row["detail"] for row in rows} == {None}


def test_a_filter_compares_numbers_and_dates_by_value(write, read):
    text = "user,item,Unit Price,date,a.`b\n1,a,0.5,02/01/2026,x\n2,a,0,02/01/2026,x\n3,a,free,02/01/2026,x\n"
    text += "4,a,10,31/12/2025,x\n5,POST,10,02/01/2026,x\n"
    condition = "`unit price` > 0 AND date >= '2026-01-01' AND item != 'POST'"
    events, rows = read(write({"a.csv": text}), filter=condition, segment="a.`b")
    assert [row["rejected"] for row in rows] == [None, *["filtered out"] * 4]
    assert events.memory.columns == {"user": ["user"], "item": ["item"], "timestamp": ["date"], "segment": ["a.`b"]}
