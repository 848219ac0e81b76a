"""Time every command and model on a small and a large log. Run it with `make bench-commands`."""

import argparse
import shutil
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from timing import markdown, time_process

import recsys_spark
from recsys_spark.models.registry import MODELS
from recsys_spark.spark.session import current_session

# Its time grows as the cube of the items. The accuracy table times it on 41,000.
MOST_ITEMS_FOR_EASE = 20_000
Seconds = dict[str, list[str]]


def write_catalogue(log: Path, path: Path) -> None:
    """Eight words for each item, with Zipf-like frequencies."""
    items = pc.unique(pq.read_table(log, columns=["item"])["item"])
    words = (20_000 ** np.random.default_rng(0).random((len(items), 8))).astype(int)
    pq.write_table(pa.table({"item": items, "text": [" ".join(f"w{word}" for word in row) for row in words]}), path)


def time_commands(log: Path, scratch: Path, seconds: Seconds) -> None:
    where, user = ["--warehouse", scratch / "warehouse"], pq.read_table(log, columns=["user"])["user"][0].as_py()
    staged = [*where, "--run-id", "staged"]
    commands = [
        ["--help"],
        ["run", "--input", log, *where],
        ["ingest", "--input", log, *staged],
        *([stage, *staged] for stage in ("train", "recommend", "check", "publish")),
        *([name, *where] for name in ("status", "runs", "verify", "diff", "rollback")),
        *([name, *where, "--user", user] for name in ("show", "explain")),
        ["export", *where, "--output", scratch / "lists.csv"],
        ["counts", *where, "--output", scratch / "counts"],
        ["evaluate", "--input", log, "--model", "multinomial"],
        ["tune", "--input", log, "--trials", "5", "--output", scratch / "tuned.toml"],
        ["forget", *where, "--user", user],
        ["withdraw", *where, log if log.is_file() else min(log.iterdir())],
    ]
    for command in commands:
        timing = time_process([sys.executable, "-m", "recsys_spark", *command])
        seconds[f"`{command[0]}`"].append(f"{timing.seconds:.1f}")
        print(log.name, command[0], f"{timing.seconds:.1f}", file=sys.stderr, flush=True)


def time_models(log: Path, scratch: Path, seconds: Seconds, names: list[str], through: str) -> None:
    catalogue = scratch / "items.parquet"
    write_catalogue(log, catalogue)
    for name in names:
        settings = {"model.name": name}
        if MODELS[name].needs_text:
            settings |= {"items.path": str(catalogue), "items.text": "text"}
        taken = "not run"
        if name != "ease" or pq.read_metadata(catalogue).num_rows <= MOST_ITEMS_FOR_EASE:
            taken = f"{(by_api if through == 'api' else by_command)(log, scratch, settings):.1f}"
        seconds[f"`{name}`, {'`fit` and `recommend`' if through == 'api' else '`run`'}"].append(taken)
        print(log.name, through, name, taken, file=sys.stderr, flush=True)


def by_api(log: Path, _scratch: Path, settings: dict[str, str]) -> float:
    events = current_session().read.parquet(str(log))
    start = time.perf_counter()
    with recsys_spark.fit(events, settings) as model:
        model.recommend().count()
    return time.perf_counter() - start


def by_command(log: Path, scratch: Path, settings: dict[str, str]) -> float:
    shutil.rmtree(scratch / "models", ignore_errors=True)
    command = [sys.executable, "-m", "recsys_spark", "run", "--input", log, "--warehouse", scratch / "models"]
    return time_process([*command, *(f"--set={key}={value}" for key, value in settings.items())]).seconds


def main() -> None:
    parts = ("commands", "run", "api")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="+", type=Path, help="Parquet logs with timestamps")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    args, seconds = parser.parse_args(), defaultdict(list)
    for part in args.parts:
        for log in args.logs:
            with tempfile.TemporaryDirectory() as scratch:
                if part == "commands":
                    time_commands(log.resolve(), Path(scratch), seconds)
                else:
                    time_models(log.resolve(), Path(scratch), seconds, args.models, part)
    logs = [log.parent.name if log.is_file() else log.name for log in args.logs]
    print(markdown(["Seconds", *logs], [[name, *row] for name, row in seconds.items()]))


if __name__ == "__main__":
    main()
