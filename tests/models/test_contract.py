"""What every model promises, through the command line."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from recsys_spark.models.registry import MODELS
from tests.helpers import command, random_log, read_rows, run

LOG = random_log(users=300)
NEW_ITEM = 1000


@pytest.fixture(scope="module")
def shop(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("contract")
    times = pa.array(1_767_225_600 + np.arange(len(LOG)), pa.timestamp("s", "UTC"))
    pq.write_table(LOG.append_column("timestamp", times), folder / "log.parquet")
    items = [*range(40), NEW_ITEM]
    pq.write_table(
        pa.table({"item": items, "text": [f"taste{item % 4} size{item % 3}" for item in items]}),
        folder / "items.parquet",
    )
    (folder / "users.csv").write_text("user\n" + "\n".join(map(str, [*range(300), 9999])))
    return folder


@pytest.mark.parametrize("name", MODELS)
def test_contract(shop, name):
    settings = {"model__name": name, "recommend__users": shop / "users.csv", "recommend__k": 41}
    if MODELS[name].needs_text:
        settings["items__text"] = "text"
    summary = run(shop / "log.parquet", shop / "w", items__path=shop / "items.parquet", **settings).json
    rows, seen = read_rows(summary["recommendations"]), set(zip(*LOG.to_pydict().values(), strict=True))

    lists = {user: [row for row in rows if row["user"] == user] for user in [*range(300), 9999]}
    for user, own in lists.items():
        assert sorted(row["item"] for row in own) == [i for i in [*range(40), NEW_ITEM] if (user, i) not in seen]
        assert [row["rank"] for row in own] == list(range(1, len(own) + 1))
        scores = [row["score"] for row in own]
        assert np.isfinite(scores).all() and scores == sorted(scores, reverse=True)
    assert {row["source"] for row in lists[9999]} == {"fallback"}

    # The log is made of four tastes. Popularity alone finds a user's own a quarter of the time.
    found = np.mean([row["item"] % 4 == row["user"] % 4 for row in rows if row["rank"] <= 2])
    assert found < 0.35 if name == "popular" else found > 0.45
    for pair in read_rows(summary["similar_items"], "item"):
        shared = sum((user, pair["item"]) in seen and (user, pair["similar"]) in seen for user in lists)
        assert pair["users"] == shared >= 3 or (pair["users"] == 0 and MODELS[name].needs_text)
    assert command("verify", "--warehouse", shop / "w").status == 0
