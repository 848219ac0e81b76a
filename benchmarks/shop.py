"""Time and memory of the shop features.

    python benchmarks/shop.py text --items 200000    # tfidf on a generated catalogue
    python benchmarks/shop.py users LOG              # user-knn on a log
    python benchmarks/shop.py live WAREHOUSE         # the latency of live scoring from its published run

The first two time a whole `recsys-spark run` in a new process. Memory is the peak of the proportional set sizes of
that process and its children, sampled every second.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from recsys_spark import LiveScorer
from recsys_spark.models.fitted import Fitted
from recsys_spark.warehouse.store import Warehouse

VOCABULARY = 100_000
FEWEST_WORDS, MOST_WORDS = 10, 50
HISTORY_ITEMS, CALLS = 20, 5_000


def zipf_catalogue(items: int, rng: np.random.Generator) -> pa.Table:
    """Words are drawn independently, with a chance of 1 / rank. With no topics, bounds prune less than on real text."""
    starts = np.concatenate([[0], np.cumsum(rng.integers(FEWEST_WORDS, MOST_WORDS + 1, items))])
    chance = 1 / np.arange(1, VOCABULARY + 1)
    words = pa.array(rng.choice(VOCABULARY, starts[-1], p=chance / chance.sum())).cast(pa.string())
    return pa.table({"item": np.arange(items), "text": pc.binary_join(pa.ListArray.from_arrays(starts, words), " ")})


def memory(process: psutil.Process) -> int:
    total = 0
    with suppress(psutil.Error):
        for member in (process, *process.children(recursive=True)):
            with suppress(psutil.Error):
                total += member.memory_full_info().pss
    return total


def measure_run(log: str, settings: list[str]) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as warehouse:
        overrides = [part for setting in settings for part in ("--set", setting)]
        command = [sys.executable, "-m", "recsys_spark", "run", "--input", log, "--warehouse", warehouse, "--json"]
        start, peak = time.perf_counter(), 0
        process = psutil.Popen([*command, *overrides], stdout=subprocess.PIPE)
        while process.poll() is None:
            peak = max(peak, memory(process))
            with suppress(psutil.TimeoutExpired):
                process.wait(1)
        if process.returncode:
            sys.exit(process.returncode)
        whole, summary = time.perf_counter() - start, json.load(process.stdout)
    return {"seconds": summary["seconds"] | {"whole": round(whole, 1)}, "peak_gb": round(peak / 1e9, 2)}


def text(args: argparse.Namespace) -> dict[str, object]:
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        log, catalogue = Path(folder, "log.parquet"), Path(folder, "items.parquet")
        pq.write_table(zipf_catalogue(args.items, rng), catalogue)
        pq.write_table(pa.table({"user": np.arange(10_000) // 10, "item": rng.integers(0, args.items, 10_000)}), log)
        return measure_run(str(log), ["model.name=tfidf", f"items.path={catalogue}", "items.text=text", *args.set])


def users(args: argparse.Namespace) -> dict[str, object]:
    return measure_run(args.log, ["model.name=user-knn", *args.set])


def live(args: argparse.Namespace) -> dict[str, object]:
    """Each call has its own history, of distinct items drawn by their numbers of users."""
    warehouse, start = Warehouse(args.warehouse), time.perf_counter()
    scorer = LiveScorer(args.warehouse)
    loading, fitted = time.perf_counter() - start, Fitted.load(warehouse.at(warehouse.run().model.path))
    popularity = np.asarray(fitted.items["users"])
    draws = np.random.default_rng(0).choice(
        len(popularity), (CALLS, 3 * HISTORY_ITEMS), p=popularity / popularity.sum()
    )
    times = []
    for drawn in draws.tolist():
        history = fitted.ids.take(list(dict.fromkeys(drawn))[:HISTORY_ITEMS]).to_pylist()
        start = time.perf_counter()
        scorer.recommend(history, 10)
        times.append(time.perf_counter() - start)
    median, slow = (1000 * np.quantile(times, [0.5, 0.99])).round(3).tolist()
    return {
        "items": len(fitted.ids),
        "neighbours": fitted.model.neighbours,
        "load_seconds": round(loading, 1),
        "median_ms": median,
        "p99_ms": slow,
        "resident_gb": round(psutil.Process().memory_info().rss / 1e9, 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    parsers = {measure: commands.add_parser(measure.__name__) for measure in (text, users, live)}
    for measure, command in parsers.items():
        command.set_defaults(measure=measure)
    parsers[text].add_argument("--items", type=int, default=200_000)
    parsers[users].add_argument("log")
    parsers[live].add_argument("warehouse")
    for measure in (text, users):
        parsers[measure].add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    print(json.dumps(args.measure(args)))


if __name__ == "__main__":
    main()
