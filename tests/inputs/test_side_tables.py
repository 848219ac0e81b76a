import pytest

from recsys_spark.errors import InputError
from recsys_spark.inputs.parsing.conditions import with_condition
from recsys_spark.inputs.settings import TextFormat
from recsys_spark.inputs.side_tables import find_column, match_ids, read_side_table


@pytest.fixture
def load(spark, write):
    def read(files, roles=None, **text_format):
        return read_side_table(
            spark, None, str(write(files)), TextFormat(**text_format), roles or {"item": None}, "catalogue"
        )

    return read


def test_a_catalogue_is_read_by_name(load):
    files = {
        "a.csv": 'Product\n\nid; Title ;Unit.Price\r\n0042;"12"" €\nvinyl";0.5\r\n;;\r\n'.encode("cp1252"),
        "b.csv": "title,SKU\n,NA\n",
    }
    frame = load(files, encoding="windows-1252")
    assert frame.columns == ["item", "Title", "Unit.Price"]
    assert sorted(map(tuple, frame.collect())) == [("0042", '12" €\nvinyl', "0.5"), ("NA", None, None)]
    assert find_column(frame, "unit price", "catalogue.text") == "Unit.Price"
    with pytest.raises(InputError, match=r"catalogue\.text.*Did you mean 'Title'"):
        find_column(frame, "titel", "catalogue.text")
    marked = with_condition(frame, "`Unit.Price` > 0", "allowed", "rules.allow")
    assert {row["item"]: row["allowed"] for row in marked.collect()} == {"0042": True, "NA": False}


def test_lists_keep_their_first_id(load):
    files = {"a.txt": "A\nsku\n\nB\n", "b.csv": "Blocked items\nItem ID\nC\n", "c.csv": "item\n", "d.txt": ""}
    assert sorted(row["item"] for row in load(files).collect()) == ["A", "B", "C", "sku"]


def test_an_empty_file_is_an_empty_table(load):
    frame = load({"a.csv": ""}, {"user": None, "item": None})
    assert (frame.columns, frame.count()) == (["user", "item"], 0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("item,title\nA,x\nB,y\nC,one, two\n", r"a\.csv.*not 2 cells.*'C'"),
        ("item,title\n,x\n", "no item id"),
        ('item,title\nA,"x\nB,y\n', "never closes"),
        ("id,product\n1,Mug\n", "any of 'id', 'product'"),
        ("code,title\nA,x\n", r"catalogue\.item"),
    ],
)
def test_a_malformed_row_is_an_error(load, text, message):
    with pytest.raises(InputError, match=message):
        load({"a.csv": text})


def test_ids_take_the_type_of_the_log(spark):
    texts = spark.sql("SELECT explode(array('7', '8.0', '8.5', 'x', '3000000000')) AS item, 12345678.0D AS user")
    frame = match_ids(match_ids(texts, "item", spark.sql("SELECT 1")), "user", spark.sql("SELECT 'a'"))
    assert [tuple(row) for row in frame.collect()] == [(item, "12345678") for item in (7, 8, None, None, None)]
