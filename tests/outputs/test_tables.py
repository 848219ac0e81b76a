"""Alternatives, related items and popular items."""

import math
from collections import Counter, defaultdict
from itertools import permutations

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import recsys_spark
from recsys_spark.reading.export import export
from recsys_spark.storage import tables
from recsys_spark.storage.outputs import Output
from tests.helpers import command, read_lists, read_rows
from tests.shop import NEW, SOLD_OUT, WORDLESS


def within_category_limit(items, k):
    """Categories are ids modulo 5, and a list takes three of each."""
    return [item for place, item in enumerate(items) if sum(other % 5 == item % 5 for other in items[:place]) < 3][:k]


def related_by_counting(events, allowed):
    """{(item, other): (score, distinct buyers)}"""
    baskets, pairs, buyers = Counter(), Counter(), defaultdict(set)
    for (user, _), items in events.groupby(["user", "order"])["item"].agg(set).items():
        baskets.update(items)
        for pair in permutations(items, 2):
            pairs[pair] += 1
            buyers[pair].add(user)
    return {
        (j, i): (count / math.sqrt(baskets[j] * baskets[i]), len(buyers[j, i]))
        for (j, i), count in pairs.items()
        if len(buyers[j, i]) >= 3 and allowed(j, i)
    }


def test_an_unavailable_item_has_alternatives_and_is_nobodys(published):
    alternatives = read_lists(published("hybrid")["alternatives"], "item", "similar")
    assert all(len(alternatives[item]) == 10 for item in (*SOLD_OUT, NEW))
    assert WORDLESS not in alternatives
    assert not {*SOLD_OUT, WORDLESS} & {item for items in alternatives.values() for item in items}
    # They have the same two words of taste, and the same repeated word.
    assert alternatives[0][0] == 28 and alternatives[5][0] == 33


def test_related_items_share_baskets_and_follow_the_rules(published, shop):
    expected = related_by_counting(shop.events, lambda j, i: j % 5 != i % 5 and i not in SOLD_OUT)
    rows = read_rows(published("shop")["related_items"], "item")
    for row in rows:
        assert (row["score"], row["users"]) == pytest.approx(expected[row["item"], row["similar"]])
    found = read_lists(published("shop")["related_items"], "item", "similar")
    assert len(found) > 10 and set(found) == {j for j, _ in expected}
    for item, others in found.items():
        ranked = sorted((i for j, i in expected if j == item), key=lambda i: -expected[item, i][0])
        best = within_category_limit(ranked, 10)
        assert [expected[item, i][0] for i in others] == pytest.approx([expected[item, i][0] for i in best])
    assert 37 not in found


def test_new_users_get_their_segments_popular_items(published, shop):
    summary = published("shop")
    popular, lists = read_lists(summary["popular_items"], "segment"), read_lists(summary["recommendations"])
    everywhere = shop.events.groupby("item")["user"].nunique()
    for segment in ("FR", "DE", None):
        local = shop.events[shop.events["country"] == segment].groupby("item")["user"].nunique()
        ranked = sorted(everywhere.index, key=lambda item: (-local[local >= 3].get(item, 0), -everywhere[item], item))
        assert popular[segment] == within_category_limit([item for item in ranked if item not in SOLD_OUT], 10)
    assert lists[1000] == popular["FR"] != popular[None] == lists[1001]


@pytest.mark.parametrize("wide", [[], ["--wide"]])
@pytest.mark.parametrize(
    ("name", "table"),
    [("shop", "popular_items"), ("shop", "related_items"), ("tfidf", "alternatives"), ("user-knn", "similar_users")],
)
def test_each_table_is_exported(published, tmp_path, name, table, wide):
    arguments = "--warehouse", published(name)["warehouse"], "--table", table, "--output", tmp_path / "out.csv"
    rows = command("export", *arguments, *wide, "--json").json["rows"]
    assert 0 < rows == len((tmp_path / "out.csv").read_text().splitlines()) - 1


def test_a_wide_export_keeps_users_apart_when_a_first_rank_was_erased(tmp_path):
    rows = {"user": [1, 2, 2, None], "rank": [1, 2, 3, 1], "similar_user": [5, 6, 7, 8]}
    tables.write_arrow(pa.table(rows), str(tmp_path / "table"))
    export(str(tmp_path / "table"), Output(str(tmp_path / "out.parquet"), overwrite=False), None, True)
    assert pq.read_table(tmp_path / "out.parquet").to_pydict() == {
        "user": [1, 2, None],
        "similar_users": [[5], [6, 7], [8]],
    }


def test_the_api_gives_the_same_tables_on_the_join_plan(spark, shop):
    events = spark.read.parquet(str(shop.folder / "log.parquet"))
    with recsys_spark.fit(events, {"input.basket": "order", "input.segment": "country"}) as model:
        related = model.related_items(40, settings={"engine.plan": "join"}).collect()
        popular = model.popular_items(1).collect()
        with pytest.raises(recsys_spark.InputError, match=r"items\.text"):
            model.alternatives()
        with pytest.raises(recsys_spark.InputError, match="user-knn"):
            model.similar_users()
    expected = related_by_counting(shop.events, lambda j, i: True)
    assert {(row.item, row.similar): row.users for row in related} == {pair: n for pair, (_, n) in expected.items()}
    assert {row.segment: row.item % 4 == 3 for row in popular if row.segment} == {"FR": True, "DE": False}
