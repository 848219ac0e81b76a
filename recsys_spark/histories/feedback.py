"""Judging each pair of a user and an item: is it interest, how strong, and how recent?"""

from dataclasses import dataclass
from functools import reduce
from operator import or_

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recsys_spark.errors import InputError
from recsys_spark.histories.log import Log, instant
from recsys_spark.histories.settings import FeedbackSettings, HistorySettings

_MICROS_PER_DAY = 86_400e6
# (top of the scale, least rating outside its lower half)
_SCALES = ((1, 0.5), (5, 2.75), (10, 5.5), (20, 10), (100, 50))


@dataclass(frozen=True)
class Judged:
    """`pairs` has `user`, `item`, `liked`, `disliked`, `weight`, `recent` and `segment`, a struct with its time.

    Where no rule needs a pair's events together, `is_plain` is set: its rows are left unmerged, and all are liked.
    """

    pairs: DataFrame
    is_plain: bool
    rules: list[str]


def judge(log: Log, feedback: FeedbackSettings, history: HistorySettings, partitions: int) -> Judged:
    events, rules = log.events, []
    time = F.col("timestamp") if log.has("timestamp") else F.lit(None).cast("timestamp")
    if feedback.events and not log.has("event"):
        raise InputError("feedback.events needs event types, and the log has none. Name the column in input.event.")

    if not isinstance(feedback.min_rating, str) and not log.has("rating"):
        raise InputError("feedback.min_rating needs ratings, and the log has none. Name the column in input.rating.")

    takes_back = F.lit(False)
    if log.has("event"):
        negative = {name.strip().lower() for name in feedback.negative_events} - set(feedback.events)
        takes_back = F.coalesce(F.col("event").isin(sorted(negative)), F.lit(False))
    is_return = F.lit(False)
    if log.has("quantity") and feedback.subtract_returns:
        is_return = F.coalesce(F.col("quantity") < 0, F.lit(False))
    is_negative = takes_back | is_return
    if feedback.events:
        events = events.where(F.col("event").isin(list(feedback.events)) | is_negative)
        rules.append(f"only these events count: {', '.join(feedback.events)}")

    counts = ~is_negative
    if history.window_days:
        counts &= log.within(history.window_days, "history.window_days")
        rules.append(f"only the last {history.window_days:g} days count")
    recent = counts & log.is_recent(history.recent_days)
    weight = _weight(log, feedback, history)
    segment = F.lit(None)
    if log.has("segment"):
        segment = F.when(F.col("segment").isNotNull(), F.struct(time.alias("time"), F.col("segment").alias("name")))

    dislikes = []
    if log.has("rating") and (least := least_rating(log, feedback)) is not None:
        latest = F.max(F.when(F.col("rating").isNotNull(), F.struct(time.alias("time"), "rating")))["rating"]
        dislikes.append(latest < least)
        rules.append(f"an item whose latest rating is below {least:g} does not count")
    if log.has("event") or (log.has("quantity") and feedback.subtract_returns):
        dislikes.append(_taken_back(log, time, is_negative))
        rules.append("an item that was returned in full, or otherwise taken back, does not count")

    if not (dislikes or history.window_days or weight is not None):
        by_user = events.withColumns({"recent": recent, "segment": segment}).repartition(partitions, "user")
        plain = {"liked": F.lit(True), "disliked": F.lit(False), "weight": F.lit(None).cast("float")}
        return Judged(by_user.withColumns(plain), True, rules)

    disliked = F.coalesce(reduce(or_, dislikes, F.lit(False)), F.lit(False))
    pairs = (
        events.repartition(partitions, "user")
        .groupBy("user", "item")
        .agg(
            (F.max(counts) & ~disliked).alias("liked"),
            disliked.alias("disliked"),
            (F.lit(None) if weight is None else F.max(F.when(counts, weight))).cast("float").alias("weight"),
            F.max(recent).alias("recent"),
            (F.max(segment) if log.has("segment") else segment).alias("segment"),
        )
    )
    return Judged(pairs, False, rules)


def _weight(log: Log, feedback: FeedbackSettings, history: HistorySettings) -> Column | None:
    weight = None
    if set(feedback.events.values()) - {1.0}:
        weight = F.create_map(*[F.lit(part) for pair in feedback.events.items() for part in pair])[F.col("event")]
    if history.half_life_days:
        age = F.unix_micros(instant(log.cutoff("history.half_life_days"))) - F.unix_micros("timestamp")
        decay = F.pow(0.5, F.coalesce(age, F.lit(0)) / (history.half_life_days * _MICROS_PER_DAY))
        weight = decay if weight is None else weight * decay
    return weight


def _taken_back(log: Log, time: Column, is_negative: Column) -> Column:
    """Nothing is left of what was bought, and it was not bought again afterwards.

    The second test matters when a log starts with the return of an earlier purchase.
    """
    quantity = F.col("quantity") if log.has("quantity") else F.lit(None).cast("double")
    left = F.sum(F.when(is_negative, -F.coalesce(F.abs(quantity), F.lit(float("inf")))).otherwise(quantity))
    is_positive = ~is_negative & F.coalesce(quantity > 0, F.lit(not log.has("quantity")))
    came_back = F.max(F.when(is_positive, time)) > F.max(F.when(is_negative, time))
    return F.max(is_negative) & (left <= 1e-9) & ~F.coalesce(came_back, F.lit(False))


def least_rating(log: Log, feedback: FeedbackSettings) -> float | None:
    if feedback.min_rating != "auto":
        return None if feedback.min_rating == "none" else feedback.min_rating
    lowest, highest = log.events.agg(F.min("rating"), F.max("rating")).collect()[0]
    if lowest == highest:
        return None
    if lowest < 0:
        return 0.0
    for top, middle in _SCALES:
        if highest <= top:
            return middle
    raise InputError(
        f"Ratings run from {lowest:g} to {highest:g}, which is no known scale. "
        'Set feedback.min_rating to a number, or to "none".'
    )
