from collections import Counter
from contextlib import closing
from datetime import datetime, timedelta, timezone

import numpy as np
import pyarrow as pa
import pytest

from recsys_spark.errors import InputError
from recsys_spark.evaluation.settings import Protocol
from recsys_spark.evaluation.splits import given_split, split_log, validation_split
from recsys_spark.histories.log import Log
from recsys_spark.settings.sections import resolve
from recsys_spark.storage import tables
from recsys_spark.work_folder import WorkFolder
from tests.helpers import random_log

START = datetime(2026, 1, 1, tzinfo=timezone.utc)


def as_log(spark, table):
    return Log(spark.createDataFrame(table), len(table), max(table["timestamp"].to_pylist()))


def rows(log):
    return Counter(zip(*log.events.toArrow().to_pydict().values(), strict=True)) if log else Counter()


def pairs(counted):
    return {row[:2] for row in counted}


@pytest.fixture(scope="module")
def events():
    table = random_log(users=300)
    hours = np.random.default_rng(0).integers(500, size=len(table))
    return table.append_column("timestamp", pa.array([START + timedelta(hours=int(hour)) for hour in hours]))


@pytest.mark.parametrize("name", ["temporal", "leave-last-out", "random", "users"])
def test_a_split_is_disjoint_complete_and_repeatable(spark, events, name):
    log = as_log(spark, events)
    shuffled = Log(log.events.repartition(7), log.rows, log.newest)
    first, second = split_log(log, Protocol(split=name)), split_log(shuffled, Protocol(split=name))
    train, shown, test = rows(first.train), rows(first.shown), rows(first.test)
    assert train + shown + test == rows(log)
    assert test == rows(second.test)
    if name == "temporal":
        assert max(row[2] for row in train) < first.train.as_of == min(row[2] for row in test)
        assert test.total() / len(events) == pytest.approx(0.2, abs=0.01)
        return
    assert not pairs(train + shown) & pairs(test)
    if name == "random":
        assert len(pairs(test)) / len(pairs(train + test)) == pytest.approx(0.2, abs=0.04)
        assert test != rows(split_log(log, Protocol(split=name, seed=2)).test)
    elif name == "users":
        assert shown.total() > test.total() > 0
        assert not {row[0] for row in train} & {row[0] for row in shown + test}
    else:
        met = {row[:2]: row[2] for row in sorted(train + test, reverse=True)}
        last = {user: met[user, item] for user, item in pairs(test)}
        assert len(last) == len(pairs(test)) == 300
        assert all(met[user, item] <= last[user] for user, item in pairs(train))


@pytest.mark.parametrize("name", ["temporal", "random"])
def test_validation_never_holds_a_test_event(spark, events, name):
    log, protocol = as_log(spark, events), Protocol(split=name)
    inner = validation_split(log, protocol)
    held = rows(inner.test)
    assert held
    assert rows(inner.train) + held + rows(split_log(log, protocol).test) == rows(log)


def test_training_depends_on_the_cutoff_and_on_nothing_after_it(spark):
    """The later events would change the scale of the ratings, take an item back, and move the newest time."""
    cutoff, day = START + timedelta(days=30), timedelta(days=1)
    before = [("u", "a", cutoff - 10 * day, 5.0), ("u", "b", cutoff - 20 * day, 4.0)]
    after = [("u", "a", cutoff, 1.0), ("u", "c", cutoff + 90 * day, 100.0)]
    settings = resolve({"history.half_life_days": 10})
    with closing(WorkFolder(spark, None)) as work_folder, work_folder.workspace(settings) as workspace:
        for listed in (before, before + after):
            log = as_log(spark, pa.table(list(zip(*listed, strict=True)), ["user", "item", "timestamp", "rating"]))
            prepared = work_folder.prepare(workspace, split_log(log, Protocol(cutoff=cutoff)).train, settings)
            (history,) = tables.read_arrow(prepared.histories).to_pylist()
            assert dict(zip(history["items"], history["weights"], strict=True)) == {"a": 0.5, "b": 0.25}
            assert history["seen"] == history["excluded"] == []


def test_a_given_test_may_write_ids_differently(spark):
    train, test = (
        Log(spark.createDataFrame(pa.table({"user": [user], "item": [1]})), 1, None) for user in (17850, "17850.0")
    )
    split = given_split(train, test)
    assert rows(split.train) == rows(split.test)


@pytest.mark.parametrize("name", ["temporal", "leave-last-out"])
def test_a_split_by_time_needs_times(spark, name):
    with pytest.raises(InputError, match=r"input\.timestamp"):
        split_log(Log(spark.createDataFrame(random_log()), 1, None), Protocol(split=name))
