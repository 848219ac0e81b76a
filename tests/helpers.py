"""Small logs in, plain Python values out."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from recsys_spark.cli import main


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


def command(*arguments, **settings):
    """Run the command line in this process. `model__name="cosine"` stands for `--set model.name=cosine`."""
    overrides = [part for key, value in settings.items() for part in ("--set", f"{key.replace('__', '.')}={value}")]
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        status = main([*map(str, arguments), *overrides, "--verbose"])
    return Outcome(status, out.getvalue(), err.getvalue())


def run(log, warehouse, *arguments, **settings):
    return command("run", "--input", log, "--warehouse", warehouse, "--json", *arguments, **settings)


def write_log(path, histories):
    """A CSV file from {user: items}. A string is a history of one-letter items."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("user,item\n" + "".join(f"{user},{item}\n" for user, items in histories.items() for item in items))
    return path


def random_log(users=120, items=40, seed=0):
    """Integer ids, skewed popularity, four tastes, and some repeats."""
    rng = np.random.default_rng(seed)
    user = np.repeat(np.arange(users), rng.integers(1, 12, users))
    in_taste = (items // 4 * rng.random(len(user)) ** 2).astype(int) * 4 + user % 4
    item = np.where(rng.random(len(user)) < 0.7, in_taste, (items * rng.random(len(user)) ** 2).astype(int))
    return pa.table({"user": user, "item": item})


def read_rows(table, owner="user"):
    return pq.read_table(table).sort_by([(owner, "ascending"), ("rank", "ascending")]).to_pylist()


def read_lists(table, owner="user", listed="item"):
    """{user: items, best first}"""
    lists = {}
    for row in read_rows(table, owner):
        lists.setdefault(row[owner], []).append(row[listed])
    return lists
