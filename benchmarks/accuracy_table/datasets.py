"""The public data sets, and how each is split."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

K = 20
MAIN = ("online-retail", "gowalla", "amazon-beauty", "citeulike-a", "ml-latest-small", "msweb")
TEMPORAL = ("online-retail/temporal", "ml-latest-small/temporal")
WITHHELD = ("citeulike-a", "amazon-office-text")
TEXT = {
    "online-retail": ["title"],
    "amazon-beauty": ["text"],
    "citeulike-a": ["text"],
    "ml-latest-small": ["title", "genres", "tags"],
    "amazon-office-text": ["text"],
}
COLUMNS = (*MAIN, "amazon-office-text", *TEMPORAL)


@dataclass(frozen=True)
class Data:
    """`held_out` is a file of events to predict, or None for `split`."""

    events: Path
    held_out: Path | None = None
    split: str | None = None
    given: dict[str, Any] = field(default_factory=dict)


def load(root: Path, column: str, for_tuning: bool, scratch: Path) -> Data:
    name, _, variant = column.partition("/")
    folder = root / name
    if name == "gowalla":
        if for_tuning:
            return _first_fifth(folder / "train.parquet", scratch)
        return Data(folder / "train.parquet", folder / "test.parquet")
    if variant in ("warm", "withheld"):
        parts = withhold_items(folder)
        return _stored(parts["train"], parts[variant], scratch)
    given = {"feedback.min_rating": 4} if name == "ml-latest-small" else {}
    return Data(folder / "interactions.parquet", split=variant or "random", given=given)


def text_settings(root: Path, column: str) -> dict[str, Any]:
    name = column.partition("/")[0]
    return {"items.path": str(root / name / "items.parquet"), "items.text": TEXT[name]}


def withhold_items(folder: Path) -> dict[str, pd.DataFrame]:
    """Every pair of a tenth of the items is `withheld`. Of the other pairs, a fifth is the `warm` test."""
    rng = np.random.default_rng(1)
    pairs = pd.read_parquet(folder / "interactions.parquet", columns=["user", "item"]).drop_duplicates()
    items = np.unique(pairs["item"])
    is_withheld = pairs["item"].isin(rng.choice(items, len(items) // 10, replace=False))
    is_test = rng.random(len(pairs)) < 0.2
    return {
        "train": pairs[~is_withheld & ~is_test],
        "warm": pairs[~is_withheld & is_test],
        "withheld": pairs[is_withheld],
    }


def random_recall(folder: Path) -> float:
    """The expected recall on the withheld items, if each user's unseen items were ranked at random."""
    parts, items = withhold_items(folder), pd.read_parquet(folder / "items.parquet")["item"].nunique()
    seen = parts["train"].groupby("user").size().reindex(parts["withheld"]["user"].unique(), fill_value=0)
    return float((K / (items - seen)).mean())


def _first_fifth(file: Path, scratch: Path) -> Data:
    """Gowalla's standard test is no random sample. Each user's first rows resemble it more than random ones do."""
    pairs = pd.read_parquet(file)
    by_user = pairs.groupby("user")
    is_early = by_user.cumcount() < by_user["item"].transform("size") // 5
    return _stored(pairs[~is_early], pairs[is_early], scratch)


def _stored(train: pd.DataFrame, held_out: pd.DataFrame, scratch: Path) -> Data:
    files = scratch / "train.parquet", scratch / "held-out.parquet"
    for frame, file in zip((train, held_out), files, strict=True):
        frame.to_parquet(file, index=False)
    return Data(*files)
