"""Dividing a log into what a model may learn from and what it is asked to predict.

    temporal          ────── training ──────)[─── test ───      the cut-off is the first instant of the test
    leave-last-out    a user's a b c a | d d                    every event of the item that the user met last
    random            a user's a B c a B d                      every event of a share of the pairs
    users             a share of the users is not trained on; most of their pairs are shown, and the rest are the test

Every choice is a hash of ids, so no order of rows and no partitioning can change it.
"""

from collections import Counter
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from recsys_spark.errors import InputError
from recsys_spark.evaluation.settings import Protocol
from recsys_spark.histories.log import Log, instant
from recsys_spark.inputs.side_tables import match_ids

_HIDDEN_SHARE_OF_A_HELD_OUT_USER = 0.2
_TIME_STEPS = 100_000
_DRAWS = 1 << 30


@dataclass(frozen=True)
class Split:
    """`shown` holds the histories to score, where these are not in `train`."""

    name: str
    train: Log
    test: Log
    shown: Log | None = None


def draw(seed: int, purpose: str, *ids: str) -> Column:
    """A number in [0, 1) for each value of the columns `ids`, the same for an id as text or as a number."""
    hashed = F.xxhash64(F.lit(f"{purpose} {seed}"), *(F.col(name).cast("string") for name in ids))
    return F.pmod(hashed, F.lit(_DRAWS)) / _DRAWS


def split_log(log: Log, protocol: Protocol, purpose: str = "test") -> Split:
    name = protocol.split
    if name == "auto":
        name = "temporal" if log.has("timestamp") or protocol.cutoff else "random"
    if name in ("temporal", "leave-last-out"):
        log.cutoff(f"The {name} split")

    def part(condition: Column, events: DataFrame = log.events) -> Log:
        return replace(log, events=events.where(condition).select(*log.events.columns))

    by_pair = draw(protocol.seed, purpose, "user", "item")
    if name == "temporal":
        cutoff = protocol.cutoff or _time_of_share(log, 1 - protocol.share)
        return Split(name, log.until(cutoff), part(F.col("timestamp") >= instant(cutoff)))
    if name == "random":
        return Split(name, part(by_pair >= protocol.share), part(by_pair < protocol.share))
    if name == "users":
        is_held_out = draw(protocol.seed, purpose, "user") < protocol.share
        is_hidden = by_pair < _HIDDEN_SHARE_OF_A_HELD_OUT_USER
        return Split(name, part(~is_held_out), part(is_held_out & is_hidden), part(is_held_out & ~is_hidden))
    met = F.min("timestamp").over(Window.partitionBy("user", "item"))
    ordered = log.events.repartition("user").withColumn("order", F.struct(met, by_pair))
    marked = ordered.withColumn("is_last", F.col("order") == F.max("order").over(Window.partitionBy("user")))
    return Split(name, part(~F.col("is_last"), marked), part(F.col("is_last"), marked))


def validation_split(log: Log, protocol: Protocol) -> Split:
    """Put the test split aside, and split what is left in the same way."""
    outer = split_log(log, protocol)
    return split_log(outer.train, protocol.model_copy(update={"cutoff": None, "split": outer.name}), "validation")


def given_split(train: Log, test: Log) -> Split:
    """Two logs, which may write the same ids differently."""
    learnt, asked = train.events, test.events
    for role in ("user", "item"):
        if learnt.schema[role].dataType != asked.schema[role].dataType:
            learnt, asked = (side.withColumn(role, F.col(role).cast("string")) for side in (learnt, asked))
        asked = match_ids(asked, role, learnt.select(role))
    # A few test ratings, such as all ones, would not show the scale.
    ratings = Counter(train.ratings) + Counter(test.ratings)
    return Split("given", replace(train, events=learnt), replace(test, events=asked, ratings=ratings))


def _time_of_share(log: Log, share: float) -> datetime:
    """The time of an event that has about `share` of the events before it.

    Spark's approximate quantiles depend on the partitioning, and its exact ones gather every time in one task.
    """
    times = log.events.select(F.unix_micros("timestamp").alias("time")).where("time is not null")
    first, last = times.agg(F.min("time"), F.max("time")).collect()[0]
    if first == last:
        raise InputError("All the events have one time, so there can be no temporal split. Choose the random one.")
    step = F.floor((F.col("time") - first) / ((last - first) / _TIME_STEPS))
    steps = times.groupBy(step).agg(F.min("time").alias("time"), F.count("*").alias("events")).toArrow().sort_by("time")
    through = np.cumsum(np.asarray(steps["events"]))
    chosen = int(np.argmin(np.abs(through[:-1] - share * through[-1]))) + 1
    return steps["time"].cast(pa.timestamp("us", "UTC"))[chosen].as_py()
