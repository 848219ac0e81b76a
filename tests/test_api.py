import json
import subprocess
import sys

import pandas as pd
import pytest
from chispa import assert_df_equality

from recsys_spark import InputError, LiveScorer, fit, load
from tests.helpers import random_log
from tests.nights import days

ODD = {"name": "bernoulli", "prior": "beta", "alpha": 1.25, "beta": 7.5, "gamma": 0.3, "neighbours": "all"}
RELOAD = """
import json, sys
from recsys_spark import load
from recsys_spark.spark.session import current_session
spark = current_session()
model = load(spark, sys.argv[1])
rows = sorted(map(list, model.recommend(spark.read.parquet(sys.argv[2])).collect()))
print(json.dumps([model.settings.model_dump(mode="json"), rows]))
"""


@pytest.mark.slow
def test_a_saved_model_is_the_same_in_a_new_process(spark, tmp_path):
    events = spark.createDataFrame(random_log()).selectExpr("user AS who", "concat('00', item) AS what")
    events.write.parquet(str(tmp_path / "events"))
    with fit(events, {"model": ODD, "recommend.k": 3, "input.user": "who", "input.item": "what"}) as model:
        model.save(tmp_path / "model")
        expected = [model.settings.model_dump(mode="json"), sorted(map(list, model.recommend().collect()))]
    arguments = [sys.executable, "-c", RELOAD, tmp_path / "model", tmp_path / "events"]
    assert json.loads(subprocess.run(arguments, capture_output=True, check=True).stdout) == expected


def test_the_callers_session_and_files_are_left_as_they_were(spark, tmp_path):
    before = spark.conf.getAll, spark.catalog.listTables()
    with fit(spark.createDataFrame(random_log()), work_dir=tmp_path / "work") as model:
        model.save(tmp_path / "model")
        with pytest.raises(InputError, match="not empty"):
            model.save(tmp_path / "model")
        with pytest.raises(InputError, match="cannot change"):
            model.recommend(settings={"model.smoothing": 1})
        with load(spark, tmp_path / "model") as loaded:
            assert_df_equality(loaded.similar_items(3), model.similar_items(3))
            with pytest.raises(InputError, match="holds no histories"):
                loaded.recommend()
    assert (spark.conf.getAll, spark.catalog.listTables()) == before
    assert not list((tmp_path / "work").iterdir())


def test_ids_come_back_as_they_were_given(spark):
    big = 2**62
    events = spark.createDataFrame([(big, 1), (big + 1, 1), (big + 1, 2)], "user long, item int")
    found = fit(events).recommend()
    assert found.schema.simpleString() == "struct<user:bigint,rank:int,item:int,score:float,source:string>"
    assert [(row["user"], row["item"]) for row in found.collect()] == [(big, 2)]


@pytest.fixture(scope="module")
def orders():
    return pd.DataFrame(days(0, 9), columns=["user", "item", "time"]).astype({"time": "datetime64[ns]"})


def rows_of(frame):
    return sorted(map(tuple, frame.collect()))


def test_pandas_frames_dates_as_text_and_lists_of_users(spark, orders):
    with fit(orders, as_of="2026-01-05") as model, fit(orders[orders["time"] < "2026-01-05"]) as cut:
        lists = rows_of(model.recommend(users=["u1", "u2"]))
        assert {row[0] for row in lists} == {"u1", "u2"}
        assert lists == rows_of(cut.recommend(users=["u1", "u2"]))


def test_settings_of_one_call_are_applied_or_refused(spark, orders):
    events, decay = spark.createDataFrame(orders), {"history.half_life_days": 1}
    with fit(events) as model, fit(events, decay) as decayed:
        assert rows_of(model.recommend(settings=decay)) == rows_of(decayed.recommend()) != rows_of(model.recommend())
        assert rows_of(model.recommend(as_of="2026-01-03")) == rows_of(model.recommend(events, as_of="2026-01-03"))
        for call, settings in (
            (model.recommend, {"input.filter": "item != 'i1'"}),
            (model.recommend, {"history.max_items": 5}),
            (model.similar_items, {"recommend.k": 3}),
            (model.recommend, {"rules.block": ["unknown"]}),
        ):
            with pytest.raises(InputError, match=next(iter(settings))):
                call(settings=settings)
    with pytest.raises(InputError, match=r"publish\.delta"):
        fit(events, {"publish.delta": "lists"})


def test_a_saved_model_scores_live_and_keeps_its_rules_and_its_scale(spark, orders, tmp_path):
    events = spark.createDataFrame(orders.assign(rating=[2, 4, 4, 5, 5] * 120))
    blocked, exclusions = (spark.sql(f"SELECT {columns}") for columns in ("'i0' AS item", "'u1' AS user, 'i1' AS item"))
    with fit(events, {"rules.block": blocked, "rules.exclusions": exclusions}) as model:
        model.save(tmp_path / "model")
    live = [one.item for one in LiveScorer(tmp_path / "model").recommend(["i3"], exclude=["i4"], k=30)]
    visit = spark.sql("SELECT 'new' AS user, inline(array(('i3', 5), ('i4', 1))) AS (item, rating)")
    with load(spark, tmp_path / "model") as loaded:
        with pytest.raises(InputError, match=r"rules\.exclusions"):
            loaded.recommend(visit)
        assert [row[2] for row in rows_of(loaded.recommend(visit, k=30, settings={"rules.exclusions": ""}))] == live
        disliked = loaded.recommend(visit.where("rating = 1"), settings={"rules.exclusions": ""})
        assert {row[4] for row in rows_of(disliked)} == {"fallback"}
    assert "i0" not in live and len(live) == 27
