import json
import subprocess
import sys

import pytest
from chispa import assert_df_equality

from recsys_spark import InputError, fit, load
from tests.helpers import random_log

ODD = {"name": "bernoulli", "prior": "beta", "alpha": 1.25, "beta": 7.5, "gamma": 0.3, "neighbours": "all"}
RELOAD = """
import json, sys
from recsys_spark import load
from recsys_spark.session import current_session
spark = current_session()
model = load(spark, sys.argv[1])
rows = sorted(map(list, model.recommend(spark.read.parquet(sys.argv[2])).collect()))
print(json.dumps([model.settings.model_dump(mode="json"), rows]))
"""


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
