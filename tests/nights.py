"""A shop's input folder and warehouse, driven only through the command line and the documented tables."""

import json
import re
from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from tests.helpers import command, read_lists

HEADER = "user,item,time"
FIRST_DAY = datetime(2026, 1, 1)


def day(number, size=60):
    """One day's events, in the order of their times, as (user, item, time)."""
    rng, start = np.random.default_rng(number), FIRST_DAY + timedelta(days=number, hours=8)
    seconds = np.sort(rng.choice(36_000, size, replace=False))
    users, items = rng.integers(40, size=size), (30 * rng.random(size) ** 2).astype(int)
    return [
        (f"u{user}", f"i{item}", str(start + timedelta(seconds=int(second))))
        for user, item, second in zip(users, items, seconds, strict=True)
    ]


def days(first, last, size=60):
    return [row for number in range(first, last + 1) for row in day(number, size)]


def as_csv(rows, header=HEADER):
    return "".join(",".join(map(str, row)) + "\n" for row in [(header,), *rows])


def pasted(outcome):
    """The settings that a message ends with, as options."""
    assert outcome.status == 2, outcome.out
    lines = re.findall(r"^    ([a-z_.]+) = (.*)$", outcome.err, re.MULTILINE)
    assert lines, outcome.err
    return [part for key, value in lines for part in ("--set", f"{key}={value}")]


def record(warehouse):
    return json.loads(max(Path(warehouse, "_commits").glob("[0-9]*.json")).read_text())


def stored_rows(warehouse, columns=("user", "item", "timestamp")):
    """How often each kept row is stored."""
    rows = Counter()
    for batch in record(warehouse)["batches"]:
        for row in pq.read_table(Path(warehouse, batch["path"])).to_pylist():
            if not row["rejected"]:
                rows[tuple(str(row[name]).removesuffix("+00:00") for name in columns if row[name] is not None)] += 1
    return rows


def files_naming(folder, text):
    def content(file):
        return str(pq.read_table(file).to_pydict()) if file.suffix == ".parquet" else file.read_text("latin-1")

    return [file for file in Path(folder).rglob("*") if file.is_file() and text in content(file)]


@dataclass
class Site:
    folder: Path

    @property
    def logs(self):
        return self.folder / "logs"

    @property
    def warehouse(self):
        return self.folder / "warehouse"

    def write(self, name, rows, header=HEADER):
        path = self.logs / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(rows if isinstance(rows, str) else as_csv(rows, header))
        return path

    def command(self, name, *arguments, **settings):
        return command(name, "--warehouse", self.warehouse, "--json", *arguments, **settings)

    def ingest(self, *arguments, input=None, **settings):
        return self.command("ingest", "--input", input or self.logs, *arguments, **settings)

    def run(self, *arguments, input=None, **settings):
        return self.command("run", "--input", input or self.logs, *arguments, **settings)

    def stored(self, *columns):
        return stored_rows(self.warehouse, *columns)

    def lists(self):
        return read_lists(self.command("status").json["recommendations"])

    def histories(self):
        """Of the latest run: {user: items}."""
        folder = self.warehouse / record(self.warehouse)["runs"][-1]["histories"]["path"] / "histories"
        return {row["user"]: sorted(row["items"]) for row in pq.read_table(folder).to_pylist()}

    def stops(self, *causes, **options):
        """An ingest that must stop, name the causes, and change nothing."""
        before = record(self.warehouse) if (self.warehouse / "_commits").exists() else None
        outcome = self.ingest(**options)
        assert outcome.status == 2 and all(cause in outcome.err for cause in causes), outcome.err + outcome.out
        assert (record(self.warehouse) if (self.warehouse / "_commits").exists() else None) == before
        return outcome
