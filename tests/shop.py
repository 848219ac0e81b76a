"""One small shop, and runs on it that the tests share."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.helpers import random_log, run

ITEMS = 40
NEW, WORDLESS, SOLD_OUT = 40, 39, (0, 5)
TASTES = ("théière thé", "чашка кофе", "garden spade", "杯子 茶")
SETUPS = {
    "shop": {
        "input__basket": "order",
        "input__segment": "country",
        "history__half_life_days": 30,
        "rules__where": "in_stock",
        "rules__per_category": 3,
        "similar__related_across_categories": "true",
    },
    "unpruned": {"model__name": "bernoulli", "model__neighbours": "all", "rules__repeats": "true"},
    "tfidf": {"model__name": "tfidf", "model__neighbours": 6, "items__text": '["title", "tags"]'},
    "hybrid": {"model__name": "hybrid", "model__neighbours": 8, "items__text": "title", "rules__where": "in_stock"},
    "word2vec": {"model__name": "word2vec", "model__neighbours": 6, "model__dimensions": 8, "model__epochs": 30},
    "user-knn": {"model__name": "user-knn", "model__neighbours": 7, "model__max_item_users": 40},
}


@dataclass
class Shop:
    folder: Path
    events: pd.DataFrame
    items: pd.DataFrame

    def histories(self):
        return self.events.groupby("user")["item"].agg(set).to_dict()


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """Users 1000 and 1001 are in no log. User 999 alone buys items 37 and 38 together, five times."""
    rng, folder = np.random.default_rng(1), tmp_path_factory.mktemp("shop")
    events = random_log(200, ITEMS).to_pandas()
    events["order"] = rng.integers(0, 2, len(events))
    events = events[~events["item"].isin([37, 38])]
    habit = pd.DataFrame({"user": 999, "item": [37, 38] * 5, "order": np.repeat(np.arange(5), 2)})
    events = pd.concat([events, habit], ignore_index=True)
    events["timestamp"] = pd.Timestamp("2026-01-01", tz="UTC") + pd.to_timedelta(rng.permutation(len(events)), "min")
    events["country"] = np.where(events["user"] % 4 == 3, "FR", "DE")
    events.to_parquet(folder / "log.parquet", coerce_timestamps="us")

    ids = np.arange(ITEMS + 1)
    titles = [f"{TASTES[item % 4].upper()}, w{item % 7} w{item % 7}-n{item % 11}" for item in ids]
    items = pd.DataFrame({"item": ids, "title": titles, "tags": [f"t{item % 3}" for item in ids]})
    items.loc[WORDLESS, ["title", "tags"]] = ["?!", None]
    items["category"], items["in_stock"] = (ids % 5).astype(str), ~np.isin(ids, SOLD_OUT)
    items.to_parquet(folder / "items.parquet")
    (folder / "users.csv").write_text("user,country\n1000,FR\n1001,\n" + "".join(f"{user},\n" for user in range(60)))
    return Shop(folder, events, items)


@pytest.fixture(scope="session")
def published(spark, shop):
    """The summary of the run with one of `SETUPS`, and its `warehouse`. Each has passed the gate's recomputation."""

    @cache
    def summary(name):
        settings = dict(SETUPS[name])
        if name in ("shop", "tfidf", "hybrid"):
            settings["items__path"] = shop.folder / "items.parquet"
        if name == "shop":
            settings["recommend__users"] = shop.folder / "users.csv"
        warehouse = shop.folder / name
        return run(shop.folder / "log.parquet", warehouse, **settings).json | {"warehouse": warehouse}

    return summary
