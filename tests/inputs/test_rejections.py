import pytest

from recsys_spark.errors import InputError
from recsys_spark.inputs.events import check_malformed
from recsys_spark.inputs.settings import InputSettings
from recsys_spark.inputs.sources import Source

SOURCES = [Source("big.csv", "csv"), Source("small.csv", "csv")]


@pytest.fixture
def stored(spark):
    """1,000 rows, of which the 4 of the second file are malformed."""
    bad = ("IF(id < 4, 'bad timestamp', NULL) AS rejected", "IF(id < 4, 'now', NULL) AS detail")
    return spark.range(1000).selectExpr("INT(id < 4) AS source", *bad)


def test_skipped_rows_are_not_malformed_and_need_no_job():
    check_malformed(None, {"no user": 25, "filtered out": 70}, 100, SOURCES, InputSettings())


def test_too_many_malformed_rows_stop_the_run(stored):
    message = r"(?s)4 of 1,000 rows.*small\.csv: 4 with bad timestamp \('now'\).*timestamp_format.*max_malformed_share"
    with pytest.raises(InputError, match=message):
        check_malformed(stored, {"bad timestamp": 4}, 1000, SOURCES, InputSettings(max_malformed_share=0.001))
    check_malformed(stored, {"bad timestamp": 4}, 1000, SOURCES, InputSettings(max_malformed_share=1))


def test_one_bad_file_among_good_ones_stops_the_run(stored):
    with pytest.raises(InputError, match=r"4 of the 4 rows of small\.csv"):
        check_malformed(stored, {"bad timestamp": 4}, 1000, SOURCES, InputSettings())
