"""A log again, with what makes real ones slow."""

import uuid
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

_ROWS_PER_FILE = 5_000_000


def with_uuids(log: pa.Table, rng: np.random.Generator) -> pa.Table:
    for name in ("user", "item"):
        names = pa.array([str(uuid.UUID(bytes=rng.bytes(16))) for _ in range(np.max(log[name]) + 1)])
        log = log.set_column(log.column_names.index(name), name, pa.chunked_array(map(names.take, log[name].chunks)))
    return log


def with_a_hit(log: pa.Table, rng: np.random.Generator) -> pa.Table:
    """One item in half of all histories."""
    users = np.arange(0, np.max(log["user"]) + 1, 2)
    return _extended(log, users, np.full(len(users), np.max(log["item"]) + 1), rng)


def with_crawlers(log: pa.Table, rng: np.random.Generator) -> pa.Table:
    """A hundred users with 50,000 events each."""
    users = np.repeat(np.max(log["user"]) + 1 + np.arange(100), 50_000)
    return _extended(log, users, rng.integers(np.max(log["item"]) + 1, size=len(users)), rng)


def with_returns(log: pa.Table, rng: np.random.Generator) -> pa.Table:
    """Event types and quantities. One event in fifty is a return."""
    kinds = rng.choice(4, len(log), p=[0.7, 0.15, 0.13, 0.02])
    log = log.append_column("event", pa.array(["view", "cart", "purchase", "return"]).take(kinds))
    return log.append_column("quantity", pa.array(np.where(kinds == 3, -1, rng.integers(1, 4, len(log)))))


VARIANTS = {"returns": with_returns, "uuids": with_uuids, "hit": with_a_hit, "crawlers": with_crawlers}


def write_variant(name: str, source: Path, target: Path) -> None:
    log = VARIANTS[name](pq.read_table(source), np.random.default_rng(0))
    target.mkdir()
    for first in range(0, len(log), _ROWS_PER_FILE):
        part = log.slice(first, _ROWS_PER_FILE)
        pq.write_table(part, target / f"part-{first // _ROWS_PER_FILE}.parquet", 1_000_000, compression="zstd")


def _extended(log: pa.Table, users: np.ndarray, items: np.ndarray, rng: np.random.Generator) -> pa.Table:
    times = log["timestamp"].take(rng.integers(len(log), size=len(users)))
    return pa.concat_tables([log, pa.table({"user": users, "item": items, "timestamp": times})])
