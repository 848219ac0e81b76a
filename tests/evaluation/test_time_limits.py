import pytest

from recsys_spark.evaluation.time_limits import without_end_date


@pytest.mark.parametrize(
    ("condition", "left"),
    [
        ("InvoiceDate < '2011-10-01'", None),
        ("(a = 'x and y' AND `created at` <= DATE '2011-10-01')", "a = 'x and y'"),
        ("ts BETWEEN 1700000000 AND 1710000000 and (a = 1 OR b = 2)", "(a = 1 OR b = 2)"),
        ("'2011-10-01' > moment AND price < 2000", "price < 2000"),
        ("year(day) = 2011 AND day >= '2011-02-01'", "day >= '2011-02-01'"),
        ("NOT day >= '2011-02-01' AND day < current_date()", "day < current_date()"),
    ],
)
def test_only_the_parts_that_end_at_a_date_are_left_out(condition, left):
    assert without_end_date(condition, ["moment"]) == left
