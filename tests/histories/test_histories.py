import random
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from itertools import zip_longest

import numpy as np
import pyarrow as pa
import pytest

from recsys_spark import InputError
from recsys_spark.engine.kernels import numbering
from recsys_spark.histories import block_grouping
from recsys_spark.settings.sections import resolve
from recsys_spark.spark.parcels import partition_keys
from recsys_spark.storage import tables
from recsys_spark.work_folder import WorkFolder

CUTOFF = datetime(2026, 3, 1, tzinfo=timezone.utc)


def ago(days):
    return CUTOFF - timedelta(days=days)


@pytest.fixture
def histories(spark, tmp_path):
    def build(columns, rows, given=None, as_of=None):
        work_folder, settings = WorkFolder(spark, tmp_path), resolve(given or {})
        events = spark.createDataFrame(rows, f"user string, item string, {columns}".rstrip(", "))
        with work_folder.workspace(settings) as workspace:
            path = work_folder.prepare(workspace, work_folder.read(events, settings).until(as_of), settings).histories
        return {row["user"]: row for row in tables.read_arrow(path).to_pylist()}

    return build


def test_the_same_click_twice_counts_once(histories):
    found = histories("timestamp timestamp", [("u", "A", ago(90)), ("u", "A", ago(1)), ("u", "B", ago(90))])["u"]
    assert (sorted(found["items"]), found["counted"], found["recent"]) == (["A", "B"], 2, ["A"])


def test_the_latest_rating_decides_in_any_order(histories):
    rows = [("u", "A", 5.0, ago(2)), ("u", "A", 1.0, ago(1)), ("u", "B", 5.0, ago(1)), ("u", "B", 1.0, ago(2))]
    rows += [("v", *row[1:]) for row in reversed(rows)]
    for found in histories("rating double, timestamp timestamp", rows, {"feedback.min_rating": 4}).values():
        assert (found["items"], found["excluded"]) == (["B"], ["A"])


@pytest.mark.parametrize(
    ("ratings", "liked"), [([1, 2.5, 3, 5], [3, 5]), ([4, 5], [4, 5]), ([5, 6, 10], [6, 10]), ([-1, 1], [1])]
)
def test_the_lower_half_of_the_scale_is_not_interest(histories, ratings, liked):
    found = histories("rating double", [("u", f"i{rating}", float(rating)) for rating in ratings])["u"]
    assert set(found["items"]) == {f"i{rating}" for rating in liked}


def test_only_a_full_return_takes_a_purchase_back(histories):
    events = {"kept": [2], "part": [3, -1], "all": [2, -1, -1], "again": [-1, 1], "earlier": [-1]}
    rows = [("u", item, amount, ago(9 - day)) for item, amounts in events.items() for day, amount in enumerate(amounts)]
    found = histories("quantity int, timestamp timestamp", rows)["u"]
    assert (sorted(found["items"]), sorted(found["excluded"])) == (["again", "kept", "part"], ["all", "earlier"])


def test_event_types_are_kept_and_weighed(histories):
    events = [("A", "view"), ("A", "Purchase"), ("B", "view"), ("C", "hover"), ("D", "purchase"), ("D", "refund")]
    found = histories(
        "event string", [("u", *event) for event in events], {"feedback.events": {"purchase": 3, "View": 1}}
    )["u"]
    assert dict(zip(found["items"], found["weights"], strict=True)) == {"A": 3, "B": 1}
    assert (found["seen"], found["excluded"]) == ([], ["D"])


def test_the_window_and_the_half_life_count_from_the_cutoff(histories):
    rows = [("u", item, ago(days)) for item, days in {"old": 21, "edge": 20, "half": 10, "at": 0, "after": -1}.items()]
    found = histories("timestamp timestamp", rows, {"history": {"window_days": 20, "half_life_days": 10}}, CUTOFF)["u"]
    assert dict(zip(found["items"], found["weights"], strict=True)) == {"edge": 0.25, "half": 0.5}
    assert found["seen"] == ["old"]


def test_one_event_from_the_future_cannot_empty_the_window(histories):
    rows = [("u", "A", ago(1)), ("u", "B", ago(-40_000))]
    found = histories("timestamp timestamp", rows, {"history.window_days": 7})["u"]
    assert (found["items"], found["recent"], found["seen"]) == (["A"], ["A"], ["B"])


def test_minimum_counts(histories):
    rows = [(user, item) for user, items in {"u": "ABX", "v": "AB", "w": "A"}.items() for item in items]
    found = histories("", rows, {"history": {"min_item_users": 2, "min_user_items": 2}})
    assert (sorted(found["u"]["items"]), found["u"]["seen"]) == (["A", "B"], ["X"])
    assert (found["u"]["counted"], found["w"]["counted"], found["w"]["items"]) == (2, 0, ["A"])


def test_a_capped_history_keeps_its_weights_in_step(histories):
    rows = [("u", str(days), ago(days)) for days in range(1, 30)]
    found = histories("timestamp timestamp", rows, {"history": {"max_items": 5, "half_life_days": 1}}, CUTOFF)["u"]
    assert (found["counted"], len(found["items"])) == (5, 29)
    assert found["weights"] == [0.5 ** int(item) for item in found["items"]]


@pytest.mark.parametrize(
    "setting", [{"history.window_days": 7}, {"feedback.min_rating": 4}, {"feedback.events": "view"}]
)
def test_a_rule_without_its_column_is_refused(histories, setting):
    with pytest.raises(InputError, match=f"{next(iter(setting))} needs"):
        histories("", [("u", "A")], setting)


RULES = {"history": {"max_items": 12, "min_user_items": 3, "min_item_users": 9, "window_days": 50, "half_life_days": 9}}


@pytest.mark.parametrize(
    ("kind", "columns", "given", "as_of"),
    [
        (int, 3, {"history.max_items": 12}, None),
        (str, 2, {}, None),
        (str, 7, RULES | {"feedback.events": {"view": 0.5, "cart": 1, "purchase": 3}}, ago(10)),
        (int, 6, {"feedback.unrated": 1}, None),
    ],
)
def test_both_plans_build_the_same_histories(spark, tmp_path, monkeypatch, kind, columns, given, as_of):
    rng, types = random.Random(0), ["view", "view", "cart", "purchase", "like", "refund", "remove", "dislike", None]
    names = ["user", "item", "timestamp", "event", "quantity", "rating", "segment"][:columns]
    rows = [
        (
            *(kind(int(60 * rng.random() ** 2) - 5), kind(rng.randrange(30)), ago(rng.randrange(200) / 3)),
            *(rng.choice(types), rng.choice([1, 1, 2, -1, None]), rng.choice([1, 2, 4, 5, 5, *[None] * 9])),
            rng.choice(["FR", "DE", None]),
        )[:columns]
        for _ in range(1500)
    ]
    events = spark.createDataFrame([*rows, (None, *rows[0][1:])], names).repartition(3)
    work_folder, given = (
        WorkFolder(spark, tmp_path),
        given | ({"input.segment": "segment"} if "segment" in names else {}),
    )
    log = work_folder.read(events, resolve(given)).until(as_of)
    monkeypatch.setattr(block_grouping, "_EVENTS_PER_BUCKET", 300)

    def build(log, plan):
        settings = resolve(given | {"engine.plan": plan})
        with work_folder.workspace(settings) as workspace:
            prepared = work_folder.prepare(workspace, log, settings)
        return prepared.facts, {
            row["user"]: (
                set(row["items"][: row["counted"]]),
                set(zip_longest(*(row[name] for name in ("items", "weights", "times", "days")))),
                *(sorted(row[name]) for name in ("seen", "excluded", "recent")),
                row["segment"],
            )
            for row in tables.read_arrow(prepared.histories).to_pylist()
        }

    from_files = build(log, "block")
    assert from_files == build(replace(log, stored=None), "block") == build(log, "join")
    assert from_files[0].interactions > 100 and len(from_files[0].removed) >= columns - 4


def test_a_history_has_each_items_last_time_and_number_of_days(histories):
    rows = [("u", "A", ago(days)) for days in (9, 3.2, 3.1, 1)] + [("u", "B", ago(5))]
    found = histories("timestamp timestamp", rows)["u"]
    assert set(zip(found["items"], found["times"], found["days"], strict=True)) == {("A", ago(1), 3), ("B", ago(5), 1)}


def test_each_bucket_has_a_task_of_its_own(spark):
    keys = spark.createDataFrame([(int(key),) for key in partition_keys(37)], "key int")
    assert [row[0] for row in keys.selectExpr("pmod(hash(key), 37)").collect()] == list(range(37))


def test_ids_that_share_a_hash_stay_apart(monkeypatch):
    monkeypatch.setattr(numbering, "hashes", lambda ids: np.zeros(len(ids), np.uint64))
    assert numbering.encode(pa.chunked_array([["a", "a"], [], ["b", "a"]])).to_pylist() == ["a", "a", "b", "a"]


def test_what_each_kind_of_event_takes_back(histories):
    stories = {
        "removed": "view_item:1 add_to_cart:1 begin_checkout:1 remove_from_cart:1 view_item:1",
        "one of two removed": "add_to_cart:2 remove_from_cart:1",
        "added again": "add_to_cart:1 remove_from_cart:1 add_to_cart:1",
        "cart emptied at checkout": "add_to_cart:1 purchase:1 remove_from_cart:1",
        "refunded": "view_item:1 add_to_cart:1 purchase:1 refund:1",
        "partly refunded": "purchase:2 Order-Refunded:1",
        "cancelled": "purchase:1 orderCancelled:1",
        "disliked": "like:1 dislike:1 view_item:1",
    }
    rows = [
        ("u", item, step.partition(":")[0], int(step[-1]), ago(9 - n))
        for item, story in stories.items()
        for n, step in enumerate(story.split())
    ]
    found = histories("event string, quantity int, timestamp timestamp", rows)["u"]
    assert sorted(found["excluded"]) == ["cancelled", "disliked", "refunded", "removed"]
    assert len(found["items"]) == 4


def test_refunded_and_cancelled_quantities_are_subtracted(histories):
    amounts = {"kept": (2, 0, None), "part": (3, 1, 1), "all": (2, 1, 1), "negative": (1, -1, 0)}
    rows = [("u", item, *own) for item, own in amounts.items()] + [("u", "twice", 1, 1, 0), ("u", "twice", 1, 0, 0)]
    found = histories("qty_ordered int, qty_refunded int, qty_canceled int", rows)["u"]
    assert sorted(found["excluded"]) == ["all", "negative"]
