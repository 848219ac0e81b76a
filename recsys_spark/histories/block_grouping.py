"""Events to histories in tasks, which is several times faster than collecting lists in the JVM.

Tasks deal the events into buckets of users. Each bucket then has the feedback rules applied, and becomes one file.
"""

from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import to_arrow_type

from recsys_spark.engine.kernels.numbering import encode, hashes
from recsys_spark.histories.feedback import NEVER, NO_TIME, SUMMED, Feedback, Outcome
from recsys_spark.histories.kernels import number_pairs
from recsys_spark.histories.log import Log
from recsys_spark.histories.settings import HistorySettings
from recsys_spark.histories.table import REMOVED, TOTALS, histories_schema
from recsys_spark.inputs.event_types import Kind
from recsys_spark.spark.arrays import SharedArrays
from recsys_spark.spark.frames import read_frame
from recsys_spark.spark.parcels import Dealt, shuffled
from recsys_spark.spark.sizing import task_count
from recsys_spark.spark.tasks import Batches, Scan
from recsys_spark.spark.workspace import Workspace
from recsys_spark.spark.writing import pick, write_table
from recsys_spark.storage import tables
from recsys_spark.storage.buckets import bucket_of, part_name
from recsys_spark.storage.files import file_system
from recsys_spark.times import DAY, to_micros

_EVENTS_PER_BUCKET = 2_500_000
# The JVM holds a file several times over while it brings it to a task.
_EVENTS_PER_RELAYED_BUCKET = 1_000_000
_SPARKS_SEED = 42
_DAY_BITS = 20


def group(workspace: Workspace, log: Log, feedback: Feedback, settings: HistorySettings, path: str) -> dict[str, int]:
    """Write the histories, and return their `TOTALS`."""
    schema = histories_schema(*(to_arrow_type(log.events.schema[role].dataType) for role in ("user", "item")))
    unused = {
        "basket",
        *["rating"] * (feedback.least_rating is None),
        *["quantity", "refunded"] * (not feedback.takes_back),
    }
    columns, stored = [name for name in log.events.columns if name not in unused], log.as_stored()
    if stored:
        events = Scan.of_tables(workspace, stored.folders, [*columns, "rejected"], encoded=True)
    else:
        events = Scan.of_frame(log.events.select(*columns))
    before = to_micros(stored.before) if stored and stored.before else None
    per_bucket = _EVENTS_PER_RELAYED_BUCKET if workspace.is_relayed else _EVENTS_PER_BUCKET
    grouping = Grouping(feedback, settings, schema, task_count(workspace.cores, log.rows, per_bucket), before)
    names = [part_name(bucket, grouping.buckets) for bucket in range(grouping.buckets)]

    def write(grouping: Grouping, target: str) -> dict[str, int]:
        with shuffled(workspace, events, grouping.deal, grouping.buckets) as buckets:
            return write_table(
                workspace, replace(buckets, part_names=names), grouping.histories, schema, target, TOTALS
            )

    if settings.min_item_users == 1:
        return write(grouping, path)
    # Which items are rare is known only once every bucket has been through the rules.
    write(grouping, with_all := workspace.temp_table())
    counts = read_frame(workspace.spark, with_all).select(F.explode("items").alias("item")).groupBy("item").count()
    rare = counts.where(F.col("count") < settings.min_item_users).toArrow()["item"].combine_chunks()
    file_system(with_all).delete(with_all)
    with workspace.temporaries():
        return write(replace(grouping, rare=SharedArrays.of(workspace, rare=rare)), path)


def load_kernels() -> None:
    number_pairs(*[np.asarray(pa.array([0], pa.int32()))] * 2, 1, 1)


@dataclass(frozen=True)
class Grouping:
    """What the tasks do. Events from the time `before` on are left out, and the items in `rare` do not count."""

    feedback: Feedback
    settings: HistorySettings
    schema: pa.Schema
    buckets: int
    before: int | None = None
    rare: SharedArrays | None = None

    def deal(self, batches: Batches) -> Dealt:
        for batch in batches:
            events = self._for_the_rules(batch)
            yield events, bucket_of(hashes(events["user"]), self.buckets)

    def histories(self, batches: Batches) -> Batches:
        if not (parts := list(batches)):
            return
        events = pa.Table.from_batches(parts)
        users, items = encode(events["user"]), encode(events["item"])
        sizes = len(users.dictionary), len(items.dictionary)
        pair_of, owners, held = number_pairs(np.asarray(users.indices), np.asarray(items.indices), *sizes)
        event = self._event(events)
        numbers = self.feedback.numbers(np, event)
        pair = {name: _total(name, values, pair_of, len(held)) for name, values in numbers.items()}
        outcome = self.feedback.outcome(np, pair)
        if self.rare:
            is_rare = np.asarray(pc.is_in(items.dictionary, self.rare.open()["rare"]))
            outcome[(outcome == Outcome.LIKED) & is_rare[held]] = Outcome.RARE_ITEM

        def per_user(pairs: np.ndarray) -> np.ndarray:
            return np.bincount(owners[pairs], minlength=sizes[0])

        def lists(pairs: np.ndarray, values: pa.Array | None = None) -> pa.Array:
            starts = np.concatenate([[0], np.cumsum(per_user(pairs))]).astype(np.int32)
            return pa.ListArray.from_arrays(starts, pick(items.dictionary, held[pairs]) if values is None else values)

        liked = np.flatnonzero(outcome == Outcome.LIKED)
        lengths, removed = per_user(liked), {why: np.flatnonzero(outcome == why) for why in REMOVED}
        self._sample_overlong(liked, lengths, users.dictionary, items.dictionary, held)
        last, timed = pair["last"][liked], liked if "time" in events.column_names else liked[:0]
        weighted = liked if "weight" in pair else liked[:0]
        columns = {
            "user": users.dictionary,
            "items": lists(liked),
            "counted": (
                np.minimum(lengths, self.settings.max_items) * (lengths >= self.settings.min_user_items)
            ).astype(np.int32),
            "weights": lists(weighted, pa.array(pair.get("weight", last)[weighted].astype(np.float32))),
            "times": lists(
                timed, pa.array(last[: len(timed)], pa.timestamp("us", "UTC"), last[: len(timed)] == NO_TIME)
            ),
            "days": lists(timed, pa.array(_distinct_days(numbers["last"], pair_of, pair["last"])[timed])),
            "seen": lists(np.union1d(removed[Outcome.TOO_OLD], removed[Outcome.RARE_ITEM])),
            "excluded": lists(np.union1d(removed[Outcome.LOW_RATING], removed[Outcome.TAKEN_BACK])),
            "recent": lists(liked[self.feedback.is_recent(last)]),
            "segment": _latest_segment(events, np.asarray(users.indices), event.time, sizes[0]),
            "users": np.ones(sizes[0], np.int64),
            "interactions": lengths,
            "capped": (lengths > self.settings.max_items).astype(np.int64),
            **{why.name: per_user(pairs) for why, pairs in removed.items()},
            "decimal_user": np.full(sizes[0], _has_decimals(users.dictionary)),
            "decimal_item": np.full(sizes[0], _has_decimals(items.dictionary)),
        }
        yield pa.record_batch(columns)

    def _for_the_rules(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """The events that the rules look at, with a number in the place of each type."""
        names, feedback = batch.schema.names, self.feedback
        columns = {
            name: tables.decoded(batch[name]) for name in names if name not in ("timestamp", "event", "rejected")
        }
        is_used = np.asarray(batch["rejected"].is_null()) if "rejected" in names else np.ones(len(batch), bool)
        if "timestamp" in names:
            columns["time"] = batch["timestamp"].cast(pa.int64()).fill_null(NO_TIME)
            if self.before is not None:
                is_used = is_used & (np.asarray(columns["time"]) < self.before)
        if "event" in names:
            types = pc.dictionary_encode(batch["event"])
            spelt, codes = types.dictionary.to_pylist(), np.asarray(types.indices.fill_null(-1))
            kinds = [*(feedback.kinds.get(name, feedback.untyped) for name in spelt), feedback.untyped]
            columns["kind"] = np.array(kinds, np.int8)[codes]
            if feedback.weights:
                columns["weight"] = np.array([*(feedback.weights.get(name, 1.0) for name in spelt), 1.0])[codes]
        events = pa.record_batch(columns)
        if "event" in names or feedback.subtracts_returns:
            kind = feedback.kind(np, self._event(events)).astype(np.int8)
            events, is_used = pa.record_batch(columns | {"kind": kind}), is_used & (kind != Kind.IGNORED)
        return events if is_used.all() else events.filter(is_used)

    def _event(self, events: pa.RecordBatch | pa.Table) -> SimpleNamespace:
        """As `Feedback` takes it. A column that the log lacks takes no memory."""

        def column(name: str, missing: float) -> np.ndarray:
            if name not in events.schema.names:
                return np.broadcast_to(missing, len(events))
            return np.asarray(events[name].fill_null(missing))

        def is_filled(name: str) -> np.ndarray:
            return (
                np.asarray(events[name].is_valid())
                if name in events.schema.names
                else np.broadcast_to(False, len(events))
            )

        event = SimpleNamespace(
            time=column("time", NO_TIME), kind=column("kind", int(self.feedback.untyped)), weight=column("weight", 1.0)
        )
        if self.feedback.least_rating is not None:
            event.rating = column("rating", 0.0)
            event.is_rated = is_filled("rating") & ~np.isin(event.rating, self.feedback.unrated)
        if self.feedback.takes_back:
            event.quantity, event.refunded = column("quantity", 0.0), column("refunded", 0.0)
            event.has_quantity = is_filled("quantity") | (event.refunded > 0)
        return event

    def _sample_overlong(
        self, liked: np.ndarray, lengths: np.ndarray, users: pa.Array, items: pa.Array, held: np.ndarray
    ) -> None:
        """Put each overlong history in the order of a hash, as the `join` plan does, so that its start is a sample."""
        ends = np.cumsum(lengths)
        for user in np.flatnonzero(lengths > self.settings.max_items):
            own, name = liked[ends[user] - lengths[user] : ends[user]], str(users[user].as_py()).encode()
            texts = items.take(held[own]).cast(pa.string()).cast(pa.binary()).to_pylist()
            draws = [xxhash.xxh64_intdigest(name, xxhash.xxh64_intdigest(text, _SPARKS_SEED)) for text in texts]
            own[:] = own[np.argsort(np.array(draws, np.uint64).view(np.int64))]


def _total(name: str, values: np.ndarray, pair_of: np.ndarray, pairs: int) -> np.ndarray:
    if name in SUMMED:
        return np.bincount(pair_of, values, pairs)
    largest = np.full(pairs, NEVER, values.dtype)
    np.maximum.at(largest, pair_of, values)
    return largest


def _distinct_days(times: np.ndarray, pair_of: np.ndarray, last: np.ndarray) -> np.ndarray:
    """For each pair, from the `times` of the events that count. Only those before its `last` day need sorting."""
    days = times // DAY
    earlier = np.flatnonzero((days != (last // DAY)[pair_of]) & (times > NO_TIME))
    keys = np.unique(pair_of[earlier].astype(np.int64) << _DAY_BITS | days[earlier] & (2**_DAY_BITS - 1))
    return (np.bincount(keys >> _DAY_BITS, minlength=len(last)) + (last > NO_TIME)).astype(np.int32)


def _latest_segment(events: pa.Table, users: np.ndarray, times: np.ndarray, user_count: int) -> pa.Array:
    """Of two at one time, the later in the alphabet."""
    if "segment" not in events.column_names:
        return pa.nulls(user_count, pa.string())
    names = pc.unique(events["segment"].drop_null()).sort()
    codes = np.asarray(pc.index_in(events["segment"], names).fill_null(-1), np.int64)
    latest = _total("time", np.where(codes >= 0, times, NEVER), users, user_count)
    chosen = _total("segment", np.where(times == latest[users], codes, -1), users, user_count)
    return names.take(pa.array(chosen, mask=chosen < 0))


def _has_decimals(ids: pa.Array) -> int:
    return int(pa.types.is_string(ids.type) and bool(pc.any(pc.match_substring(ids, ".0")).as_py()))
