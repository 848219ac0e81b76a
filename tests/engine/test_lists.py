"""Small inputs that break recommenders, and the shop's rules, on both plans."""

import numpy as np
import pyarrow as pa
import pytest

from recsys_spark import InputError, fit

# B and C go with A most often, and D after them. E and F are popular elsewhere.
SHOP = {"u1": "A", "u2": "ABC", "u3": "ABC", "u4": "ABD", "u5": "EF", "u6": "EF", "u7": "E", "u8": "E"}


def frame(spark, histories):
    pairs = [(user, item) for user, items in histories.items() for item in items]
    return spark.createDataFrame(pa.table(list(zip(*pairs, strict=True)), names=["user", "item"]))


def column(spark, **columns):
    return spark.createDataFrame(pa.table({name: list(values) for name, values in columns.items()}))


def lists_of(recommendations, field="item"):
    lists = {}
    for row in sorted(recommendations.collect(), key=lambda row: row["rank"]):
        lists.setdefault(row["user"], []).append(row[field])
    return lists


@pytest.fixture(scope="module", params=["block", "join"])
def plan(request):
    return {"engine.plan": request.param}


@pytest.fixture(scope="module")
def shop(spark, plan):
    with fit(frame(spark, SHOP), {**plan, "model.name": "conditional"}) as model:
        yield model


def test_seen_items_are_removed_rather_than_scored_zero(spark, plan):
    model = fit(frame(spark, {"u1": "AB", "u2": "BC"}), {**plan, "model.neighbours": "all"})
    rows = model.recommend(k=3).where("user = 'u1'").collect()
    assert [row["item"] for row in rows] == ["C"]
    assert rows[0]["score"] < 0


def test_a_list_is_filled_with_real_items(shop):
    found = shop.recommend(k=4)
    assert lists_of(found)["u7"] == list("FABC")
    assert lists_of(found, "source")["u7"] == ["personal", "fallback", "fallback", "fallback"]


def test_blocked_items_go_before_the_cut(spark, shop):
    assert lists_of(shop.recommend(k=2, settings={"rules.block": column(spark, item="BC")}))["u1"] == ["D", "E"]


def test_only_allowed_items_appear(spark, shop):
    assert lists_of(shop.recommend(k=5, settings={"rules.allow": column(spark, item="AB")}))["u1"] == ["B"]


def test_each_requested_user_gets_one_list(spark, shop):
    found = shop.recommend(k=2, users=column(spark, user=["u1", "u1", "stranger"]))
    assert lists_of(found) == {"u1": ["B", "C"], "stranger": ["A", "E"]}
    assert lists_of(found, "source") == {"u1": ["personal"] * 2, "stranger": ["fallback"] * 2}


def test_exclusions_repeats_conditions_and_categories(spark, shop):
    catalogue = column(spark, item="ABCDEF", category=["x", "y", "y", "y", None, "z"], in_stock=[True] * 5 + [False])
    rules = {
        "exclusions": column(spark, user=["u1"], item="B"),
        "repeats": True,
        "per_category": 1,
        "where": "in_stock",
    }
    lists = lists_of(shop.recommend(k=5, settings={"rules": rules, "items.path": catalogue}))
    assert lists["u1"] == ["C", "A", "E"]
    assert lists["u7"] == ["A", "E", "B"]


def test_similar_items_need_three_users_by_default(shop):
    assert {(row["item"], row["similar"], row["users"]) for row in shop.similar_items().collect()} == {
        ("A", "B", 3),
        ("B", "A", 3),
    }


def test_an_unknown_history_item_changes_nothing(spark, plan):
    model = fit(frame(spark, SHOP), {**plan, "model.popularity_scale": "history"})
    found = model.recommend(frame(spark, {"with": "AZ", "without": "A"}))
    for field in ("item", "score"):
        lists = lists_of(found, field)
        assert lists["with"] == lists["without"]


@pytest.mark.parametrize("partitions", [1, 7])
def test_ties_go_to_the_smaller_id(spark, plan, partitions):
    log = frame(spark, {"u1": "A", "u2": "AD", "u3": "AC", "u4": "AB"}).repartition(partitions)
    assert lists_of(fit(log, {**plan, "model.name": "cosine"}).recommend(k=2))["u1"] == ["B", "C"]


def test_counts_past_32_bits(spark, plan):
    log = spark.range(140_000).selectExpr("if(id < 120000, id div 2, id) AS user", "id % 2 AS item")
    weights = fit(log, {**plan, "model.name": "cosine"}).weights().collect()
    assert [(row["weight"], row["users"]) for row in weights] == [(np.float32(6 / 7), 60_000)] * 2


def test_ease_refuses_a_large_catalogue(spark):
    with pytest.raises(InputError, match=r"200,000 items needs a 160 GB.*sparse-ease"):
        fit(spark.range(200_000).selectExpr("id div 2 AS user", "id AS item"), {"model.name": "ease"})
