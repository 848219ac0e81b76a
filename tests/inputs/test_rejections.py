import pytest

from recsys_spark.errors import InputError
from recsys_spark.inputs.parsing.rejections import check_malformed
from recsys_spark.inputs.settings import InputSettings

PATHS = {0: "big.csv", 1: "small.csv"}
COUNTS = {"bad timestamp": 4}, {0: (996, 0), 1: (4, 4)}


@pytest.fixture
def rows(spark):
    """1,000 rows, of which the 4 of the second file are malformed."""
    bad = ("IF(id < 4, 'bad timestamp', NULL) AS rejected", "IF(id < 4, 'now', NULL) AS detail")
    return spark.range(1000).selectExpr("INT(id < 4) AS source", *bad)


def test_too_many_malformed_rows_stop_the_run(rows):
    message = r"(?s)4 of 1,000 rows.*small\.csv: 4 with bad timestamp \('now'\).*timestamp_format.*max_malformed_share"
    with pytest.raises(InputError, match=message):
        check_malformed(rows, *COUNTS, PATHS, InputSettings(max_malformed_share=0.001))
    check_malformed(rows, *COUNTS, PATHS, InputSettings(max_malformed_share=1))


def test_one_bad_file_among_good_ones_stops_the_run(rows):
    with pytest.raises(InputError, match=r"4 of the 4 rows of small\.csv"):
        check_malformed(rows, *COUNTS, PATHS, InputSettings())
